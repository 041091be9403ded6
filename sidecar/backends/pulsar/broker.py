"""Sending a request's records to Pulsar, and turning its acknowledgements into a Receipt."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from sidecar.backends.pulsar.admin import Admin
from sidecar.backends.pulsar.batching import BATCH_OVERHEAD, RecordGroup, pack
from sidecar.backends.pulsar.client import Client, close_quietly
from sidecar.backends.pulsar.metadata import Topic, TopicMetadata, no_such_topic
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.backends.pulsar.pool import ProducerPool
from sidecar.backends.pulsar.producer import PendingSend
from sidecar.backends.pulsar.schemas import PulsarSchemas
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Messages, Partition, Receipt, Schema, SchemaRef, TopicDetails
from sidecar.errors import Cause, Refused, RefusedRecord, StaleSchema, Unavailable


class PulsarBroker:
    one_schema_per_send = True
    record_overhead_bytes = 1500
    header_overhead_bytes = 400

    def __init__(self, settings: PulsarSettings) -> None:
        self.admin = Admin(settings)
        self.schemas = PulsarSchemas(self.admin, self.try_producer)
        self.metadata = TopicMetadata(self.admin, settings.max_message_bytes)
        self.client = Client(settings)
        self._producers = ProducerPool(self.client, settings)
        self._batch_bytes = settings.batch_bytes
        # By topic and schema, the sends whose callers were told that nothing can overtake them.
        self._detached: dict[str, dict[Schema | None, set[asyncio.Future[None]]]] = {}

    async def start(self) -> None:
        """The client connects when it is first used."""

    async def require_topic(self, name: str) -> None:
        await self.find_topic(parse_topic(name))

    async def check(self, messages: Messages) -> None:
        topic, _ = await self._prepare(messages)
        if (schema := messages.value_schema) and schema.version is None:  # a dry group of new text
            await self.schemas.rehearse(topic.name, schema)

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        topic, groups = await self._prepare(messages)
        schema = messages.value_schema
        topic.turn += 1
        if schema is None and all(value is None for value in messages.values):
            # Tombstones need no schema, but a namespace may turn away a producer that has none.
            schema = await self.schemas.fetch(SchemaRef(subject=topic.name.full))
        if topic.name.full in self._detached:
            await self._wait_for_other_schemas(topic.name.full, schema)
        names = {group.partition: topic.partition_name(group.partition) for group in groups}
        producers = await self._producers.ready(names, schema, partial(self._confirm, topic, names, schema))

        count = len(messages.values)
        stored = topic.name.domain == "persistent"
        receipt = Receipt([-1] * count, [-1] * count, {}, message_ids=[""] * count, stored=stored)
        pending = PendingSend(receipt, len(groups), self._batch_limit(topic), topic.partitioned)
        for group in groups:
            producers[group.partition].add(pending, group)
        if queued is not None:
            self._detach(topic.name.full, schema, pending.done)
            queued()
        await pending.done
        return receipt

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]:
        raise Refused("atomic requests are not offered on Pulsar, whose client has no transactions")

    async def cluster_id(self) -> str:
        """Pulsar tells only administrators which cluster a broker belongs to."""
        return "pulsar"

    async def topic_names(self) -> list[str]:
        return await self.metadata.short_names()

    async def topic_details(self, name: str) -> TopicDetails:
        topic = await self.find_topic(parse_topic(name), afresh=True)
        return TopicDetails([Partition(id) for id in range(topic.partitions)], {})

    async def close(self) -> None:
        self._producers.stop()
        await self.client.close()
        await self.admin.close()

    async def find_topic(self, name: TopicName, *, afresh: bool = False) -> Topic:
        topic = await (self.metadata.find_afresh if afresh else self.metadata.find)(name)
        if name.partition is None or (topic.partitioned and name.partition < topic.partitions):
            return topic
        if not afresh:
            return await self.find_topic(name, afresh=True)
        has = f"has partitions 0 to {topic.partitions - 1}" if topic.partitioned else "is not partitioned"
        raise no_such_topic(f"{name.full}-partition-{name.partition}", f"its topic {has}")

    async def try_producer(self, name: TopicName, schema: Schema | None) -> None:
        """Has the broker judge our role and the schema, which it registers if that is new."""
        topic = await self.find_topic(name, afresh=True)
        close_quietly(await self.client.open_producer(topic.partition_name(name.partition or 0), schema))

    async def _prepare(self, messages: Messages) -> tuple[Topic, list[RecordGroup]]:
        name = parse_topic(messages.topic)
        topic = await self.find_topic(name)
        if name.partition is not None:
            messages = _aimed_at(messages, name.partition)
        try:
            return topic, pack(messages, topic, self._batch_limit(topic))
        except RefusedRecord as error:
            if error.cause not in (Cause.UNKNOWN_PARTITION, Cause.TOO_LARGE):
                raise
        topic = await self.metadata.find_afresh(name)  # it may have grown
        return topic, pack(messages, topic, self._batch_limit(topic))

    def _batch_limit(self, topic: Topic) -> int:
        return min(self._batch_bytes, topic.max_message_bytes - BATCH_OVERHEAD)

    async def _confirm(self, topic: Topic, names: dict[int, str], schema: Schema | None) -> None:
        """Connecting a producer would bring back a topic or a schema that has been deleted."""
        topic = await self.metadata.find_afresh(topic.name)
        if any(at >= topic.partitions or name != topic.partition_name(at) for at, name in names.items()):
            raise Unavailable("the topic was replaced", remedy="send the request again")
        if schema and schema != await self.schemas.fetch(
            SchemaRef(None, schema.subject, None, schema.version)
        ):
            raise StaleSchema(
                f"version {schema.version} of the topic's schema was deleted or replaced",
                remedy="the next request looks it up again",
            )

    def _detach(self, topic: str, schema: Schema | None, done: asyncio.Future[None]) -> None:
        by_schema = self._detached.setdefault(topic, {})
        by_schema.setdefault(schema, set()).add(done)

        def forget(_: object) -> None:
            by_schema[schema].remove(done)
            if not by_schema[schema]:
                del by_schema[schema]
            if not by_schema:
                del self._detached[topic]

        done.add_done_callback(forget)

    async def _wait_for_other_schemas(self, topic: str, schema: Schema | None) -> None:
        """Each schema has a producer of its own, and only one producer's messages keep their order."""
        earlier = [done for other, own in self._detached[topic].items() if other != schema for done in own]
        if earlier:
            await asyncio.wait(earlier)


def _aimed_at(messages: Messages, partition: int) -> Messages:
    for index, own in enumerate(messages.partitions or ()):
        if own not in (None, partition):
            raise RefusedRecord(
                index,
                f"it is {own}, but the topic's name ends in -partition-{partition}",
                Cause.UNKNOWN_PARTITION,
                path=("partition",),
            )
    return replace(messages, partitions=[partition] * len(messages.values))
