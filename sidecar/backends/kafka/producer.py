"""One librdkafka producer, and the sends that wait for its reports."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat, takewhile
from math import inf
from time import monotonic
from types import MethodType
from typing import Any, TypeVar

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Message, cimpl

from sidecar import metrics
from sidecar.backends.kafka.failures import (
    BATCH_REFUSED,
    NEVER_SENT,
    PERHAPS_TWICE,
    PRESUMED,
    PURGED,
    UNSENT,
    refused_on_retry,
)
from sidecar.backends.kafka.librdkafka import Attempts, ReportInspector, Wakeup
from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT, TopicMetadata
from sidecar.backends.kafka.pacing import Pacer
from sidecar.backends.kafka.pending import PendingSend, placed
from sidecar.core import Messages
from sidecar.tasks import SingleFlight

T = TypeVar("T")

STALLED_AFTER = 0.5  # seconds past the linger without a report
_PURGE_GRACE = 0.5  # seconds for a retired producer's records on healthy partitions
_REPORT_GRACE = 1.0  # seconds for the reports of a purge, which a failed producer can lose
_FEW_RECORDS = 16

_ANY_PARTITION = repeat(-1)
_NOW = repeat(0)
_NONE = repeat(None)


class Producer:
    def __init__(self, properties: dict[str, Any], metadata: TopicMetadata) -> None:
        """Raises KafkaException or OSError."""
        self.sends: dict[PendingSend, None] = {}  # the oldest first
        self.ordered_topics: set[str] = set()  # that may have an ordered send among them
        self.partition_counts: dict[str, int] = {}  # of the topics that librdkafka has been told of
        self.batch_bytes = int(properties["batch.size"])
        self.retired = False  # it takes no more sends, and is closed after the last
        self.leased = self.closed = False
        # librdkafka drops for good the batches that wait on a connection whose sign-in fails, and would go
        # on with those behind them. So we take all back, and another producer sends them in their order.
        self.signed_out = False
        self.used_at = monotonic()
        self._metadata = metadata
        self._loop = asyncio.get_running_loop()
        self._prefetches: SingleFlight[bool] = SingleFlight()
        self._threads = ThreadPoolExecutor(2, "kafka-producer")
        self._retired_at = self._purged_at = self._give_up_at = inf
        self._renumbered_at = self._refused_at = self._prefetched_at = -inf
        self.generation = metadata.sign_in.generation
        self.client = metadata.sign_in.open(
            cimpl.Producer,
            properties | {"error_cb": metadata.note_error, "throttle_cb": metadata.note_throttle},
        )
        linger = float(properties["linger.ms"]) / 1000
        self._stalled_after = STALLED_AFTER + linger
        self._pacer = Pacer(self._produce, linger, self.batch_bytes)
        # No record is retried sooner: librdkafka's jitter is a fifth.
        backoff_ms = min(int(properties["retry.backoff.ms"]), int(properties["retry.backoff.max.ms"]))
        self._first_retry = 0.8 * backoff_ms / 1000
        self._transactional = "transactional.id" in properties
        self._reports_successes = properties.get("delivery.report.only.error") is not True
        self._inspector = ReportInspector(self.client)
        self._wakeup = Wakeup(self.client, self._poll)

    async def call(self, blocking: Callable[..., T], *arguments: object) -> T:
        """On threads of its own, so that a producer which waits for a broker holds up no other."""
        return await self._loop.run_in_executor(self._threads, blocking, *arguments)

    async def prefetch_metadata(self, topic: str, partitions: int, deadline: float) -> None:
        """Left to itself, librdkafka takes up to a second to find a topic or to get its producer id."""
        if self.partition_counts.get(topic) == partitions:
            return
        self.used_at = monotonic()
        until = self.used_at + LOOKUP_TIMEOUT  # includes any wait for a thread

        def ask(client: cimpl.Producer) -> bool:
            try:
                client.list_topics(topic, max(0.001, until - monotonic()))
            except KafkaException:
                return False
            return True

        async def prefetch() -> bool:
            return not self.retired and await self.call(ask, self.client)

        rotations = self._metadata.sign_in.rotations
        answered = await self._metadata.before(deadline, self._prefetches.run(topic, prefetch))
        if answered:
            self.partition_counts[topic], self._prefetched_at = partitions, monotonic()
        elif not self.retired and rotations == self._metadata.sign_in.rotations:
            raise self._metadata.unreachable()

    def send(self, messages: Messages, deadline: float, read_timestamps: bool = False) -> PendingSend:
        self.used_at = monotonic()
        size, done = len(messages.values), self._loop.create_future()
        send = PendingSend(
            messages, deadline, self.used_at, done, size, [-1] * size, [-1] * size, {}, read_timestamps
        )
        self._pacer.add(send, self.partition_counts.get(messages.topic, 1))
        self.sends[send] = None
        return send

    def take_over(self, signed_out: "Producer") -> None:
        """Goes on with the sends that lack only records which were never sent."""
        self.used_at = monotonic()
        for send in list(signed_out.sends):
            if send.take_back():
                del signed_out.sends[send]
                metrics.records_resent[()] += send.waiting
                send.queued_at = self.used_at
                self._pacer.add(send, self.partition_counts.get(send.messages.topic, 1))
                self.sends[send] = None
                if send.ordered:
                    self.ordered_topics.add(send.messages.topic)

    def is_stalled(self, send: PendingSend) -> bool:
        return monotonic() - send.queued_at > self._stalled_after

    def stalled_sends(self) -> list[PendingSend]:
        return list(takewhile(self.is_stalled, self.sends))

    def retire(self) -> None:
        self.retired = True
        self._retired_at = min(self._retired_at, monotonic())

    def enforce_deadlines(self) -> None:
        """librdkafka can only drop all that a producer holds, so the first send to run out ends them all."""
        now = monotonic()
        give_up_at = min([self._give_up_at, *(send.give_up_at for send in self.sends)])
        if now >= give_up_at - _PURGE_GRACE:
            self.retire()
        purging = now >= max(give_up_at, self._retired_at + _PURGE_GRACE)
        for send in self.sends:
            if purging or now >= send.deadline:
                send.throttling = self._metadata.throttling()
            if send.deadline <= now < send.give_up_at and not send.done.done():
                send.done.set_result(None)
        if purging:
            self._purged_at = min(self._purged_at, now)
            self.client.purge(blocking=False)
            if now >= self._purged_at + _REPORT_GRACE:
                self.abandon_sends()

    def close(self) -> asyncio.Future[None]:
        """Freeing the client waits for its threads, one of which may be waiting for DNS."""
        self.closed = True
        self.retire()
        self._pacer.close()
        self.abandon_sends()
        self._wakeup.close()
        self._inspector.enable(False)
        self.client.purge(blocking=False)
        last_reference = [self.client]
        del self.client
        freed = self._loop.run_in_executor(self._threads, last_reference.clear)
        self._threads.shutdown(wait=False)
        return freed

    def abandon_sends(self) -> None:
        for send in list(self.sends):
            self._finish(send)

    def _finish(self, send: PendingSend) -> None:
        self.sends.pop(send, None)
        if not self.sends:
            self.ordered_topics.clear()
        self._pacer.finished(send)
        send.finish()

    def _reporter(self, send: PendingSend) -> Callable[[int, KafkaError | None, Any], None]:
        """It runs for every record, and a closure is the quickest to call."""
        partitions, offsets = send.partitions, send.offsets

        def report(index: int, error: KafkaError | None, message: Any) -> None:
            partitions[index] = message.partition()
            if error is None and (offset := message.offset()) is not None:
                offsets[index] = offset
                if send.read_timestamps:
                    _note_timestamp(send, index, message)
                if self._renumbered_at > send.handed_at and self._attempts(send, answered=True).unanswered:
                    offsets[index], send.errors[index] = -1, PERHAPS_TWICE
            else:
                if partitions[index] is None:
                    partitions[index] = -1
                send.errors[index] = PRESUMED if error is None else self._interpret(send, error)
            send.waiting -= 1
            if not send.waiting and not (self.signed_out and send.errors):
                self._finish(send)

        return report

    def _produce(self, send: PendingSend) -> None:
        messages, report = send.messages, self._reporter(send)
        unsent: Sequence[int] = range(send.waiting)
        if send.taken_back:
            unsent, messages = send.taken_back, placed(messages, send.partitions, send.taken_back)
        asked, stamps = messages.partitions, messages.timestamps
        produce: Any = self.client.produce
        queued: list[None] = []
        indexes = iter(unsent)
        # The cheapest callable that carries an index.
        callbacks: Iterator[object] = map(MethodType, repeat(report), indexes)
        if not self._reports_successes:  # and errors are numbered as they come
            callbacks = repeat(lambda error, message: report(next(indexes), error, message))
        try:
            queued += map(
                produce,
                repeat(messages.topic),
                messages.values,
                messages.keys,
                [-1 if partition is None else partition for partition in asked] if asked else _ANY_PARTITION,
                callbacks,
                _NONE,
                [stamp or 0 for stamp in stamps] if stamps else _NOW,
                messages.headers or _NONE,
            )
        except (KafkaException, BufferError) as error:
            rest = unsent[len(queued) :]
            reason = error.args[0] if isinstance(error, KafkaException) else UNSENT
            if reason.code() == KafkaError._FATAL:
                self.retire()
                reason = UNSENT
            send.errors.update(dict.fromkeys(rest, UNSENT) | {rest[0]: reason})
            send.waiting = len(queued)
            if not queued:
                self._finish(send)

    def _poll(self) -> None:
        inspect = self._worth_inspecting()
        if inspect != self._inspector.enabled:
            self._inspector.enable(inspect)
        renumbered_at = self._renumbered_at
        try:
            self.client.poll(0)
        except KafkaException as error:  # a fatal error skips error_cb
            self.retire()
            self._give_up_at = min(self._give_up_at, max((send.deadline for send in self.sends), default=inf))
            self._metadata.note_error(error.args[0])
            self._wakeup.wake()
        if not self._reports_successes and not len(self.client):  # so every record has had its answer
            for send in [send for send in self.sends if send.handed_at]:
                send.waiting = 0
                self._finish(send)
        # After a refusal librdkafka renumbers all that it holds, so the broker would not recognise a retry.
        if self._renumbered_at != renumbered_at and (self.signed_out or self.stalled_sends()):
            self.retire()
            self._give_up_at = monotonic()
            if self.signed_out:
                for send in self._pacer.withdraw():
                    send.drop_unsent()
            self.client.purge(in_flight=False, blocking=False)

    def _worth_inspecting(self) -> bool:
        """Not the prompt reports of a busy producer, which is where the cost would show."""
        if not self.sends or self._transactional:
            return False
        oldest = next(iter(self.sends))
        return (
            monotonic() - oldest.queued_at > 0.6 * self._first_retry
            or oldest.queued_at < self._prefetched_at + 1  # a new topic, or one that has just failed
            or (len(self.sends) == 1 and oldest.waiting <= _FEW_RECORDS)
            or self.retired
        )

    def _attempts(self, send: PendingSend, *, answered: bool) -> Attempts:
        """`answered`: whether the report is known to be the broker's answer to an attempt."""
        if attempts := self._inspector.attempts():
            return attempts
        if self._transactional:  # an abort hides every attempt
            return Attempts(requeued=False, unanswered=False)
        self._inspector.enable(True)
        possible = not answered or monotonic() - send.handed_at >= self._first_retry
        return Attempts(requeued=possible, unanswered=possible)

    def _interpret(self, send: PendingSend, error: KafkaError) -> KafkaError:
        """A report describes only the last attempt, and an earlier one may have been stored."""
        dropped = error.code() == KafkaError._AUTHENTICATION
        attempts = self._attempts(send, answered=dropped or error.code() in BATCH_REFUSED)
        if error.code() in PURGED:
            never_sent = error.code() == KafkaError._PURGE_QUEUE and not attempts.requeued
            return NEVER_SENT if never_sent else error
        self._renumbered_at = now = monotonic()
        if dropped and not self._transactional:
            self.signed_out = not self.leased
            return error if attempts.requeued else NEVER_SENT
        # A refusal also requeues the batches behind it. Otherwise a requeue means a change of leader.
        if attempts.unanswered or (attempts.requeued and self._refused_at < send.handed_at):
            return refused_on_retry(error)
        self._refused_at = now
        return error


def _note_timestamp(send: PendingSend, index: int, message: Message) -> None:
    kind, timestamp = message.timestamp()
    if kind == TIMESTAMP_LOG_APPEND_TIME:
        send.timestamps = send.timestamps or [-1] * len(send.offsets)
        send.timestamps[index] = timestamp
