"""Work that outlives the request that started it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from sidecar import metrics
from sidecar.errors import SidecarError

log = logging.getLogger(__name__)

T = TypeVar("T")

_running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Reports a failure, unless it is a SidecarError, which is for whoever awaits the task."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()) and not isinstance(error, SidecarError):
        report_failure(error)


def repeat(seconds: float, step: Callable[[], Awaitable[object] | None]) -> asyncio.Task[None]:
    """Takes the step after each pause, until cancelled. A step that raises is reported, and taken again."""

    async def run() -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                if (pending := step()) is not None:
                    await pending
            except Exception as error:
                report_failure(error)

    return spawn(run())


def report_failure(error: BaseException) -> None:
    metrics.background_failures[()] += 1
    log.error("a background task failed", exc_info=error)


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
