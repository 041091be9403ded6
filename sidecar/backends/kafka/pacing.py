"""When a topic's sends are handed to librdkafka.

With idempotence it sends a partition nothing while five of its records are unconfirmed. If more wait past
their linger, its thread polls without a pause until the broker answers, which takes a whole core. So they
wait here instead.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

from sidecar.backends.kafka.pending import PendingSend

LONGEST_WAIT = 0.05  # seconds; a partition that is slower than this must not hold up the others
_UNCONFIRMED_RECORDS = 5


class _Lane:
    def __init__(self, partitions: int, batch_bytes: int) -> None:
        self.waiting: deque[PendingSend] = deque()
        self.handed: dict[PendingSend, None] = {}  # and not finished; the oldest first
        self.records = self.size = 0  # of those
        self.timer: asyncio.TimerHandle | None = None
        # Guesses at when some partition has five records, and at when one has more than a batch.
        self.many_records = max(_UNCONFIRMED_RECORDS, partitions)
        self.many_bytes = batch_bytes * max(1, 0.7 * partitions)


class Pacer:
    def __init__(self, produce: Callable[[PendingSend], None], linger: float, batch_bytes: int) -> None:
        self._produce = produce
        self._linger = linger
        self._batch_bytes = batch_bytes
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[str, _Lane] = {}
        self._due: dict[_Lane, None] = {}

    def add(self, send: PendingSend, partitions: int) -> None:
        """A topic's sends keep their order."""
        topic = send.messages.topic
        if (lane := self._lanes.get(topic)) is None:
            lane = self._lanes[topic] = _Lane(partitions, self._batch_bytes)
        lane.waiting.append(send)
        self._look_at(lane)

    def finished(self, send: PendingSend) -> None:
        if (lane := self._lanes.get(send.messages.topic)) is None:
            return
        if send in lane.handed:
            del lane.handed[send]
            lane.records -= len(send.offsets)
            lane.size -= send.messages.size
        if lane.waiting:
            self._look_at(lane)
        elif not lane.handed:
            del self._lanes[send.messages.topic]

    def withdraw(self) -> list[PendingSend]:
        """The sends that still wait, which now never leave."""
        withdrawn = [send for lane in self._lanes.values() for send in lane.waiting]
        for lane in self._lanes.values():
            lane.waiting.clear()
        return withdrawn

    def close(self) -> None:
        self.withdraw()
        del self._produce

    def _look_at(self, lane: _Lane) -> None:
        if not self._due:
            # What one turn of the loop encodes leaves together, in fewer and so cheaper Kafka requests.
            self._loop.call_soon(self._release_due)
        self._due[lane] = None

    def _release_due(self) -> None:
        due, self._due = self._due, {}
        for lane in due:
            self._release(lane)

    def _release(self, lane: _Lane) -> None:
        if lane.timer is not None:
            lane.timer.cancel()
            lane.timer = None
        now = monotonic()
        while lane.waiting:
            send = lane.waiting[0]
            if lane.records >= lane.many_records:
                began = next(iter(lane.handed)).handed_at
                left = min(began, send.queued_at) + LONGEST_WAIT - now
                lingering = now - began <= self._linger
                if left > 0 and not (lingering and lane.size + send.messages.size <= lane.many_bytes):
                    lane.timer = self._loop.call_later(left, self._look_at, lane)
                    return
            lane.waiting.popleft()
            send.handed_at = now
            lane.handed[send] = None
            lane.records += len(send.offsets)
            lane.size += send.messages.size
            self._produce(send)
