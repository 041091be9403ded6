"""Sharing the event loop between topics, by the time that their records take to encode."""

import asyncio
from collections import defaultdict

SLICE_SECONDS = 0.005
_TURNS_GIVEN = 8  # enough for a new connection to be accepted, read and answered
_MAX_TOPICS = 1000


class TimeSlices:
    def __init__(self) -> None:
        self.spent: defaultdict[str, float] = defaultdict(float)  # seconds, since the topic last gave way
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def give_way(self, topic: str) -> None:
        """A topic's requests go on one at a time, so that many of them cost others no more than one."""
        async with self._queues[topic]:
            if self.spent[topic] > SLICE_SECONDS:
                for _ in range(_TURNS_GIVEN):
                    await asyncio.sleep(0)
                self.spent[topic] = 0
        if len(self.spent) > _MAX_TOPICS:
            self.spent.clear()
            self._queues.clear()
