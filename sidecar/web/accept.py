"""Accepting connections, and turning away those past the limit."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from sidecar import metrics
from sidecar.dialects import light4j
from sidecar.errors import Cause, ConfigError, Refused
from sidecar.tasks import spawn

_BACKLOG = 4096
_ACCEPTS_PER_TURN = 256
_LINGER = 10.0  # seconds for a caller that is turned away to send; closing sooner would reset it unanswered
_BODY = light4j.refuse(
    Refused(
        "too many connections are open (limits.max_connections); nothing was written, so try again shortly",
        Cause.BUSY,
    )
).body
_RESPONSE = (
    b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)


class Acceptor:
    """uvloop's own server accepts one connection in each turn of the loop, which starves them under load."""

    def __init__(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int, tls: ssl.SSLContext | None
    ) -> None:
        self._protocol = protocol
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
            self._socket = socket.create_server(
                address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
            )
        except (OSError, ValueError) as error:
            in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
            reason = "the port is in use; stop the other program, or choose another port" if in_use else error
            raise ConfigError(f"cannot listen on {host}:{port}: {reason}") from None
        self.port: int = self._socket.getsockname()[1]
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._accept_waiting)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _accept_waiting(self) -> None:
        with suppress(OSError):  # none is waiting, or one gave up; the rest wake us again
            for _ in range(_ACCEPTS_PER_TURN):
                spawn(self._serve(self._socket.accept()[0]))

    async def _serve(self, connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls)
        except OSError:  # it hung up, or failed the TLS handshake
            connection.close()


class TurnedAway(asyncio.Protocol):
    """Answers without the memory that parsing a request would take."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._answered = False
        self._closing = asyncio.get_running_loop().call_later(_LINGER, transport.close)

    def data_received(self, data: bytes) -> None:
        if not self._answered:
            self._answered = True
            metrics.requests["other", 429] += 1
            self._transport.write(_RESPONSE)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing.cancel()
