"""Sharing the event loop between topics, by the time that their records take to encode."""

import asyncio
from collections import defaultdict

SLICE_SECONDS = 0.01
LONG_SECONDS = 0.05  # what one large or awkward record may take
_TURNS_GIVEN = 8  # enough for a new connection to be accepted, read and answered
_MAX_TOPICS = 1000


class TimeSlices:
    def __init__(self) -> None:
        self.spent: defaultdict[str, float] = defaultdict(float)  # seconds, since the topic last gave way
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._long_steps = asyncio.Lock()
        self._in_turn = False

    def spend(self, topic: str, seconds: float) -> None:
        self.spent[topic] += seconds
        if not self._in_turn:
            self._in_turn = True
            asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        """Others have had the loop, so a topic that kept within its slice owes them nothing."""
        self._in_turn = False
        for topic in [topic for topic, seconds in self.spent.items() if seconds <= SLICE_SECONDS]:
            del self.spent[topic]

    async def give_way(self, topic: str) -> None:
        """A topic's requests go on one at a time, so that many of them cost others no more than one."""
        async with self._queues[topic]:
            if self.spent[topic] > LONG_SECONDS:
                await self.before_long_step()
            elif self.spent[topic] > SLICE_SECONDS:
                await _let_others_run()
            else:
                return
            self.spent[topic] = 0
        if len(self.spent) + len(self._queues) > _MAX_TOPICS:
            self.spent.clear()
            self._queues.clear()

    async def before_long_step(self) -> None:
        """Long steps of all topics go one at a time, so that a probe waits for no more than one."""
        async with self._long_steps:
            await _let_others_run()


async def _let_others_run() -> None:
    for _ in range(_TURNS_GIVEN):
        await asyncio.sleep(0)
