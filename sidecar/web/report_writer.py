"""The reports of a stream, on their way to a caller who may be slow to read them.

Many HTTP clients read nothing until they have sent the whole body, so pausing such a stream would be a
deadlock. Reports that must wait are kept compressed, at a few bytes each, and it pauses only at a limit.
"""

import asyncio
import zlib
from collections import deque

from aiohttp import web

MAX_BACKLOG_BYTES = 16 * 1024 * 1024  # for all streams together
_ENTRY_BYTES = 64  # what holding any bytes object costs


class Backlog:
    """The size of what all streams have waiting."""

    size = 0


class ReportWriter:
    def __init__(
        self, request: web.BaseRequest, response: web.StreamResponse, backlog: Backlog, patience: float
    ) -> None:
        self.gone = False  # the caller has left, or has read nothing for too long
        self._request = request
        self._response = response
        self._backlog = backlog
        self._patience = patience
        self._waiting: deque[bytes] = deque()
        self._writing: asyncio.Task[None] | None = None
        self._progress = asyncio.Event()

    def put(self, reports: bytes) -> None:
        if self.gone:
            return
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write(reports))
        else:
            self._waiting.append(zlib.compress(reports, 1))
            self._backlog.size += len(self._waiting[-1]) + _ENTRY_BYTES

    async def room(self) -> None:
        while self._waiting and self._backlog.size > MAX_BACKLOG_BYTES:
            self._progress.clear()
            await self._progress.wait()

    async def finish(self) -> None:
        if self._writing is not None:
            await self._writing
        await self._write(None)

    async def _write(self, reports: bytes | None) -> None:
        """None ends the response."""
        try:
            while not self.gone:
                async with asyncio.timeout(self._patience):
                    await (self._response.write(reports) if reports else self._response.write_eof())
                if not self._waiting:
                    return
                reports = zlib.decompress(self._take())
        except (ConnectionError, TimeoutError):
            self.gone = True
            if self._request.transport is not None:
                self._request.transport.abort()
        finally:
            while self._waiting:
                self._take()

    def _take(self) -> bytes:
        self._backlog.size -= len(self._waiting[0]) + _ENTRY_BYTES
        self._progress.set()
        return self._waiting.popleft()
