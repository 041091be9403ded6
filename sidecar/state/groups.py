"""Group commits: what arrives while one trip to a store is under way shares the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from sidecar.tasks import spawn

Item = TypeVar("Item")
Result = TypeVar("Result")


class Groups(Generic[Item, Result]):
    def __init__(self, handle: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        """`handle` gives a result or an error for each item, or raises for them all."""
        self._handle = handle
        self._items: list[Item] = []
        self._answers: list[asyncio.Future[Result]] = []
        self._loop: asyncio.AbstractEventLoop | None = None  # set while a task is at work

    def add(self, item: Item) -> asyncio.Future[Result]:
        if self._loop is None:
            self._loop = spawn(self._work()).get_loop()
        answer: asyncio.Future[Result] = asyncio.Future(loop=self._loop)
        self._items.append(item)
        self._answers.append(answer)
        return answer

    async def _work(self) -> None:
        try:
            while self._items:
                items, answers, self._items, self._answers = self._items, self._answers, [], []
                try:
                    results = await self._handle(items)
                except Exception as error:
                    results = [error] * len(items)
                for answer, result in zip(answers, results, strict=True):
                    if answer.done():  # its waiter was cancelled
                        continue
                    if isinstance(result, Exception):
                        answer.set_exception(result)
                    else:
                        answer.set_result(result)
        finally:
            self._loop = None
