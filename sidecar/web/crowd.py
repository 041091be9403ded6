"""Turning away connections past the limit, without the memory that parsing their requests would take."""

import asyncio
from typing import cast

from sidecar.dialects import light4j
from sidecar.errors import Cause, Refused

_LINGER = 2.0  # seconds for the caller to finish sending; closing sooner would reset it before it reads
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


class TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._answered = False
        self._closing = asyncio.get_running_loop().call_later(_LINGER, transport.close)

    def data_received(self, data: bytes) -> None:
        if not self._answered:
            self._answered = True
            self._transport.write(_RESPONSE)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing.cancel()
