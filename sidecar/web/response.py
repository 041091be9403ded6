"""A whole reply, written in one call. aiohttp's general Response costs a seventh of a small request."""

from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import time

from aiohttp import HttpVersion11, web

from sidecar.core import Reply


class WholeResponse(web.StreamResponse):
    """Offers only what aiohttp's server asks of a handler's answer. Header values must be printable."""

    keep_alive = False  # the server reads it once the response is written

    def __init__(self, reply: Reply, headers: dict[str, str]) -> None:
        self._reply = reply
        self._extra_headers = headers

    async def prepare(self, request: web.BaseRequest) -> None:
        reply, headers, protocol = self._reply, self._extra_headers, request.protocol
        self.keep_alive = request.keep_alive
        head = _head(reply.status, reply.content_type if reply.body else None, int(time()))
        if reply.status != 204:
            head += b"Content-Length: %d\r\n" % len(reply.body)
        if "Connection" in headers:
            self.keep_alive = True  # the connection closes itself, once the caller has stopped sending
        elif not self.keep_alive:
            head += b"Connection: close\r\n"
        elif request.version != HttpVersion11:
            head += b"Connection: keep-alive\r\n"
        for name in headers:
            head += f"{name}: {headers[name]}\r\n".encode()
        if protocol.transport is None or protocol.transport.is_closing():
            raise ConnectionResetError
        protocol.transport.write(b"".join((head, b"\r\n", b"" if request.method == "HEAD" else reply.body)))
        if protocol.writing_paused:
            await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        """All was written by `prepare`."""


@lru_cache(64)
def _head(status: int, content_type: str | None, second: int) -> bytes:
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nDate: {formatdate(second, usegmt=True)}\r\n"
    return (f"{head}Content-Type: {content_type}\r\n" if content_type else head).encode()
