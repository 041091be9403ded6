"""Keeping records out of librdkafka while their partition cannot take them.

There they would tie up a producer and end with an unknown outcome. Here they are certainly not written.
"""

import asyncio
import random
from collections.abc import Callable, Set
from time import monotonic

from msgspec.structs import replace

from sidecar.backends.kafka.librdkafka import key_hasher
from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.pending import PendingSend
from sidecar.backends.kafka.topic import Topic
from sidecar.core import Messages

_POLL_SECONDS = 0.1


class Router:
    def __init__(self, partitioner: str, metadata: TopicMetadata) -> None:
        """`partitioner` is librdkafka's setting."""
        self._partitioner = partitioner
        self._metadata = metadata

    def partitions(self, messages: Messages, topic: Topic) -> list[int | None]:
        """Where librdkafka would put each record. None for one that may go anywhere."""
        asked = messages.partitions or [None] * len(messages.keys)
        if self._partitioner == "random":
            return asked
        hashed, count = key_hasher(self._partitioner.removesuffix("_random")), topic.partitions
        return [
            hashed(key, count) if partition is None and not self._goes_anywhere(key) else partition
            for partition, key in zip(asked, messages.keys, strict=True)
        ]

    def touches(self, messages: Messages, topic: Topic, partitions: Set[int]) -> bool:
        return bool(partitions) and not partitions.isdisjoint(self.partitions(messages, topic))

    def waited_on(self, send: PendingSend, topic: Topic) -> set[int | None]:
        """The partitions that had not answered a stalled send when this was first asked."""
        if send.stalled_partitions is None:
            send.stalled_partitions = set(self.partitions(send.messages.only(send.unreported()), topic))
        return send.stalled_partitions

    def undeliverable(self, messages: Messages, topic: Topic) -> dict[int, int]:
        """The records whose partition has stayed down, each with that partition."""
        if not (down := topic.down()):
            return {}
        self._metadata.recheck_partitions(topic)
        anywhere = min(down) if len(down) == topic.partitions else -1
        placed = (anywhere if each is None else each for each in self.partitions(messages, topic))
        return {index: partition for index, partition in enumerate(placed) if partition in down}

    async def place(
        self,
        messages: Messages,
        topic: Topic,
        deadline: float,
        stalled: Callable[[Topic], set[int]] = lambda _: set(),
    ) -> Messages:
        """Waits out an election, and gives records that may go anywhere a partition that works."""
        wanted: set[int | None] | None = None
        while avoided := topic.outages.keys() | stalled(topic):
            self._metadata.recheck_partitions(topic)
            wanted = wanted or set(self.partitions(messages, topic))
            nowhere_else = None in wanted and avoided >= topic.leaders.keys()
            blocked = sorted(avoided if nowhere_else else avoided & wanted)
            if not blocked:
                break
            down = topic.down()
            if down & wanted or (nowhere_else and down >= avoided):
                raise topic.unavailable(min(down & wanted or down))
            if monotonic() + _POLL_SECONDS >= deadline:
                raise topic.unavailable(blocked[0], self._metadata.throttling())
            await asyncio.sleep(_POLL_SECONDS)
        spare = random.choice([id for id in topic.leaders if id not in avoided])
        asked = messages.partitions or [None] * len(messages.keys)
        placed = [
            spare if partition is None and self._goes_anywhere(key) else partition
            for partition, key in zip(asked, messages.keys, strict=True)
        ]
        return replace(messages, partitions=placed)

    def _goes_anywhere(self, key: bytes | None) -> bool:
        if self._partitioner == "consistent_random":
            return not key
        return self._partitioner == "random" or (key is None and self._partitioner.endswith("_random"))
