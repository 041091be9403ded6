"""Forwarding the spool under Pulsar's deduplication.

The broker knows a batch that it has stored by the producer's name and the sequence id. The name is the
spool's, and a shipment's batches and their ids are noted before the first is sent, so any process can send
them all again. The broker forgets a name after some idle hours, and then the outcome is unknown.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic, time, time_ns
from typing import Any

import msgspec
from msgspec import Struct

from sidecar import tasks
from sidecar.backends import NOT_YET
from sidecar.backends.pulsar.batching import build, send_batch
from sidecar.backends.pulsar.broker import PulsarBroker
from sidecar.backends.pulsar.client import close_quietly, native
from sidecar.backends.pulsar.metadata import Topic, within
from sidecar.backends.pulsar.names import parse_topic
from sidecar.backends.pulsar.pool import TICK_INTERVAL
from sidecar.backends.pulsar.size_trials import SizeTrials, batch_size
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Failure, Messages, Receipt, Schema, SchemaRef
from sidecar.errors import Cause, Refused, Unavailable

_POLL_SECONDS = 0.005
_IDLE_SECONDS = 10.0
_SEQUENCE_GAP = 1_000_000  # more than a batch has messages, whichever of its ids the broker keeps
_NAME_REMEMBERED_SECONDS = 3600.0  # by a broker that had not yet heard it; the default is six hours
_FORGOTTEN = Failure(
    Cause.OUTCOME_UNKNOWN,
    "it may or may not be written: it was being sent, and Pulsar has since forgotten this producer "
    "(brokerDeduplicationProducerInactivityTimeoutMinutes)",
)
_TOO_LARGE = Failure(Cause.TOO_LARGE, "too large for the broker's maxMessageSize")
_REFUSED = Failure(
    Cause.TOO_LARGE,
    "the broker dropped the connection each time that it was sent, as it does for a message over the topic's "
    "maxMessageSize",
)
_PERHAPS_REFUSED = Failure(Cause.OUTCOME_UNKNOWN, f"it may or may not be written: {_REFUSED.message}")

# A batch's partition and records and, once the client reports on it, its result and its last message's id.
_Sent = tuple[int, list[int], dict[Any, Any]]


class _Disconnected(Unavailable):
    def __init__(self) -> None:
        super().__init__("the connection to the Pulsar broker was lost")


class _Plan(Struct, array_like=True):
    made_at: float
    first_sequence_id: int
    batches: list[tuple[int, list[int]]]  # each one's partition and records
    known_to: list[int]  # the partitions that knew our name


class _Producers:
    """One topic's, by partition. They share a name, so they can have only one schema at a time."""

    def __init__(self, schema: Schema | None) -> None:
        self.schema = schema
        self.handles: dict[int, Any] = {}
        self.idle_since: float | None = None
        self.trials = SizeTrials()

    def close(self) -> None:
        while self.handles:
            close_quietly(self.handles.popitem()[1])


class PulsarForwarder:
    transactional = False
    max_records = 2_000

    def __init__(self, settings: PulsarSettings, broker: PulsarBroker, spool_id: str) -> None:
        self._settings = settings
        self._broker = broker
        self._name = f"sidecar-spool-{spool_id}"
        self._producers: dict[str, _Producers] = {}
        self._ticking: asyncio.Task[None] | None = None

    async def send(
        self, batches: list[Messages], remember: Callable[[bytes], Awaitable[None]]
    ) -> list[Receipt]:
        [messages] = batches
        topic, groups = await self._broker.prepare(messages, self._deadline())
        topic.turn += 1
        producers = await self._connect(topic, messages, {group.partition for group in groups})
        try:
            last_ids = {at: handle.last_sequence_id() for at, handle in producers.handles.items()}
            plan = _Plan(
                time(),
                max(time_ns(), max(last_ids.values()) + _SEQUENCE_GAP),  # even if the clock was set back
                [(group.partition, group.indexes) for group in groups],
                [at for at, id in last_ids.items() if id >= 0],
            )
            await remember(msgspec.msgpack.encode(plan))
            return [await self._carry_out(plan, topic, messages, producers, set())]
        finally:
            producers.idle_since = monotonic()

    async def resume(self, batches: list[Messages], note: bytes) -> list[Receipt]:
        [messages], plan = batches, msgspec.msgpack.decode(note, type=_Plan)
        topic = await self._broker.find_topic(parse_topic(messages.topic), afresh=True)
        partitions = {partition for partition, _ in plan.batches}
        if max(partitions) >= topic.partitions:
            raise Refused("the topic was made again with fewer partitions", Cause.UNKNOWN_PARTITION)
        if old := self._producers.get(topic.name.full):
            old.close()  # only a new one is told what the broker remembers
        producers = await self._connect(topic, messages, partitions)
        try:
            is_old = time() - plan.made_at > _NAME_REMEMBERED_SECONDS
            forgotten = {
                at
                for at, handle in producers.handles.items()
                if topic.deduplicates and handle.last_sequence_id() < 0 and (is_old or at in plan.known_to)
            }
            return [await self._carry_out(plan, topic, messages, producers, forgotten)]
        finally:
            producers.idle_since = monotonic()

    async def close(self) -> None:
        """Closing the client closes the producers."""
        if self._ticking:
            self._ticking.cancel()

    async def _connect(self, topic: Topic, messages: Messages, partitions: set[int]) -> _Producers:
        broker, deadline, schema = self._broker, self._deadline(), messages.value_schema
        if schema is None and all(value is None for value in messages.values):
            schema = await within(deadline, broker.schemas.fetch(SchemaRef(subject=topic.name.full)))
        producers = self._producers.setdefault(topic.name.full, _Producers(schema))
        if producers.schema != schema or not all(each.is_connected() for each in producers.handles.values()):
            producers.close()
        producers.schema, producers.idle_since = schema, None
        self._ticking = self._ticking or tasks.repeat(TICK_INTERVAL, self._close_idle)
        try:
            if missing := partitions - producers.handles.keys():
                current, judged = await within(deadline, broker.confirm(topic.name, min(missing), schema))
                if max(missing) >= current.partitions:
                    raise Unavailable("the topic was replaced")
                for at in missing:
                    producers.handles[at] = await broker.open_judged(current, at, schema, judged, self._name)
        except BaseException:
            producers.idle_since = monotonic()
            raise
        return producers

    async def _carry_out(
        self, plan: _Plan, topic: Topic, messages: Messages, producers: _Producers, forgotten: set[int]
    ) -> Receipt:
        count = len(messages.values)
        receipt = Receipt([-1] * count, [-1] * count, {}, stored=topic.persistent)
        stored_until = {at: handle.last_sequence_id() for at, handle in producers.handles.items()}
        unsent = dict.fromkeys(forgotten, _FORGOTTEN)  # partitions, and what becomes of their records
        trials, next_id = producers.trials, plan.first_sequence_id
        sent: list[_Sent] = []

        async def send(partition: int, indexes: list[int], sequence_id: int) -> None:
            """A batch that may be too large goes alone, so that a dropped connection is its own doing."""
            if doubtful_size := trials.size_if_in_doubt(topic, messages, indexes):
                await self._confirm(sent, receipt, topic, producers)
            handle = producers.handles[partition]
            _require_connected(handle)
            sent.append((partition, indexes, {}))
            send_batch(handle, build(messages, indexes, sequence_id), sent[-1][2].__setitem__)
            if doubtful_size:
                try:
                    await self._confirm(sent, receipt, topic, producers)
                except _Disconnected:
                    trials.drops[sequence_id] += 1
                    raise
                trials.stored(doubtful_size)

        try:
            for partition, indexes in plan.batches:
                sequence_id, next_id = next_id, next_id + len(indexes)
                if partition in unsent:
                    receipt.failures |= dict.fromkeys(indexes, unsent[partition])
                elif not trials.refused(sequence_id):
                    await send(partition, indexes, sequence_id)
                elif stored_until[partition] >= sequence_id:
                    receipt.failures |= dict.fromkeys(indexes, _PERHAPS_REFUSED)
                else:
                    unsent[partition] = NOT_YET
                    receipt.failures |= dict.fromkeys(indexes, NOT_YET if indexes[1:] else _REFUSED)
                    if indexes[1:]:  # each may fit alone
                        topic.batch_bytes = min(topic.batch_bytes, batch_size(messages, indexes) // 2)
            await self._confirm(sent, receipt, topic, producers)
        except BaseException:
            producers.close()
            raise
        trials.drops.clear()
        return receipt

    async def _confirm(
        self, sent: list[_Sent], receipt: Receipt, topic: Topic, producers: _Producers
    ) -> None:
        """Waits for those batches, and empties the list."""
        deadline = self._deadline()
        for partition, indexes, ack in sent:
            while not ack:
                if monotonic() > deadline:
                    raise Unavailable("the Pulsar broker did not answer within pulsar.delivery_timeout")
                for handle in producers.handles.values():
                    _require_connected(handle)
                await asyncio.sleep(_POLL_SECONDS)
            _note_ack(receipt, topic, partition, indexes, *ack.popitem())
        sent.clear()

    def _close_idle(self) -> None:
        """Left to reconnect by itself, the client would bring back a topic that was deleted."""
        for name, producers in list(self._producers.items()):
            if producers.idle_since is not None and (
                monotonic() - producers.idle_since > _IDLE_SECONDS
                or not all(handle.is_connected() for handle in producers.handles.values())
            ):
                self._producers.pop(name).close()

    def _deadline(self) -> float:
        return monotonic() + self._settings.delivery_timeout


def _require_connected(handle: Any) -> None:
    if not handle.is_connected():
        raise _Disconnected


def _note_ack(
    receipt: Receipt, topic: Topic, partition: int, indexes: list[int], result: Any, last_id: Any
) -> None:
    if result == native.Result.MessageTooBig:
        receipt.failures |= dict.fromkeys(indexes, _TOO_LARGE)
    elif result != native.Result.Ok or last_id.batch_index() != len(indexes) - 1:
        raise Unavailable(f"Pulsar did not confirm the records: {result.name}")
    elif last_id.entry_id() < 0 and not topic.persistent:
        receipt.failures |= dict.fromkeys(indexes, Failure(Cause.UNAVAILABLE, "the broker dropped it"))
    for index in indexes:
        receipt.partitions[index] = partition
