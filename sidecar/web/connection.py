"""One caller's connection: aiohttp's protocol, with what it buffers charged and its ending done properly."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import StreamReader, web

from sidecar import metrics
from sidecar.dialects import light4j
from sidecar.errors import Cause, Refused, SidecarError
from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.web.tls_layer import TlsLayer

SPARE_BYTES = 4 * 1024  # of input; the charge for a connection covers this much
LINGER = 10.0  # seconds for a caller to finish sending

_NO_ROOM = "too much input is waiting to be read (limits.max_memory_bytes)"
_AGAIN = "nothing was written, so try again shortly"
_parse = web.RequestHandler.data_received  # `super()` is slow before Python 3.12


class Outbox:
    """One turn's answers are written together. A system call between requests leaves the next one cold."""

    def __init__(self) -> None:
        self._connections: list[Connection] = []

    def add(self, connection: "Connection") -> None:
        if not self._connections:
            asyncio.get_running_loop().call_soon(self._write)
        self._connections.append(connection)

    def _write(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.write_answer()


class Connection(web.RequestHandler):
    """Leans on private fields of aiohttp's class, so pyproject.toml holds its version."""

    def __init__(
        self,
        server: web.Server,
        capacity: Capacity,
        outbox: Outbox,
        closed: Callable[[], None],
        **options: Any,
    ) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._outbox = outbox
        self._answer = b""  # while it waits in the outbox
        # After either of these, the parser may stop short of its input's end.
        self._pipelining = self._ever_paused = False
        self._closed = closed
        self._buffers = Reservation(capacity)
        self._buffers.assign("", Connection)
        self._unclaimed = self._charged = 0  # bytes that have arrived, and that no request has room for yet
        self._answered = 0
        self._newest_body: StreamReader | None = None
        # What to do after the last answer. Input is dropped meanwhile.
        self._ending: Callable[[], None] | None = None

    def claim(self, size: int) -> None:
        """A request answers for that many bytes, whether they have arrived or are yet to."""
        self._unclaimed -= size
        if self._charged:
            self._charge()

    def data_received(self, data: bytes) -> None:
        if self._ending is not None and data:
            return
        self._unclaimed += len(data)
        if self._unclaimed > SPARE_BYTES:
            try:
                self._charge()
            except Refused:
                self._end(Refused(_NO_ROOM, Cause.BUSY, remedy=_AGAIN), self._turn_away)
                return
        _parse(self, data)
        self._pipelining = len(self._messages) > 1
        if self._messages:
            self._newest_body = self._messages[-1][1]

    def pause_reading(self) -> None:
        self._ever_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this twice for every body, and would run the parser on no input."""
        if self._ever_paused or self._pipelining:
            super().resume_reading(resume_parser)

    def answer(self, response: bytes, keep_alive: bool) -> None:
        """It may wait for the next turn of the loop, unless something follows it at once."""
        self._answer = response
        if keep_alive and not (
            self._messages or self._upgraded or self._ending or self._close or self._force_close
        ):
            self._outbox.add(self)
        else:
            self.write_answer()

    def write_answer(self) -> None:
        answer, self._answer = self._answer, b""
        if answer and self.transport is not None and not self.transport.is_closing():
            self.transport.write(answer)

    def force_close(self) -> None:
        self.write_answer()
        super().force_close()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A caller that has closed only its sending half still gets its answers."""
        self._end(Refused("the body was cut short", Cause.BAD_JSON), self.force_close)
        return True

    def skip_body(self) -> None:
        """The answer to the request in hand is the last, and the rest of its body is not wanted."""
        if self._ending is None:
            self._end(Refused("the body was not read"), self._linger)

    def log_access(self, request: web.BaseRequest, response: web.StreamResponse, time: float | None) -> None:
        """aiohttp calls this after each response."""
        # Pipelined requests are taken to be of one size. After the last, nothing is left.
        self._unclaimed -= self._unclaimed // (self._request_count - self._answered)
        self._answered += 1
        if self._charged:
            self._charge()
        if self._ending is not None and self._answered == self._request_count:
            self._ending()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._unclaimed, self._newest_body = 0, None
        self._ending = None  # a cycle, which would keep the buffers until a collection
        self._charge()
        self._closed()

    def _charge(self) -> None:
        more = max(0, self._unclaimed - SPARE_BYTES) - self._charged
        if more > 0:
            self._buffers.require(more)
        self._buffers.take(0, 0, more)
        self._charged += more

    def _end(self, error: SidecarError, ending: Callable[[], None]) -> None:
        self.write_answer()
        body = self._newest_body
        if body is not None and not body.is_eof():
            # In this order, so that no reader takes the part for the whole.
            body.set_exception(error)
            body.feed_eof()
            if ending == self._turn_away:  # that request's own answer will say why
                ending = self._linger
        self._ending = ending
        if self._answered == self._request_count:
            ending()

    def _turn_away(self) -> None:
        if self.transport is not None:
            self.transport.write(refusal(_NO_ROOM))
        self._linger()

    def _linger(self) -> None:
        if self.transport is not None:
            Lingering(self.transport, self._closed)
            self.transport, self._closed = None, lambda: None
            self.connection_lost(None)


class Lingering(asyncio.Protocol):
    """Takes over a connection that has had its last answer, and drops its input until the caller hangs up.

    Closing at once would reset a caller that is still sending, and it would never see that answer.
    """

    def __init__(self, transport: asyncio.Transport, closed: Callable[[], None] = lambda: None) -> None:
        self._closed = closed
        plain = (
            transport.plain if isinstance(transport, TlsLayer) else transport
        )  # so that its state is freed
        self._timer = asyncio.get_running_loop().call_later(LINGER, plain.abort)
        plain.set_protocol(self)
        plain.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._closed()


def refusal(problem: str) -> bytes:
    """A whole 429 response, for a request that is not even parsed."""
    metrics.requests["other", 429] += 1
    body = light4j.refuse(Refused(problem, Cause.BUSY, remedy=_AGAIN)).body
    return (
        b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
