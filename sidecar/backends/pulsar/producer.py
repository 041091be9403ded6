"""One producer, for one partition and one schema.

A Python callback on each message would cost five times all the rest of its sending. So we decide where each
batch ends, and ask only after its last message: the broker takes a batch whole, and its ids count up.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any

from sidecar import metrics
from sidecar.backends.pulsar.batching import RecordGroup
from sidecar.backends.pulsar.client import close_quietly, native, on_loop
from sidecar.core import Failure, Receipt
from sidecar.errors import Cause

_OK = native.Result.Ok
_UNSENT = Failure(Cause.UNAVAILABLE, "not written, because the connection to the Pulsar broker was lost")
_DROPPED = Failure(Cause.UNAVAILABLE, "not delivered: the broker is overloaded, and the topic keeps nothing")
_TOO_LARGE = Failure(
    Cause.TOO_LARGE,
    "too large for the broker's maxMessageSize; set pulsar.max_message_bytes to that, and such a request is "
    "refused before any of it is sent",
)


class PendingSend:
    """One request's records, from queueing until each has an outcome."""

    __slots__ = ("batch_bytes", "done", "groups_left", "partitioned", "receipt", "started_at")

    def __init__(self, receipt: Receipt, groups: int, batch_bytes: int, partitioned: bool) -> None:
        self.receipt = receipt
        self.groups_left = groups
        self.batch_bytes = batch_bytes
        self.partitioned = partitioned
        self.started_at = monotonic()
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def confirm(self, group: RecordGroup, ledger: int, entry: int, first_in_batch: int) -> None:
        partition = group.partition
        partitions, ids = self.receipt.partitions, self.receipt.message_ids
        assert ids is not None
        stem = f"{ledger}:{entry}:{partition if self.partitioned else -1}:"  # as the Java client prints it
        for position, index in enumerate(group.indexes, first_in_batch):
            partitions[index] = partition
            ids[index] = f"{stem}{position}"
        self._count_down()

    def fail(self, group: RecordGroup, failure: Failure) -> None:
        for index in group.indexes:
            self.receipt.partitions[index] = group.partition
            self.receipt.failures[index] = failure
        self._count_down()

    def _count_down(self) -> None:
        self.groups_left -= 1
        if not self.groups_left and not self.done.done():
            self.done.set_result(None)


Batch = list[tuple[PendingSend, RecordGroup]]


class PartitionProducer:
    def __init__(self, producer: Any) -> None:
        self.used_at = monotonic()
        self.closed = False
        self._producer = producer
        self._waiting: deque[tuple[PendingSend, RecordGroup]] = deque()  # not yet with the client
        self._sent: dict[int, Batch] = {}
        self._batches_sent = 0
        self._loop = asyncio.get_running_loop()

    @property
    def connected(self) -> bool:
        return bool(self._producer.is_connected())

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._sent)

    def add(self, pending: PendingSend, group: RecordGroup) -> None:
        if self.closed:
            pending.fail(group, _UNSENT)
            return
        if not self._waiting:
            # Requests that arrive together share a batch, and a lone one waits for nothing.
            self._loop.call_soon(self._send_waiting)
        self._waiting.append((pending, group))
        self.used_at = pending.started_at

    def tick(self, overdue_before: float) -> None:
        oldest = next(iter(self._sent.values()), self._waiting)
        if oldest and oldest[0][0].started_at < overdue_before:
            self.close("Timeout")
        else:
            self._send_waiting()

    def close(self, reason: str = "AlreadyClosed") -> None:
        """Also what keeps the client from sending a record after its caller was told that it failed."""
        if self.closed:
            return
        self.closed = True
        close_quietly(self._producer)
        for batch in self._sent.values():
            _fail(batch, _unconfirmed(reason))
        _fail(list(self._waiting), _UNSENT)
        self._sent.clear()
        self._waiting.clear()

    def _send_waiting(self) -> None:
        waiting, send = self._waiting, self._producer.send_async
        # flush_async keeps the GIL while it takes a lock, under which a reconnecting producer may call back.
        while waiting and self.connected:
            batch = [waiting.popleft()]
            pending, group = batch[0]
            messages, room = group.messages, pending.batch_bytes - group.size
            while waiting and (group := waiting[0][1]).size <= room:
                batch.append(waiting.popleft())
                messages += group.messages
                room -= group.size
            self._batches_sent += 1
            self._sent[self._batches_sent] = batch
            report = on_loop(self._report, self._batches_sent, len(messages))
            last = messages.pop()
            for message in messages:
                send(message, None)
            send(last, report)
            self._producer.flush_async(None)
            for _, group in batch:
                group.messages.clear()

    def _report(self, number: int, count: int, result: Any, last_id: Any) -> None:
        batch = self._sent.pop(number, None)
        if batch is None:
            return
        if result == native.Result.MessageTooBig:
            _fail(batch, _TOO_LARGE)
        elif result != _OK or last_id.batch_index() != count - 1:  # else the batch did not arrive whole
            reason = "Disconnected" if result == _OK else result.name
            _fail(batch, _unconfirmed(reason))
            self.close(reason)
        elif last_id.entry_id() < 0 and not batch[0][0].receipt.stored:
            _fail(batch, _DROPPED)
        else:
            ledger, entry, position = last_id.ledger_id(), last_id.entry_id(), 0
            for pending, group in batch:
                pending.confirm(group, ledger, entry, position)
                position += len(group.indexes)


def _fail(batch: Batch, failure: Failure) -> None:
    for pending, group in batch:
        pending.fail(group, failure)


def _unconfirmed(reason: str) -> Failure:
    metrics.broker_errors[reason,] += 1
    return Failure(
        Cause.OUTCOME_UNKNOWN,
        f"the broker did not confirm this record, which may or may not be written: {reason}",
    )
