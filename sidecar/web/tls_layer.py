"""TLS between a socket's transport and its protocol.

The loop's own layer keeps up to 600 KB for each connection, and cannot answer a caller that has half-closed.
"""

import asyncio
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

from sidecar.tasks import spawn

_RECORD_BYTES = 16 * 1024  # OpenSSL's buffers never shrink, so they are given a record's worth at a time


class TlsLayer(asyncio.Transport, asyncio.Protocol):
    """The protocol of the socket, and the transport of `inner`."""

    def __init__(
        self, context: ssl.SSLContext, inner: asyncio.Protocol, handshakes: asyncio.Semaphore
    ) -> None:
        """`handshakes` bounds how many are begun in a turn of the loop."""
        self._inner = inner
        self._handshakes = handshakes
        self._greeted = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._info = {"sslcontext": context, "ssl_object": self._session}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.plain = cast(asyncio.Transport, transport)
        self._inner.connection_made(self)

    def data_received(self, data: bytes) -> None:
        if not self._greeted:
            self._greeted = True
            if len(data) <= _RECORD_BYTES:  # as any hello is; more must not wait in memory
                self.plain.pause_reading()
                spawn(self._answer_hello(data))
                return
        plain: list[bytes] = []
        try:
            ended = self._decrypt(memoryview(data), plain)
        except ssl.SSLError:  # a failed handshake, or a broken record
            self.plain.write(self._outgoing.read())  # the alert that says why
            self.plain.close()
            return
        if self._outgoing.pending:
            self.plain.write(self._outgoing.read())
        if plain:
            self._inner.data_received(b"".join(plain))
        if ended and not self.eof_received():
            self.close()

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        inner, self._inner = self._inner, asyncio.Protocol()  # a cycle would keep OpenSSL's buffers
        inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self.plain.is_closing():
            return
        records = []
        for start in range(0, len(data), _RECORD_BYTES):
            self._session.write(data[start : start + _RECORD_BYTES])
            records.append(self._outgoing.read())
        self.plain.write(b"".join(records))

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        self.write(b"".join(list_of_data))

    def close(self) -> None:
        if not self.plain.is_closing():
            with suppress(ssl.SSLError):  # it would wait for the caller's close_notify, which we do not need
                self._session.unwrap()
            self.plain.write(self._outgoing.read())
            self.plain.close()

    def abort(self) -> None:
        self.plain.abort()

    def is_closing(self) -> bool:
        return self.plain.is_closing()

    def pause_reading(self) -> None:
        self.plain.pause_reading()

    def resume_reading(self) -> None:
        self.plain.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._info.get(name) or self.plain.get_extra_info(name, default)

    async def _answer_hello(self, hello: bytes) -> None:
        async with self._handshakes:
            await asyncio.sleep(0)
            if not self.plain.is_closing():
                self.plain.resume_reading()
                self.data_received(hello)

    def _decrypt(self, data: memoryview, plain: list[bytes]) -> bool:
        """Returns whether the caller has said that it will send no more. The first reads do the handshake."""
        for start in range(0, len(data), _RECORD_BYTES):
            self._incoming.write(data[start : start + _RECORD_BYTES])
            try:
                while self._incoming.pending:
                    if not (record := self._session.read(_RECORD_BYTES)):
                        return True
                    plain.append(record)
            except ssl.SSLWantReadError:
                pass
        return False
