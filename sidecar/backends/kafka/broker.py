"""Choosing a producer for each request, and turning its reports into a Receipt."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from confluent_kafka import KafkaException

from sidecar import metrics
from sidecar.backends.kafka.failures import BATCH_REFUSED, failure_for
from sidecar.backends.kafka.isolated import send_isolated, unsent_receipt
from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT, Topic, TopicMetadata
from sidecar.backends.kafka.producer import PendingSend, Producer
from sidecar.backends.kafka.properties import producer_properties
from sidecar.backends.kafka.transactions import Transactions
from sidecar.config import KafkaSettings
from sidecar.core import Messages, Partition, Receipt, TopicDetails
from sidecar.errors import Cause, RefusedRecord, SidecarError
from sidecar.tasks import spawn

# Requests share a producer that lingers, which makes large and cheap batches. A small request that finds the
# sidecar idle has nobody to wait for, and takes the express producer. The isolated one takes turns.
SHARED, EXPRESS, ISOLATED = "shared", "express", "isolated"
_ROLE_PROPERTIES: dict[str, dict[str, Any]] = {
    SHARED: {},
    EXPRESS: {"linger.ms": 0},
    ISOLATED: {"linger.ms": 5},
}
EXPRESS_RECORDS = 16
# When a record times out, librdkafka renumbers the others, and so writes again those that the broker holds
# but has not yet confirmed. We keep the time ourselves, and give up on the whole producer.
_NEVER_TIMES_OUT = {"message.timeout.ms": 0}
_GIVE_UP_GRACE = 0.5  # seconds for a stalled producer's records on healthy partitions
REPORT_GRACE = 5.0  # seconds past the delivery timeout
_RECHECK_AFTER = 1.0  # seconds before a refusal makes us ask for the topic's settings again


class KafkaBroker:
    one_schema_per_send = False
    record_overhead_bytes = 400
    header_overhead_bytes = 100

    def __init__(self, settings: KafkaSettings, *, read_configs: bool = True) -> None:
        self.metadata = TopicMetadata(settings, read_configs=read_configs)
        self._settings = settings
        self._properties = producer_properties(settings)
        self._producers: dict[tuple[str, int], Producer] = {}  # by role and batch size
        self._open: list[Producer] = []  # those, transactional ones, and broken ones with reports to come
        self._isolated_turn = asyncio.Lock()
        self._detached: set[PendingSend] = set()  # whose callers have already been answered
        self._sending = 0
        self._crowded = False
        self._transactions = Transactions(settings, self._open_producer, self._prefetch_metadata)
        self._housekeeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for role in (SHARED, EXPRESS):
            self._producer(role, int(self._properties["batch.size"]))
        self._housekeeping = spawn(self._housekeep())

    async def require_topic(self, name: str) -> None:
        await self.metadata.find(name)

    async def check(self, messages: Messages) -> None:
        await self._validate(messages)

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        topic, may_be_rejected = await self._validate(messages)
        if may_be_rejected and (receipt := await self._send_if_at_risk(messages, topic)):
            return receipt
        limits = topic.limits
        if self._sending:
            self._crowded = True
        alone = not self._crowded and queued is None and len(messages.values) <= EXPRESS_RECORDS
        role = EXPRESS if alone else SHARED
        producer = self._producer(role, limits.batch_bytes)
        if producer.partition_counts.get(messages.topic) != topic.partitions:
            producer = await self._ready_producer(role, limits.batch_bytes, messages.topic, topic)
        send = producer.send(
            messages, read_timestamps=limits.stamps_records is not False and bool(messages.timestamps)
        )
        if queued is not None:
            self._detached.add(send)
            send.done.add_done_callback(lambda _: self._detached.discard(send))
            queued()
        was_alone = not self._sending
        self._sending += 1
        try:
            await send.done
        finally:
            self._sending -= 1
        if was_alone and not self._sending:
            self._crowded = False
        if send.errors:
            await self._settle_errors(messages, topic, send)
        return send.receipt

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]:
        topics = [(await self._validate(messages))[0] for messages in batches]
        receipts = await self._transactions.send(batches, topics)
        for messages, receipt in zip(batches, receipts, strict=True):
            if receipt.failures:
                self._forget(messages.topic)
        return receipts

    async def cluster_id(self) -> str:
        return self.metadata.cluster_id or (await self.metadata.cluster()).cluster_id or ""

    async def topic_names(self) -> list[str]:
        return sorted((await self.metadata.cluster()).topics)

    async def topic_details(self, name: str) -> TopicDetails:
        await self.metadata.find(name)
        found = (await self.metadata.cluster(name)).topics[name].partitions
        partitions = [
            Partition(id, p.leader, tuple(p.replicas), tuple(p.isrs)) for id, p in sorted(found.items())
        ]
        return TopicDetails(partitions, await self.metadata.configs(name) or {})

    async def close(self) -> None:
        if self._housekeeping:
            self._housekeeping.cancel()
        while self._open:
            self._open.pop().close()

    async def _validate(self, messages: Messages) -> tuple[Topic, bool]:
        """The topic, and whether the broker might refuse these records."""
        topic = self.metadata.trusted.get(messages.topic) or await self.metadata.find(messages.topic)
        while True:
            try:
                if messages.partitions is not None:
                    _check_partitions(messages.partitions, topic.partitions)
                return topic, topic.limits.may_reject(messages)
            except RefusedRecord:
                checked_at = topic.checked_at
                topic = await self.metadata.find(messages.topic, max_age=_RECHECK_AFTER)
                if topic.checked_at == checked_at:
                    raise

    async def _send_if_at_risk(self, messages: Messages, topic: Topic) -> Receipt | None:
        """None if another request has meanwhile shown that the topic accepts such records."""
        if self._detached:
            await asyncio.wait([send.done for send in self._detached])
        async with self._isolated_turn:
            topic, may_be_rejected = await self._validate(messages)
            if not may_be_rejected:
                return None
            receipt = unsent_receipt(messages)
            await self._send_isolated(messages, topic, list(range(len(messages.values))), receipt)
        if not receipt.failures:
            topic.limits.prove(messages)
        return receipt

    async def _settle_errors(self, messages: Messages, topic: Topic, send: PendingSend) -> None:
        receipt = send.receipt
        receipt.failures = {index: failure_for(messages.topic, error) for index, error in send.errors.items()}
        rejected = sorted(index for index, error in send.errors.items() if error.code() in BATCH_REFUSED)
        self._forget(messages.topic)  # whatever went wrong, what we knew of the topic may be stale
        if len(rejected) == len(send.errors):
            topic.limits.distrust()
            metrics.records_resent[()] += len(rejected)
            async with self._isolated_turn:
                await self._send_isolated(messages, topic, rejected, receipt)

    async def _send_isolated(
        self, messages: Messages, topic: Topic, indexes: list[int], receipt: Receipt
    ) -> None:
        async def send_part(part: Messages) -> PendingSend:
            await self.metadata.find(part.topic)  # in an outage, those who wait their turn fail quickly
            producer = await self._ready_producer(
                ISOLATED, int(self._properties["batch.size"]), part.topic, topic
            )
            send = producer.send(part, read_timestamps=topic.limits.stamps_records is not False)
            await send.done
            if any(error.code() not in BATCH_REFUSED for error in send.errors.values()):
                self._forget(part.topic)
            return send

        with suppress(SidecarError):  # the receipt already says that what is left was not written
            await send_isolated(send_part, messages, indexes, receipt, topic.limits)

    def _forget(self, name: str) -> None:
        self.metadata.distrust(name)
        for producer in self._open:
            producer.partition_counts.pop(name, None)

    def _producer(self, role: str, batch_bytes: int) -> Producer:
        producer = self._producers.get((role, batch_bytes))
        if producer is None or producer.broken:
            producer = self._open_producer(
                _ROLE_PROPERTIES[role] | _NEVER_TIMES_OUT | {"batch.size": batch_bytes}
            )
            self._producers[role, batch_bytes] = producer
        return producer

    async def _ready_producer(self, role: str, batch_bytes: int, name: str, topic: Topic) -> Producer:
        """A producer can break while we wait for it."""
        while (producer := self._producer(role, batch_bytes)).partition_counts.get(name) != topic.partitions:
            await self._prefetch_metadata(producer, name, topic)
        return producer

    def _open_producer(self, properties: dict[str, Any]) -> Producer:
        self._open.append(Producer(self._properties | properties, self.metadata.note_error))
        return self._open[-1]

    async def _prefetch_metadata(self, producer: Producer, name: str, topic: Topic) -> None:
        if producer.partition_counts.get(name) != topic.partitions:
            try:
                await producer.prefetch_metadata(name, topic.partitions, LOOKUP_TIMEOUT)
            except KafkaException:
                raise self.metadata.unreachable() from None

    async def _housekeep(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.metadata.tick()
            if closed := self._sweep_producers():
                # Freeing a producer waits for its threads, and one may be waiting for DNS.
                asyncio.get_running_loop().run_in_executor(None, closed.clear)

    def _sweep_producers(self) -> list[Producer]:
        """Returns those that it closed."""
        overdue = monotonic() - self._settings.delivery_timeout
        for key, producer in list(self._producers.items()):
            if producer.broken or any(send.started < overdue for send in producer.sends):
                self._producers.pop(key).give_up(_GIVE_UP_GRACE)
        closed = []
        for producer in self._open[:]:
            producer.abandon_sends(overdue - REPORT_GRACE)
            if producer.broken and not producer.sends:
                self._open.remove(producer)
                producer.close()
                closed.append(producer)
        return closed


def _check_partitions(partitions: list[int | None], count: int) -> None:
    for index, partition in enumerate(partitions):
        if partition is not None and not 0 <= partition < count:
            raise RefusedRecord(
                index,
                f"the topic has partitions 0 to {count - 1}, not {partition}",
                Cause.UNKNOWN_PARTITION,
                path=("partition",),
            )
