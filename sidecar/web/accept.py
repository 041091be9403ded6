"""Accepting connections, and turning away those that there is no room for."""

import asyncio
import errno
import logging
import resource
import socket
import ssl
from collections.abc import Callable
from typing import cast

from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.tasks import spawn
from sidecar.web.connection import LINGER, Lingering, refusal
from sidecar.web.sockets import BACKLOG
from sidecar.web.tls_layer import TlsLayer

log = logging.getLogger(__name__)

# With a small request in hand.
CONNECTION_BYTES = 20 * 1024
TLS_CONNECTION_BYTES = 80 * 1024

_ACCEPTS_PER_TURN = 256
_SPARE_FILES = 128  # descriptors kept for the broker, the registry and files
_PAUSE = 0.2  # seconds without accepting, when descriptors run out
_HANDSHAKES_PER_TURN = 16  # each takes a millisecond or more
_TURNED_AWAY_AT_ONCE = 64  # over TLS, where each takes a handshake's memory
_ALWAYS_SERVED = 64  # connections, however little memory is free, so that probes get through


class Acceptor:
    """uvloop's own server accepts one connection in each turn of the loop, which starves them under load."""

    def __init__(
        self,
        protocol: Callable[[Callable[[], None]], asyncio.Protocol],
        capacity: Capacity,
        listening: socket.socket,
        tls: ssl.SSLContext | None,
    ) -> None:
        """`protocol` is given what to call when its connection closes."""
        self._protocol = protocol
        self._capacity = capacity
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._open = 0
        self._reservation = Reservation(capacity)
        self._reservation.assign("", self)
        self._cost = TLS_CONNECTION_BYTES if tls else CONNECTION_BYTES
        self._most, self._limit = min(
            (capacity.limits.max_connections, "limits.max_connections"),
            (capacity.budget // 2 // self._cost, "half of limits.max_memory_bytes"),
        )
        self._turning_away = asyncio.Semaphore(_TURNED_AWAY_AT_ONCE if tls else BACKLOG)
        self._handshakes = asyncio.Semaphore(_HANDSHAKES_PER_TURN)
        self._warned = False
        self._socket = listening
        self._socket.setblocking(False)
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept_waiting)

    def _accept_waiting(self) -> None:
        # A new descriptor is the lowest that is free, so its number tells how many are in use.
        max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                connection = self._socket.accept()[0]
            except OSError as error:  # usually none is waiting, or one gave up
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    self._warn_of_files()
                    self._loop.remove_reader(self._socket)  # it stays readable, and would spin the loop
                    self._loop.call_later(_PAUSE, self._listen)
                return
            if connection.fileno() >= max_files - _SPARE_FILES:
                self._warn_of_files()
                if connection.fileno() < max_files - _SPARE_FILES // 2:
                    spawn(self._turn_away(connection, "the process's limit on open files"))
                else:
                    connection.close()
            elif self._open >= self._most:
                spawn(self._turn_away(connection, self._limit))
            elif self._open >= _ALWAYS_SERVED and self._capacity.free() < self._capacity.budget // 32:
                spawn(self._turn_away(connection, "limits.max_memory_bytes"))
            else:
                self._count(1)
                spawn(self._serve(connection))

    def _count(self, connections: int = -1) -> None:
        self._open += connections
        self._reservation.take(0, 0, connections * self._cost)

    async def _serve(self, connection: socket.socket) -> None:
        if not await self._connect(connection, self._protocol(self._count)):
            self._count(-1)

    async def _turn_away(self, connection: socket.socket, limit: str) -> None:
        async with self._turning_away:
            protocol = _TurnedAway(f"too many connections are open ({limit})")
            if await self._connect(connection, protocol):
                await protocol.done.wait()

    async def _connect(self, connection: socket.socket, protocol: asyncio.Protocol) -> bool:
        outer = TlsLayer(self._tls, protocol, self._handshakes) if self._tls else protocol
        try:
            if connection.family != socket.AF_UNIX:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(lambda: outer, connection)
        except OSError:  # it hung up
            connection.close()
            return False
        return True

    def _warn_of_files(self) -> None:
        if not self._warned:
            self._warned = True
            self._loop.call_later(60, setattr, self, "_warned", False)
            log.warning("turning connections away, as few file descriptors are left; raise `ulimit -n`")


class _TurnedAway(asyncio.Protocol):
    """Answers without the memory that parsing a request would take."""

    def __init__(self, problem: str) -> None:
        self.done = asyncio.Event()
        self._problem = problem

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(LINGER, self._transport.abort)

    def data_received(self, data: bytes) -> None:
        self._transport.write(refusal(self._problem))
        Lingering(self._transport)
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.done.set()
        del self._transport
