"""Producers that carry one request at a time: an isolated send, or a transaction."""

import asyncio
from math import inf
from time import monotonic

from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.pending import PendingSend
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.routing import Router
from sidecar.backends.kafka.topic import Topic
from sidecar.core import Messages
from sidecar.errors import Cause, Refused


class Lease:
    def __init__(self, batches: list[Messages]) -> None:
        self.batches = batches  # with a partition for each record that may go to any
        self.producer: Producer | None = None
        self.has_turn = True
        self.keeps_trying = False
        self.released = False


class ProducerPool:
    """A few requests have a turn at once. One that stalls gives up its turn and keeps its producer, and
    requests for the partitions that it waits on stay out of the pool, which is so left to healthy ones."""

    def __init__(self, kind: str, turns: int, size: int, router: Router, metadata: TopicMetadata) -> None:
        self._kind = kind
        self._size = size
        self._router = router
        self._metadata = metadata
        self._turns = asyncio.Semaphore(turns)
        self._room = asyncio.Semaphore(size)
        self._leases: set[Lease] = set()
        self._idle: list[Producer] = []

    async def acquire(self, batches: list[Messages], topics: list[Topic], deadline: float) -> Lease:
        while True:
            placed = [
                await self._router.place(messages, topic, deadline, self._stalled_partitions)
                for messages, topic in zip(batches, topics, strict=True)
            ]
            await self._take_turn(deadline)
            self._leases.add(lease := Lease(placed))
            if not any(
                self._router.touches(messages, topic, topic.outages.keys() | self._stalled_partitions(topic))
                for messages, topic in zip(placed, topics, strict=True)
            ):
                return lease
            self.release(lease)

    def reuse(self, lease: Lease, batch_bytes: float = inf) -> Producer | None:
        """An idle producer whose batches are no larger."""
        while self._idle:
            producer = self._idle.pop()
            if not producer.retired and producer.batch_bytes <= batch_bytes:
                return self.assign(lease, producer)
            producer.retire()
        return None

    def assign(self, lease: Lease, producer: Producer) -> Producer:
        if lease.producer is not None:
            lease.producer.leased = False
        lease.producer, producer.leased = producer, True
        return producer

    def may_keep_trying(self, lease: Lease) -> bool:
        """Only a third of the pool may be held past a deadline."""
        others = sum(each.keeps_trying and not each.has_turn for each in self._leases if each is not lease)
        lease.keeps_trying = others < self._size // 3
        return lease.keeps_trying

    def end_turn(self, lease: Lease) -> None:
        if lease.has_turn:
            lease.has_turn = False
            self._turns.release()

    def release(self, lease: Lease) -> None:
        """Its producer goes back once it holds no records."""
        lease.released = True
        self.end_turn(lease)
        if lease.producer is not None:
            if lease.producer.sends:
                return
            lease.producer.leased = False
            self._idle.append(lease.producer)
        self._leases.remove(lease)
        self._room.release()

    def tick(self) -> None:
        self._idle = [producer for producer in self._idle if not producer.retired]
        for lease in list(self._leases):
            if lease.released:
                self.release(lease)
            elif lease.producer is not None and lease.producer.stalled_sends():
                self.end_turn(lease)

    async def _take_turn(self, deadline: float) -> None:
        try:
            async with asyncio.timeout(deadline - monotonic()):
                await self._turns.acquire()
                try:
                    await self._room.acquire()
                except BaseException:
                    self._turns.release()
                    raise
        except TimeoutError:
            problem = f"too many {self._kind} requests are waiting"
            raise Refused(problem, Cause.BUSY, remedy=self._metadata.throttling()) from None

    def _stalled_partitions(self, topic: Topic) -> set[int]:
        stalled: list[list[PendingSend]] = [
            sends for lease in self._leases if lease.producer and (sends := lease.producer.stalled_sends())
        ]
        partitions: set[int] = set()
        leaders: set[int | None] = set()
        for send in (send for sends in stalled for send in sends):
            if (theirs := self._metadata.known.get(send.messages.topic)) is not None:
                waited_on = [each for each in self._router.waited_on(send, theirs) if each is not None]
                leaders.update(map(theirs.leaders.get, waited_on))
                if theirs.name == topic.name:
                    partitions.update(waited_on)
        if len(stalled) > self._size // 2:  # a dead broker leads more partitions than there are producers
            partitions.update(id for id, leader in topic.leaders.items() if leader in leaders)
        return partitions
