"""aiohttp's request, made only as far as it is used. In full it costs a sixteenth of a small request."""

import asyncio
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import RawRequestMessage


class HttpRequest(web.BaseRequest):
    # What every request is asked for, in place of the base class's cached properties.
    __slots__ = (
        "_parts",
        "_payload",
        "_task",
        "content",
        "headers",
        "keep_alive",
        "method",
        "protocol",
        "raw_path",
        "version",
    )

    def __init__(
        self,
        message: RawRequestMessage,
        payload: StreamReader,
        protocol: web.RequestHandler,
        writer: AbstractStreamWriter,
        task: "asyncio.Task[None]",
    ) -> None:
        self.method = message.method
        self.raw_path = message.path
        self.version = message.version
        self.headers = message.headers
        self.keep_alive = not message.should_close
        self.content = self._payload = payload
        self.protocol = protocol  # type: ignore[misc]
        self._task = task
        self._parts: tuple[RawRequestMessage, AbstractStreamWriter] | None = message, writer

    def __getattr__(self, name: str) -> Any:
        """Reached only for what is not set, so this is when the base class is first needed."""
        if self._parts is None:
            raise AttributeError(name)
        (message, writer), self._parts = self._parts, None
        super().__init__(message, self.content, self.protocol, writer, self._task, asyncio.get_running_loop())
        return getattr(self, name)
