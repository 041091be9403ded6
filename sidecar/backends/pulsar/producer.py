"""One producer, for one partition and one schema.

A callback on each message would cost five times all the rest of its sending. So we decide where each batch
ends, and ask only after its last message: the broker takes a batch whole, and its ids count up.

We also reconnect by ourselves, since the client would pause for up to a minute, bring back a deleted topic,
and send again where deduplication has been turned off. The broker knows a batch that it has stored by the
producer's name and the first sequence id, so a batch is sent again whole, in order, and with both unchanged.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from msgspec import Struct

from sidecar import metrics
from sidecar.backends.pulsar.batching import MAX_BATCH_MEMORY, RecordGroup, build, send_batch
from sidecar.backends.pulsar.client import close_quietly, guarded, native, on_loop
from sidecar.backends.pulsar.metadata import Topic
from sidecar.backends.pulsar.pending import PendingSend, unconfirmed
from sidecar.backends.pulsar.window import SendWindow
from sidecar.core import Failure
from sidecar.errors import Cause, SidecarError, StaleSchema
from sidecar.tasks import spawn

RECONNECT_PAUSE = 0.5
# The broker refuses a batch by dropping the connection, which other topics share.
MAX_DISCONNECTS = 5

_OK = native.Result.Ok
_DROPPED = Failure(Cause.UNAVAILABLE, "not delivered: the broker is overloaded, and the topic keeps nothing")
_TOO_LARGE = Failure(
    Cause.TOO_LARGE,
    "too large for the broker's maxMessageSize; set pulsar.max_message_bytes to that, and such a request is "
    "refused before any of it is sent",
)


class _Batch(Struct, gc=False):
    parts: list[tuple[PendingSend, RecordGroup]]
    count: int
    memory: int
    sequence_id: int
    resent: bool = False
    ack: dict[Any, Any] = {}  # once the client reports: its result, and the last message's id


class PartitionProducer:
    # One count for the process, because a producer takes over the name of an earlier one that was closed.
    _next_sequence_id = 0

    def __init__(self, topic: Topic, open_handle: Callable[[], Awaitable[Any]], window: SendWindow) -> None:
        self.topic = topic
        self.used_at = monotonic()
        self._open_handle = open_handle
        self._window = window
        self._handle: Any = None  # the client's producer
        self._connecting: asyncio.Task[None] | None = None
        self._reconnect_at = 0.0
        self._disconnects = 0  # since the last acknowledgement
        self._heard_at = 0.0
        self._held = 0  # bytes of the window
        self._waiting: deque[tuple[PendingSend, RecordGroup]] = deque()
        self._sent: deque[_Batch] = deque()
        self._to_resend: deque[_Batch] = deque()
        self._loop = asyncio.get_running_loop()

    @property
    def connected(self) -> bool:
        return self._handle is not None and self._handle.is_connected()

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._sent or self._to_resend or self._connecting)

    def connect(self) -> asyncio.Task[None]:
        """The attempt that is under way, or a new one."""
        if self._connecting is None:
            self._collect_acks()
            self._disconnects += bool(self._sent)
            self.disconnect()
            if self._disconnects >= MAX_DISCONNECTS or not self.topic.persistent:
                self._abandon_resends("Disconnected")
            self._connecting = spawn(self._connect())
        return self._connecting

    def add(self, pending: PendingSend, group: RecordGroup, now: float) -> None:
        if not self._waiting:
            # Requests that arrive together share a batch, and a lone one waits for nothing.
            self._loop.call_soon(guarded, self._send_waiting)
        self._waiting.append((pending, group))
        self.used_at = now

    def tick(self, silent_since: float) -> None:
        self._collect_acks()
        if self._sent and self._heard_at < silent_since and self._sent[0].parts[0][0].answer.done():
            metrics.broker_errors["Timeout",] += 1
            self.disconnect()
        if self.connected:
            self._send_waiting()
        elif (self._waiting or self._sent or self._to_resend) and monotonic() >= self._reconnect_at:
            self.connect()

    def forget_settled(self) -> None:
        """Lets go of records whose sends have timed out, so that they are not sent."""
        self._waiting = deque(part for part in self._waiting if not part[1].settled)
        self._to_resend = deque(filter(_awaited, self._to_resend))

    def disconnect(self) -> None:
        if self._handle is None:
            return
        close_quietly(self._handle)
        self._handle = None
        for batch in self._sent:
            batch.resent, batch.ack = True, {}
        self._to_resend.extendleft(filter(_awaited, reversed(self._sent)))
        self._sent.clear()
        self._release(self._held)

    def stop(self) -> None:
        """Closing the client closes the handle, and it logs an error for each that is closing already."""
        if self._connecting:
            self._connecting.cancel()
        self._collect_acks()

    async def _connect(self) -> None:
        try:
            self._handle = await self._open_handle()
        except BaseException as error:
            self._reconnect_at = monotonic() + RECONNECT_PAUSE
            if isinstance(error, SidecarError) and (
                isinstance(error, StaleSchema) or not error.cause.transient
            ):
                self._abandon_resends(error.message)
                while self._waiting:
                    pending, group = self._waiting.popleft()
                    pending.fail(group, Failure(error.cause, error.message))
            raise
        finally:
            self._connecting = None
        self._heard_at = self.used_at = monotonic()
        self._send_waiting()

    def _abandon_resends(self, reason: str) -> None:
        self._disconnects = 0
        while self._to_resend:
            _fail(self._to_resend.popleft(), unconfirmed(reason))

    def _send_waiting(self) -> None:
        more = self._may_send()
        # flush_async keeps the GIL while it takes a lock, under which a reconnecting producer may call back.
        while more and self.connected:
            if not self._sent:
                self._heard_at = monotonic()
            batch = self._to_resend.popleft() if self._to_resend else self._next_batch()
            self._sent.append(batch)
            self._held += batch.memory
            self._window.take(self.topic, batch.memory)
            more = self._may_send()
            # Acknowledgements come in order, so only the last needs to wake the loop, which is dear.
            self._send(batch, batch.ack.__setitem__ if more else on_loop(self._acknowledged, batch.ack))

    def _may_send(self) -> bool:
        if not (self._to_resend or self._waiting):
            return False
        wanted = (self._to_resend[0] if self._to_resend else self._waiting[0][1]).memory
        if self._window.has_room(self.topic, self._held, wanted):
            return True
        self._window.call_on_release(self._send_waiting)
        return False

    def _next_batch(self) -> _Batch:
        waiting = self._waiting
        parts = [waiting.popleft()]
        pending, first = parts[0]
        first.sent = True
        count, size, memory = len(first.indexes), first.size, first.memory
        while waiting and (group := waiting[0][1]).key == first.key:
            if size + group.size > pending.topic.batch_bytes or memory + group.memory > MAX_BATCH_MEMORY:
                break
            parts.append(waiting.popleft())
            group.sent = True
            count += len(group.indexes)
            size += group.size
            memory += group.memory
        sequence_id = PartitionProducer._next_sequence_id
        PartitionProducer._next_sequence_id += count
        return _Batch(parts, count, memory, sequence_id)

    def _send(self, batch: _Batch, report: Callable[[Any, Any], None]) -> None:
        messages: list[Any] = []
        for pending, group in batch.parts:
            messages += build(pending.messages, group.indexes, batch.sequence_id + len(messages))
        send_batch(self._handle, messages, report)

    def _acknowledged(self, ack: dict[Any, Any], result: Any, last_id: Any) -> None:
        ack[result] = last_id
        self._collect_acks()

    def _collect_acks(self) -> None:
        freed, broken = 0, False
        while self._sent and self._sent[0].ack:
            batch = self._sent.popleft()
            freed += batch.memory
            result, last_id = batch.ack.popitem()
            if result == _OK and last_id.batch_index() == batch.count - 1:  # else it did not arrive whole
                self._confirm(batch, last_id.ledger_id(), last_id.entry_id())
            elif result == native.Result.MessageTooBig and not batch.resent:
                _fail(batch, _TOO_LARGE)
            else:
                reason = "Disconnected" if result == _OK else result.name
                metrics.broker_errors[reason,] += 1
                _fail(batch, unconfirmed(reason))
                broken = True
        if freed:
            self._heard_at, self._disconnects = monotonic(), 0
            self._release(freed)
        if broken:
            self.disconnect()

    def _confirm(self, batch: _Batch, ledger: int, entry: int) -> None:
        # Entry -1 is how a persistent topic says that it has the batch already.
        if entry < 0 and not self.topic.persistent:
            _fail(batch, _DROPPED)
            return
        position = 0
        for pending, group in batch.parts:
            pending.confirm(group, ledger, entry, position)
            position += len(group.indexes)

    def _release(self, size: int) -> None:
        self._held -= size
        self._window.release(self.topic, size)


def _awaited(batch: _Batch) -> bool:
    return not all(group.settled for _, group in batch.parts)


def _fail(batch: _Batch, failure: Failure) -> None:
    for pending, group in batch.parts:
        pending.fail(group, failure)
