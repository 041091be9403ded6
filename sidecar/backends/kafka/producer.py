"""One librdkafka producer, and the sends that wait for its reports."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count, repeat
from time import monotonic
from types import MethodType
from typing import Any

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Message, cimpl

from sidecar.backends.kafka.wakeup import Wakeup
from sidecar.core import Messages, Receipt
from sidecar.errors import ConfigError
from sidecar.tasks import SingleFlight

UNSENT = KafkaError(KafkaError._STATE, "the producer had failed")
UNREPORTED = KafkaError(KafkaError._TIMED_OUT, "the broker did not answer")
# librdkafka reports success, with no offset, for a failed batch once a later one is confirmed. That is no
# proof: a broker that has not yet heard from a producer accepts any sequence number.
PRESUMED = KafkaError(KafkaError._INCONSISTENT, "it confirmed only later records")

_ANY_PARTITION = repeat(-1)
_NOW = repeat(0)
_NONE = repeat(None)


class PendingSend:
    """Collects a request's delivery reports, in any order, and resolves its future at the last."""

    __slots__ = ("done", "errors", "offsets", "partitions", "receipt", "started", "waiting")

    def __init__(self, size: int, done: asyncio.Future[None]) -> None:
        self.partitions = [-1] * size
        self.offsets = [-1] * size
        self.receipt = Receipt(self.partitions, self.offsets, {})
        self.errors: dict[int, KafkaError] = {}
        self.waiting = size
        self.done = done
        self.started = monotonic()

    def finish(self, sends: set["PendingSend"]) -> None:
        sends.discard(self)
        if not self.done.done():
            self.done.set_result(None)

    def abandon(self) -> None:
        for index, offset in enumerate(self.offsets):
            if offset == -1:
                self.errors.setdefault(index, UNREPORTED)
        # Late reports must not change what the caller is told.
        self.receipt = Receipt(self.partitions[:], self.offsets[:], {})
        self.errors = dict(self.errors)


class Producer:
    def __init__(self, properties: dict[str, Any], on_error: Callable[[KafkaError], None]) -> None:
        self.sends: set[PendingSend] = set()
        self.broken = False
        self.partition_counts: dict[str, int] = {}  # of the topics that the producer has been told of
        self._unqueued: list[tuple[PendingSend, Messages, bool]] = []
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._prefetches: SingleFlight[object] = SingleFlight()
        try:
            self.client = cimpl.Producer(properties | {"error_cb": on_error})
        except KafkaException as error:
            raise ConfigError(f"kafka.properties: {error.args[0].str()}") from None
        self._wakeup = Wakeup(self.client, self.poll)

    async def prefetch_metadata(self, topic: str, partitions: int, timeout: float) -> None:
        """Left to itself, librdkafka takes up to a second to find a topic or to get its producer id."""
        await self._prefetches.run(topic, lambda: asyncio.to_thread(self.client.list_topics, topic, timeout))
        self.partition_counts[topic] = partitions

    def send(self, messages: Messages, *, read_timestamps: bool = False) -> PendingSend:
        send = PendingSend(len(messages.values), self._loop.create_future())
        if not self._unqueued:
            # What one turn of the loop encodes leaves together, in fewer and so cheaper Kafka requests.
            self._loop.call_soon(self._queue_all)
        self._unqueued.append((send, messages, read_timestamps))
        self.sends.add(send)
        return send

    def _queue_all(self) -> None:
        unqueued, self._unqueued = self._unqueued, []
        for send, messages, read_timestamps in unqueued:
            self._produce(send, messages, read_timestamps)

    def _produce(self, send: PendingSend, messages: Messages, read_timestamps: bool) -> None:
        partitions, offsets, errors, sends = send.partitions, send.offsets, send.errors, self.sends

        def report(index: int, error: KafkaError | None, message: Any) -> None:
            partitions[index] = message.partition()
            if error is None and (offset := message.offset()) is not None:
                offsets[index] = offset
                if read_timestamps:
                    _note_timestamp(send.receipt, index, message)
            else:
                errors[index] = PRESUMED if error is None else error
            send.waiting -= 1
            if not send.waiting:
                send.finish(sends)

        asked, stamps = messages.partitions, messages.timestamps
        produce: Any = self.client.produce
        queued: list[None] = []
        try:
            queued += map(
                produce,
                repeat(messages.topic),
                messages.values,
                messages.keys,
                [-1 if partition is None else partition for partition in asked] if asked else _ANY_PARTITION,
                map(MethodType, repeat(report), count()),  # the cheapest callable that carries the index
                _NONE,
                [stamp or 0 for stamp in stamps] if stamps else _NOW,
                messages.headers or _NONE,
            )
        except (KafkaException, BufferError) as error:
            index = len(queued)
            reason = error.args[0] if isinstance(error, KafkaException) else UNSENT
            if reason.code() == KafkaError._FATAL:
                self.broken, reason = True, UNSENT
            errors.update(dict.fromkeys(range(index, len(offsets)), UNSENT) | {index: reason})
            send.waiting = index
            if not index:
                send.finish(sends)

    def poll(self) -> None:
        try:
            self.client.poll(0)
        except KafkaException as error:  # a fatal error skips error_cb
            self.broken = True
            self._on_error(error.args[0])
            self._loop.call_soon(self.poll)

    def give_up(self, grace: float) -> None:
        """Takes no more requests, and after the grace stops sending whatever is still unconfirmed."""
        self.broken = True
        self._loop.call_later(grace, partial(self.client.purge, blocking=False))

    def abandon_sends(self, started_before: float) -> None:
        """A failed producer can lose a report."""
        for send in [send for send in self.sends if send.started < started_before]:
            send.abandon()
            send.finish(self.sends)

    def close(self) -> None:
        self.abandon_sends(monotonic())
        self._wakeup.close()
        del self._wakeup  # a cycle, which would keep the producer's threads and connections alive
        self.client.purge(blocking=False)


def _note_timestamp(receipt: Receipt, index: int, message: Message) -> None:
    kind, timestamp = message.timestamp()
    if kind == TIMESTAMP_LOG_APPEND_TIME:
        receipt.timestamps = receipt.timestamps or [-1] * len(receipt.offsets)
        receipt.timestamps[index] = timestamp
