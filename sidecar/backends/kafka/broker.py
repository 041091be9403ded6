"""Choosing a producer for each request, and turning its reports into a Receipt."""

import asyncio
from collections.abc import Callable
from time import monotonic

from sidecar.backends.kafka.failures import BATCH_REFUSED, NEVER_SENT
from sidecar.backends.kafka.isolated import IsolatedSender, unsent_receipt
from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.pending import absorb
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.producers import Producers
from sidecar.backends.kafka.properties import producer_properties
from sidecar.backends.kafka.routing import Router
from sidecar.backends.kafka.topic import Topic
from sidecar.backends.kafka.transactions import Transactions
from sidecar.config import KafkaSettings
from sidecar.core import Failure, Messages, Partition, Receipt, TopicDetails
from sidecar.errors import Cause, RefusedRecord, Unavailable
from sidecar.tasks import repeat

# Requests share a producer that lingers, which makes large and cheap batches. A small request that finds the
# sidecar idle has nobody to wait for, and takes the express producer.
EXPRESS_RECORDS = 16
_TICK_SECONDS = 0.25
_RECHECK_AFTER = 1.0  # seconds before a refusal makes us ask for the topic's settings again


class KafkaBroker:
    one_schema_per_send = False
    # Measured as resident memory. A record takes 340, its list of headers 90 and its offset 30.
    record_overhead_bytes = 460
    header_overhead_bytes = 80

    def __init__(self, settings: KafkaSettings, *, read_configs: bool = True) -> None:
        properties = producer_properties(settings)
        self.metadata = TopicMetadata(settings, read_configs=read_configs)
        self._timeout = settings.delivery_timeout
        self._router = Router(properties["partitioner"], self.metadata)
        self._producers = Producers(properties, self._router, self.metadata)
        self._isolated = IsolatedSender(self._producers, self._router, self.metadata)
        self._transactions = Transactions(settings, self._producers, self._router, self.metadata)
        self._sending = 0
        self._crowded = False
        self._ordering = False  # whether an ordered send may be pending
        self._housekeeping: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._producers.start()
        self._transactions.start()
        self.metadata.tick()  # fetches the first token
        # Two tasks, so that a fault in looking after metadata cannot suspend the deadlines.
        self._housekeeping = [repeat(_TICK_SECONDS, self._tick), repeat(1, self.metadata.tick)]

    async def require_topic(self, name: str) -> None:
        topic = await self.metadata.find(name)
        if topic.outages:
            topic = await self.metadata.find(name, max_age=_RECHECK_AFTER)
        if len(down := topic.down()) == topic.partitions:
            raise topic.unavailable(min(down))

    async def check(self, messages: Messages) -> None:
        topic, _ = await self._validate(messages, monotonic() + self._timeout)
        if topic.outages and not messages.independent:
            for partition in self._router.undeliverable(messages, topic).values():
                raise topic.unavailable(partition)

    async def send(
        self, messages: Messages, queued: Callable[[], None] | None = None, deadline: float = 0
    ) -> Receipt:
        deadline = deadline or monotonic() + self._timeout
        try:
            topic = self.metadata.trusted[messages.topic]
            may_be_rejected = topic.may_reject(messages)
        except (KeyError, RefusedRecord):
            topic, may_be_rejected = await self._validate(messages, deadline)
        if topic.outages:
            try:
                messages = await self._router.place(messages, topic, deadline)
            except Unavailable:
                down = self._router.undeliverable(messages, topic) if messages.independent else {}
                if not 0 < len(down) < len(messages.values):
                    raise
                return await self._send_all_but(down, messages, topic, queued, deadline)
        if may_be_rejected and (receipt := await self._send_if_at_risk(messages, topic, deadline)):
            return receipt
        limits, producers = topic.limits, self._producers
        if self._sending:
            self._crowded = True
        keeps_trying = messages.keep_trying_for > 0
        express = not (self._crowded or queued or keeps_trying) and (
            len(messages.values) <= EXPRESS_RECORDS and limits.batch_bytes == producers.largest_batch
        )
        cleared: Producer | None = None  # through which we would overtake nothing
        while True:  # a producer can be retired while we wait for it
            producer = producers.shared(limits.batch_bytes, express, keeps_trying)
            if producer.partition_counts.get(topic.name) != topic.partitions:
                await producer.prefetch_metadata(topic.name, topic.partitions, deadline)
            elif self._ordering and producer is not cleared:
                await self._wait_for_earlier(messages, topic, cleared := producer, deadline)
            else:
                break
        read_timestamps = messages.timestamps is not None and limits.stamps_records is not False
        send = producer.send(messages, deadline, read_timestamps)
        if queued is not None:
            send.ordered = self._ordering = True
            producer.ordered_topics.add(topic.name)
            queued()
        was_alone = not self._sending
        self._sending += 1
        try:
            await send.done
        finally:
            self._sending -= 1
        if not self._sending:
            self._ordering = False
            self._crowded &= not was_alone
        if not send.errors and not send.waiting:
            return Receipt(send.partitions, send.offsets, {}, send.timestamps)
        receipt, errors = send.delivery()
        producers.forget(topic.name)  # whatever went wrong, what we knew of the topic may be stale
        # What was purged for another send's sake may go again, unless later sends were to follow it.
        purged = NEVER_SENT if queued is None and monotonic() < deadline else None
        if all(error is purged or error.code() in BATCH_REFUSED for error in errors.values()):
            await self._isolated.resend(messages, topic, receipt, deadline)
        return receipt

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]:
        deadline = monotonic() + self._timeout
        topics = [(await self._validate(messages, deadline))[0] for messages in batches]
        receipts = await self._transactions.send(batches, topics, deadline)
        for messages, receipt in zip(batches, receipts, strict=True):
            if receipt.failures:
                self._producers.forget(messages.topic)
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
        await self._transactions.close()
        for task in self._housekeeping:
            task.cancel()
        self._producers.close()

    async def _send_all_but(
        self,
        down: dict[int, int],
        messages: Messages,
        topic: Topic,
        queued: Callable[[], None] | None,
        deadline: float,
    ) -> Receipt:
        receipt = unsent_receipt(messages)
        failures = {
            id: Failure(Cause.UNAVAILABLE, topic.unavailable(id).message) for id in set(down.values())
        }
        for index, partition in down.items():
            receipt.partitions[index], receipt.failures[index] = partition, failures[partition]
        rest = [index for index in range(len(messages.values)) if index not in down]
        try:
            absorb(receipt, rest, await self.send(messages.only(rest), queued, deadline))
        except RefusedRecord as error:  # the topic's settings changed while we waited
            raise error.but(index=rest[error.index]) from None
        return receipt

    async def _validate(self, messages: Messages, deadline: float) -> tuple[Topic, bool]:
        """The topic, and whether the broker might refuse these records."""
        metadata = self.metadata
        topic = metadata.trusted.get(messages.topic) or await metadata.before(
            deadline, metadata.find(messages.topic)
        )
        while True:
            try:
                return topic, topic.may_reject(messages)
            except RefusedRecord:
                checked_at = topic.checked_at
                topic = await metadata.before(deadline, metadata.find(topic.name, max_age=_RECHECK_AFTER))
                if topic.checked_at == checked_at:
                    raise

    async def _wait_for_earlier(
        self, messages: Messages, topic: Topic, ours: Producer | None, deadline: float
    ) -> None:
        """Ordered sends that another producer holds must not be overtaken. Those that come later may be."""
        held = [
            (producer, send)
            for producer in self._producers.open
            if producer is not ours and topic.name in producer.ordered_topics
            for send in producer.sends
            if send.ordered and send.messages.topic == topic.name
        ]
        for producer, earlier in held:
            while not earlier.done.done():
                # What a producer that is signed out has reported is still to be sent.
                if producer.is_stalled(earlier) and not producer.signed_out:
                    theirs = self._router.waited_on(earlier, topic)
                    if theirs.isdisjoint(self._router.partitions(messages, topic)):
                        break
                await self.metadata.before(deadline, asyncio.wait([earlier.done], timeout=_TICK_SECONDS))

    async def _send_if_at_risk(self, messages: Messages, topic: Topic, deadline: float) -> Receipt | None:
        """None if another request has meanwhile shown that the topic accepts such records."""
        await self._wait_for_earlier(messages, topic, None, deadline)
        lease = await self._isolated.pool.acquire([messages], [topic], deadline)
        try:
            topic, may_be_rejected = await self._validate(messages, deadline)
            if not may_be_rejected:
                return None
            receipt = unsent_receipt(messages)
            await self._isolated.send(lease, lease.batches[0], topic, receipt, deadline)
        finally:
            self._isolated.pool.release(lease)
        if not receipt.failures:
            topic.limits.prove(messages)
        return receipt

    def _tick(self) -> None:
        self._producers.tick()
        self._isolated.pool.tick()
        self._transactions.pool.tick()
