"""Reading a request's body within the limits on size and time."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import cast

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http_exceptions import HttpProcessingError

from sidecar.config import Limits
from sidecar.core import Caller
from sidecar.errors import Cause, Refused, quote
from sidecar.pipeline.capacity import Reservation
from sidecar.web.connection import Connection

_PIECE_BYTES = 256 * 1024
_RESERVED_FOR = 1.0  # seconds; after that a slow sender holds room only for what it has sent
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


def arrived_body(request: web.BaseRequest, limits: Limits) -> bytes | None:
    """The body, if it came whole with its headers. The connection has been charged for it."""
    if not request.content.is_eof() or hdrs.CONTENT_ENCODING in request.headers:
        return None
    body = request.content.read_nowait()
    _check_size(len(body), limits)
    return body


async def read_body(
    request: web.BaseRequest, limits: Limits, reservation: Reservation, caller: Caller
) -> bytes:
    # Reserving the whole at once keeps large requests from each holding a part and all being refused.
    expected = request.content_length or 0
    _check_size(expected, limits)
    reservation.assign(caller.name, request.path)  # which stands for the topics until the body names them
    reservation.grow(expected)
    cast(Connection, request.protocol).claim(expected)
    pieces, size = [], 0
    slow = asyncio.get_running_loop().call_later(
        _RESERVED_FOR, lambda: reservation.take(size - reservation.payload)
    )
    try:
        async with asyncio.timeout(limits.body_timeout):
            async for piece in body_pieces(request):
                size += len(piece)
                _check_size(size, limits)
                reservation.cover(size)
                pieces.append(piece)
    except TimeoutError:
        raise Refused(
            f"the body did not arrive within limits.body_timeout ({limits.body_timeout:g} s)", Cause.TOO_SLOW
        ) from None
    finally:
        slow.cancel()
    return b"".join(pieces)


async def body_pieces(request: web.BaseRequest) -> AsyncIterator[bytes]:
    """The body as it arrives, inflated a bounded piece at a time."""
    encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
    inflater = None if encoding in ("identity", "") else _Inflater(encoding)
    if (
        request.headers.get("Expect", "").lower() == "100-continue"
        and request.version == HttpVersion11
        and request.transport
    ):
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        while chunk := await request.content.read(_PIECE_BYTES):
            cast(Connection, request.protocol).claim(len(chunk))
            if inflater is None:
                yield chunk
                continue
            for piece in inflater.feed(chunk):
                yield piece
                await asyncio.sleep(0)
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise Refused("the body was cut short", Cause.BAD_JSON) from None
    if inflater is not None and not inflater.finished:
        raise Refused(f"the {encoding} body is cut short", Cause.BAD_JSON)


class _Inflater:
    def __init__(self, encoding: str) -> None:
        if encoding not in _WINDOW_BITS:
            raise Refused(
                f"Content-Encoding {quote(encoding)} is not supported",
                Cause.WRONG_MEDIA_TYPE,
                remedy="use gzip or none",
            )
        self._encoding = encoding
        self._stream = zlib.decompressobj(_WINDOW_BITS[encoding])

    @property
    def finished(self) -> bool:
        return self._stream.eof

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        piece = b""
        while chunk or (len(piece) == _PIECE_BYTES and not self._stream.eof):
            if self._stream.eof:  # gzip members may follow one another
                self._stream = zlib.decompressobj(_WINDOW_BITS[self._encoding])
            try:
                piece = self._stream.decompress(chunk, _PIECE_BYTES)
            except zlib.error:
                raise Refused(f"the body is not valid {self._encoding}", Cause.BAD_JSON) from None
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise Refused(
            f"the body is over limits.max_body_bytes ({limits.max_body_bytes})",
            Cause.TOO_LARGE,
            remedy="send fewer records in each request",
        )
