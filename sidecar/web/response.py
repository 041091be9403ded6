"""A whole reply, written in one call. aiohttp's general Response costs a seventh of a small request."""

from collections.abc import MutableMapping
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import time

from aiohttp import HttpVersion11, web
from multidict import istr

from sidecar.core import TRACEABILITY_HEADER, Reply
from sidecar.web.connection import Connection


class _Answered(web.StreamResponse):
    """What aiohttp's server asks of a handler's response, for one that the connection already has."""

    keep_alive = False

    def __init__(self, *, keep_alive: bool) -> None:
        self.keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        if request.protocol.writing_paused:
            await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        """There is no more."""


_TRACEABILITY_ID = istr(TRACEABILITY_HEADER)
_LAST, _NOT_LAST = _Answered(keep_alive=False), _Answered(keep_alive=True)


def echo_traceability_id(request: web.BaseRequest, headers: MutableMapping[str, str]) -> None:
    if (id := request.headers.get(_TRACEABILITY_ID)) and id.isprintable():
        headers[TRACEABILITY_HEADER] = id


def respond(request: web.BaseRequest, reply: Reply, headers: dict[str, str]) -> web.StreamResponse:
    """Header values must be printable."""
    connection: Connection = request.protocol  # type: ignore[assignment]
    keep_alive, body = request.keep_alive, reply.body
    head = _head(reply.status, reply.content_type, len(body), int(time()))
    if "Connection" in headers:
        keep_alive = True  # the connection closes itself, once the caller has stopped sending
    elif not keep_alive:
        head += b"Connection: close\r\n"
    elif request.version != HttpVersion11:
        head += b"Connection: keep-alive\r\n"
    for name in headers:
        head += f"{name}: {headers[name]}\r\n".encode()
    connection.answer(b"\r\n".join((head, b"" if request.method == "HEAD" else body)), keep_alive)
    return _NOT_LAST if keep_alive else _LAST


@lru_cache(256)
def _head(status: int, content_type: str, size: int, second: int) -> bytes:
    head = _opening(status, second) + (f"Content-Type: {content_type}\r\n" if size else "")
    return (head if status == 204 else f"{head}Content-Length: {size}\r\n").encode()


@lru_cache(16)
def _opening(status: int, second: int) -> str:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nDate: {formatdate(second, usegmt=True)}\r\n"
