"""Sending a request's records to Pulsar, and turning its acknowledgements into a Receipt."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from sidecar.backends.pulsar.admin import Admin
from sidecar.backends.pulsar.batching import RecordGroup, pack
from sidecar.backends.pulsar.client import Client, close_quietly
from sidecar.backends.pulsar.metadata import Topic, TopicMetadata, no_such_topic, within
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.backends.pulsar.pending import PendingSend
from sidecar.backends.pulsar.pool import ProducerPool
from sidecar.backends.pulsar.schemas import PulsarSchemas
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Messages, Partition, Receipt, Schema, SchemaRef, TopicDetails
from sidecar.errors import Cause, Refused, RefusedRecord, StaleSchema, Unavailable
from sidecar.tasks import SingleFlight, repeat


class PulsarBroker:
    one_schema_per_send = True
    # Our own account of each record. What the native client holds is bounded apart, by the SendWindow.
    record_overhead_bytes = 450
    header_overhead_bytes = 0

    def __init__(self, settings: PulsarSettings) -> None:
        self.admin = Admin(settings)
        self.schemas = PulsarSchemas(self.admin, self.try_producer)
        self.metadata = TopicMetadata(self.admin, settings)
        self.client = Client(settings, self.admin.sign_in)
        self._settings = settings
        self._producers = ProducerPool(settings, self._open_producer)
        self._confirmations: SingleFlight[tuple[Topic, bool]] = SingleFlight()
        # Under a name that another process had used, the broker would drop our records as duplicates.
        self._name = f"sidecar-{secrets.token_hex(8)}"
        # By topic and schema, the sends whose callers were told that nothing can overtake them.
        self._detached: dict[str, dict[Schema | None, set[asyncio.Future[Receipt]]]] = {}
        self._following: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """The client connects when it is first used."""
        self._following = repeat(1, self.admin.try_new_credentials)

    async def require_topic(self, name: str) -> None:
        await self.find_topic(parse_topic(name))

    async def check(self, messages: Messages) -> None:
        topic, _ = await self.prepare(messages, self._deadline())
        if (schema := messages.value_schema) and schema.version is None:  # a dry run of new text
            await self.schemas.rehearse(topic.name, schema)

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        deadline = self._deadline()
        topic, groups = await self.prepare(messages, deadline)
        schema = messages.value_schema
        topic.turn += 1
        if schema is None and all(value is None for value in messages.values):
            # Tombstones need no schema, but a namespace may turn away a producer that has none.
            schema = await within(deadline, self.schemas.fetch(SchemaRef(subject=topic.name.full)))
        if topic.name.full in self._detached:
            await self._wait_for_other_schemas(topic.name.full, schema, deadline)
        partitions = {group.partition for group in groups}
        producers = await self._producers.connected(topic, partitions, schema, deadline)
        pending = PendingSend(messages, topic, groups, deadline)
        self._producers.queue(pending, producers)
        if queued is not None:
            self._detach(topic.name.full, schema, pending.answer)
            queued()
        try:
            return await pending.answer
        finally:
            self._producers.forget(pending)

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
        if self._following:
            self._following.cancel()
        self._producers.stop()
        await self.client.close()
        await self.admin.close()

    async def find_topic(
        self, name: TopicName, deadline: float | None = None, *, afresh: bool = False
    ) -> Topic:
        deadline = deadline or self._deadline()
        topic = await (
            within(deadline, self.metadata.find_afresh(name))
            if afresh
            else self.metadata.find(name, deadline)
        )
        if name.partition is None or (topic.partitioned and name.partition < topic.partitions):
            return topic
        if not afresh:
            return await self.find_topic(name, deadline, afresh=True)
        has = f"has partitions 0 to {topic.partitions - 1}" if topic.partitioned else "is not partitioned"
        raise no_such_topic(f"{name.full}-partition-{name.partition}", f"its topic {has}")

    async def try_producer(self, name: TopicName, schema: Schema | None) -> None:
        """Has the broker judge the topic, our role and the schema, which it registers if that is new."""
        topic, partition = await self.find_topic(name, afresh=True), name.partition or 0
        judged = await self.metadata.require_deduplication(topic, partition)
        close_quietly(await self.open_judged(topic, partition, schema, judged))

    def _deadline(self) -> float:
        return monotonic() + self._settings.delivery_timeout

    async def prepare(self, messages: Messages, deadline: float) -> tuple[Topic, list[RecordGroup]]:
        name = parse_topic(messages.topic)
        topic = await self.find_topic(name, deadline)
        if name.partition is not None:
            messages = _aimed_at(messages, name.partition)
        try:
            groups = pack(messages, topic, self._settings.mix_keys)
        except RefusedRecord as error:
            if error.cause not in (Cause.UNKNOWN_PARTITION, Cause.TOO_LARGE):
                raise
            topic = await self.find_topic(name, deadline, afresh=True)  # it may have grown
            groups = pack(messages, topic, self._settings.mix_keys)
        if not topic.deduplicates and topic.persistent and not self._settings.allow_duplicates:
            await within(deadline, self.metadata.require_deduplication(topic, topic.turn % topic.partitions))
        return topic, groups

    async def _open_producer(self, topic: Topic, partition: int, schema: Schema | None) -> Any:
        name = topic.partition_name(partition)
        confirm = partial(self.confirm, topic.name, partition, schema)
        current, judged = await self._confirmations.run((topic.name.full, schema), confirm)
        if partition >= current.partitions or name != current.partition_name(partition):
            raise Unavailable("the topic was replaced", remedy="send the request again")
        # The broker remembers only so many names, so a producer that is opened again takes its old one.
        return await self.open_judged(
            topic, partition, schema, judged, f"{self._name}-{hash(schema) % 2**32:x}"
        )

    async def open_judged(
        self, topic: Topic, partition: int, schema: Schema | None, judged: bool, name: str = ""
    ) -> Any:
        """Unless `judged`, deduplication is looked at once the producer has made the partition."""
        producer = await self.client.open_producer(
            topic.partition_name(partition), schema, name, topic.connection
        )
        try:
            if not judged and not await self.metadata.require_deduplication(topic, partition):
                raise Unavailable("Pulsar did not tell whether the topic deduplicates", remedy="try again")
        except BaseException:
            close_quietly(producer)
            raise
        return producer

    async def confirm(self, name: TopicName, partition: int, schema: Schema | None) -> tuple[Topic, bool]:
        """Connecting a producer would bring back a topic or a schema that has been deleted."""
        topic = await self.metadata.find_afresh(name)
        if schema and schema != await self.schemas.fetch(
            SchemaRef(None, schema.subject, None, schema.version)
        ):
            raise StaleSchema(
                f"version {schema.version} of the topic's schema was deleted or replaced",
                remedy="the next request looks it up again",
            )
        return topic, await self.metadata.require_deduplication(topic, partition)

    def _detach(self, topic: str, schema: Schema | None, done: asyncio.Future[Receipt]) -> None:
        by_schema = self._detached.setdefault(topic, {})
        by_schema.setdefault(schema, set()).add(done)

        def forget(_: object) -> None:
            by_schema[schema].remove(done)
            if not by_schema[schema]:
                del by_schema[schema]
            if not by_schema:
                del self._detached[topic]

        done.add_done_callback(forget)

    async def _wait_for_other_schemas(self, topic: str, schema: Schema | None, deadline: float) -> None:
        """Each schema has a producer of its own, and only one producer's messages keep their order."""
        earlier = [done for other, own in self._detached[topic].items() if other != schema for done in own]
        if earlier:
            await within(deadline, asyncio.wait(earlier))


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
