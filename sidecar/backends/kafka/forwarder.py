"""Forwarding the spool in transactions.

Each transaction also stores its number, as an offset of a consumer group that is named like its transactional
id. Whoever finds a shipment in doubt takes that id over, which ends the transaction one way or the other, and
reads the number. Kafka drops an idle group's offsets, so a 0 is stored before the first: with no number at
all, the outcome is unknown, and that is never taken for "not written".
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from time import monotonic
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from msgspec import Struct

from sidecar import tasks
from sidecar.backends import NOT_YET
from sidecar.backends.kafka.failures import BATCH_REFUSED, TOO_LARGE, failure_for, refusal
from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT, TopicMetadata
from sidecar.backends.kafka.pending import Delivery
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.producers import Producers
from sidecar.backends.kafka.properties import producer_properties
from sidecar.backends.kafka.routing import Router
from sidecar.backends.kafka.topic import Topic
from sidecar.config import KafkaSettings
from sidecar.core import Failure, Messages, Receipt
from sidecar.errors import Cause, Refused, Unavailable, sentence

_SLOTS = 4
_CALL_SECONDS = 1.0  # a blocking call is resumed this often, so that closing need not wait long
_LINGER_MS = 12  # long enough to hand librdkafka a whole shipment; pacing.py says why
_NUMBER_TRUSTED_SECONDS = 60.0  # the least that Kafka can be set to keep an offset for
_DENIED = {
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}
_FORGOTTEN = Failure(
    Cause.OUTCOME_UNKNOWN,
    "it may or may not be written: its transaction was being committed, and Kafka no longer has the consumer "
    "group offset that would tell (offsets.retention.minutes)",
)


class _Note(Struct, array_like=True):
    transactional_id: str
    number: int
    positions: list[tuple[list[int], list[int]]]  # each batch's partitions and offsets, if it is committed


class _Slot:
    """A transactional id, which one shipment uses at a time."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.lock = asyncio.Lock()
        self.users = 0
        self.producer: Producer | None = None
        self.numbers: dict[str, tuple[int, float]] = {}  # the last that was stored for each topic, and when
        with closing(Consumer({"group.id": id, "log_level": 0})) as unconnected:
            self.group = unconnected.consumer_group_metadata()

    def retire(self) -> None:
        if self.producer is not None:
            self.producer.retire()
            self.producer.leased = False
        self.producer = None
        self.numbers.clear()


class KafkaForwarder:
    transactional = True
    max_records = 10_000

    def __init__(
        self, settings: KafkaSettings, metadata: TopicMetadata, spool_id: str, gives_positions: bool
    ) -> None:
        properties = producer_properties(settings)
        self._settings = settings
        self._metadata = metadata
        self._gives_positions = gives_positions
        self._producers = Producers(properties, Router(properties["partitioner"], metadata), metadata)
        self._ids = [f"{settings.transactional_id_prefix}-spool-{spool_id}-{n}" for n in range(_SLOTS)]
        self._slots: dict[str, _Slot] = {}
        self._ticking = tasks.repeat(0.25, self._producers.tick)

    async def send(
        self, batches: list[Messages], remember: Callable[[bytes], Awaitable[None]]
    ) -> list[Receipt]:
        topics = [await self._metadata.find(messages.topic) for messages in batches]
        id = min(self._ids, key=lambda id: self._slots[id].users if id in self._slots else 0)
        async with self._using(id) as slot:
            deliveries = await self._produce(slot, batches, topics, singly=False)
            if codes := _refusals(deliveries):
                # A batch is refused whole, and only batches of one show which record is to blame.
                deliveries = await self._produce(slot, batches, topics, singly=True)
                if _refusals(deliveries):
                    return list(map(_blaming, batches, topics, deliveries))
                for topic in topics if codes & TOO_LARGE else ():  # its limit is one that we may not read
                    topic.limits.fit_batches_under(topic.limits.batch_bytes - 1)
            receipts, anchor = [delivery.receipt for delivery in deliveries], batches[0].topic
            note = _Note(id, slot.numbers[anchor][0] + 1, [(r.partitions, r.offsets) for r in receipts])
            await self._add_number(slot, anchor, note.number)
            await remember(msgspec.msgpack.encode(note))
            await self._call(slot, "commit_transaction")
            if codes:
                slot.retire()
            return receipts

    async def resume(self, batches: list[Messages], note: bytes) -> list[Receipt]:
        noted = msgspec.msgpack.decode(note, type=_Note)
        topic = await self._metadata.find(batches[0].topic)
        async with self._using(noted.transactional_id) as slot:
            slot.retire()
            producer = await self._open(slot, [topic], {"batch.size": topic.limits.batch_bytes})
            stored = await producer.call(self._stored_number, slot.id, topic.name)
            slot.retire()  # the next shipment opens one to its own needs
        if stored == noted.number:
            return [Receipt(partitions, offsets, {}) for partitions, offsets in noted.positions]
        failure = NOT_YET if stored == noted.number - 1 else _FORGOTTEN
        return [Receipt.failed(len(messages.values), failure) for messages in batches]

    async def close(self) -> None:
        self._ticking.cancel()
        self._producers.close()

    @asynccontextmanager
    async def _using(self, id: str) -> AsyncIterator[_Slot]:
        slot = self._slots[id] = self._slots.get(id) or _Slot(id)
        slot.users += 1
        try:
            async with slot.lock:
                if slot.producer is not None:
                    slot.producer.leased = True
                try:
                    yield slot
                except BaseException as error:
                    slot.retire()
                    if isinstance(error, KafkaException):
                        raise self._failed(error.args[0]) from None
                    raise
                if slot.producer is not None:
                    slot.producer.leased = False
        finally:
            slot.users -= 1

    async def _open(self, slot: _Slot, topics: list[Topic], batching: dict[str, int]) -> Producer:
        """Has the coordinator finish what an earlier producer with this id left, and shut that one out."""
        if slot.producer is not None and (
            slot.producer.retired or slot.producer.batch_bytes > batching["batch.size"]
        ):
            slot.retire()
        is_new = slot.producer is None
        ours: dict[str, Any] = {
            "transactional.id": slot.id,
            "transaction.timeout.ms": int(self._settings.delivery_timeout * 1000) + 5000,
            "retry.backoff.ms": 100,
            "linger.ms": _LINGER_MS,
        }
        producer = slot.producer = slot.producer or self._producers.add(ours | batching)
        producer.leased = True
        for topic in topics:
            await producer.prefetch_metadata(topic.name, topic.partitions, self._deadline())
        if is_new:
            await self._call(slot, "init_transactions")
        return producer

    async def _produce(
        self, slot: _Slot, batches: list[Messages], topics: list[Topic], *, singly: bool
    ) -> list[Delivery]:
        """Leaves the transaction open if all went well, and aborts it if a batch was refused. Else raises."""
        batching = {"batch.size": min(topic.limits.batch_bytes for topic in topics)}
        if singly:
            batching["batch.num.messages"] = 1
        elif not self._gives_positions:  # a report for each record is a tenth of the spool's cost
            batching["delivery.report.only.error"] = True
        producer = await self._open(slot, topics, batching)
        anchor = batches[0].topic
        if anchor not in slot.numbers or monotonic() - slot.numbers[anchor][1] > _NUMBER_TRUSTED_SECONDS:
            producer.client.begin_transaction()
            await self._add_number(slot, anchor, 0)
            await self._call(slot, "commit_transaction")
        producer.client.begin_transaction()
        sends = [producer.send(messages, self._deadline()) for messages in batches]
        while (await asyncio.wait([send.done for send in sends], timeout=0.1))[1]:
            if any(send.errors for send in sends):
                producer.client.purge(blocking=False)  # batches behind a refused one would wait to time out
        deliveries = [send.delivery() for send in sends]
        errors = [
            (each.topic, e) for each, d in zip(batches, deliveries, strict=True) for e in d.errors.values()
        ]
        if not errors:
            return deliveries
        with suppress(KafkaException, SystemError):  # the next producer with this id would see to it
            await producer.call(producer.client.abort_transaction, _CALL_SECONDS)
        slot.retire()
        for topic in topics:
            self._producers.forget(topic.name)
        if _refusals(deliveries):
            return deliveries
        for failure in (failure_for(*each) for each in errors):
            if not failure.cause.transient:
                raise Refused(failure.message, failure.cause)
        raise Unavailable(
            f"Kafka did not take the records: {errors[0][1].str()}", remedy=self._metadata.throttling()
        )

    async def _add_number(self, slot: _Slot, topic: str, number: int) -> None:
        await self._call(slot, "send_offsets_to_transaction", [TopicPartition(topic, 0, number)], slot.group)
        slot.numbers[topic] = number, monotonic()  # forgotten with the producer, unless it is committed

    def _stored_number(self, group: str, topic: str) -> int:
        """Negative if there is none. A read_committed consumer is not answered until it is settled."""
        ours = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_committed"}
        with closing(self._metadata.sign_in.open(Consumer, ours)) as consumer:
            [found] = consumer.committed([TopicPartition(topic, 0)], timeout=LOOKUP_TIMEOUT)
        if found.error:
            raise KafkaException(found.error)
        return int(found.offset)

    async def _call(self, slot: _Slot, step: str, *arguments: object) -> None:
        assert slot.producer is not None
        deadline = self._deadline()
        while True:
            try:
                await slot.producer.call(getattr(slot.producer.client, step), *arguments, _CALL_SECONDS)
                return
            except KafkaException as problem:
                if not problem.args[0].retriable() or monotonic() >= deadline:
                    raise
            except SystemError:  # how confluent-kafka raises a fatal error met while it flushes
                raise KafkaException(KafkaError(KafkaError._FATAL)) from None
            await asyncio.sleep(0.05)

    def _deadline(self) -> float:
        return monotonic() + self._settings.delivery_timeout

    def _failed(self, error: KafkaError) -> Unavailable:
        """Never a refusal of the records: they are right to wait for the ACLs."""
        needs = (
            f"the sidecar's principal needs to write transactional ids and read groups that start with "
            f"{self._settings.transactional_id_prefix}-spool-, and to read the topic"
        )
        problem = f"a Kafka transaction failed: {error.str()}"
        return Unavailable(sentence((), problem, needs if error.code() in _DENIED else ""))


def _refusals(deliveries: list[Delivery]) -> set[int]:
    return {error.code() for delivery in deliveries for error in delivery.errors.values()} & BATCH_REFUSED


def _blaming(messages: Messages, topic: Topic, delivery: Delivery) -> Receipt:
    receipt = Receipt.failed(len(messages.values), NOT_YET)
    for index, error in delivery.errors.items():
        if error.code() in BATCH_REFUSED:
            receipt.failures[index] = refusal(messages, index, error, topic.limits)
    return receipt
