"""The queue for compiling schema texts that requests bring, of which there can be any number."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from msgspec import Struct

from sidecar.errors import Cause, Refused

TIME_SHARE = 0.2  # compiling competes with the event loop for the interpreter
BURST_SECONDS = 2.0  # of compiling, before that share applies
MAX_WAIT_SECONDS = 10.0
MAX_WAITING_BYTES = 512 * 1024  # of one topic's texts
_BYTES_PER_TURN = 1024


class _TopicQueue(Struct):
    lock: asyncio.Lock
    waiting_bytes: int = 0


class Turns:
    """One compile at a time, with the topics taking turns."""

    def __init__(self) -> None:
        self._topics: dict[str, _TopicQueue] = {}
        self._lock = asyncio.Lock()
        self._next_at = 0.0

    @asynccontextmanager
    async def take(self, topic: str, text_bytes: int) -> AsyncIterator[None]:
        size = text_bytes + _BYTES_PER_TURN
        queue = self._topics.setdefault(topic, _TopicQueue(asyncio.Lock()))
        if queue.waiting_bytes and queue.waiting_bytes + size > MAX_WAITING_BYTES:
            raise _busy()
        queue.waiting_bytes += size
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS) as waiting, queue.lock, self._lock:
                await asyncio.sleep(self._next_at - monotonic())
                waiting.reschedule(None)
                started = monotonic()
                try:
                    yield
                finally:
                    earliest = started - BURST_SECONDS / TIME_SHARE
                    self._next_at = max(self._next_at, earliest) + (monotonic() - started) / TIME_SHARE
        except TimeoutError:
            raise _busy() from None
        finally:
            queue.waiting_bytes -= size
            if not queue.waiting_bytes:
                del self._topics[topic]


def _busy() -> Refused:
    return Refused(
        "too many new schema texts are waiting to be compiled",
        Cause.BUSY,
        remedy="try again, or register the schemas and name them by id",
    )
