"""Work that outlives the request that started it."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


class SingleFlight(Generic[T]):
    """Callers that ask for the same thing at the same time share one attempt."""

    def __init__(self) -> None:
        self._attempts: dict[Hashable, asyncio.Task[T]] = {}

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        def finished(attempt: asyncio.Task[T]) -> None:
            del self._attempts[key]
            if not attempt.cancelled():
                attempt.exception()  # nobody may be left waiting to hear of it

        if key not in self._attempts:
            self._attempts[key] = asyncio.create_task(work())
            self._attempts[key].add_done_callback(finished)
        return self._attempts[key]

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        # The attempt is shared, so it must survive a waiter that is cancelled.
        return await asyncio.shield(self.start(key, work))
