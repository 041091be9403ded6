"""One thread that takes work in turn. A trip through `run_in_executor` costs about twice as much."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[object, ...]]


class Worker:
    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._stopped = False

    def run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Work is done even if its future is cancelled."""
        if self._stopped:
            raise RuntimeError("the worker has been stopped")
        if self._thread.ident is None:
            self._thread.start()
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((answer, work, arguments))
        return answer

    def stop(self) -> None:
        """After the work that it has."""
        self._stopped = True
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            _do(*job)
            del job  # or it would be held until the next


def _do(answer: asyncio.Future[Any], work: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    try:
        tell, result = answer.set_result, work(*arguments)
    except Exception as error:
        tell, result = answer.set_exception, error
    with suppress(RuntimeError):  # the loop has closed
        answer.get_loop().call_soon_threadsafe(lambda: answer.cancelled() or tell(result))
