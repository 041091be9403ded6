"""The records of a v3 body, as they arrive."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

from aiohttp import hdrs, web
from msgspec import Struct

from sidecar.config import Limits
from sidecar.core import Caller
from sidecar.dialects.concatenated import Splitter
from sidecar.dialects.confluent_v3 import Item, oversized, read_records
from sidecar.errors import Cause, Refused, SidecarError
from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.web.body import body_pieces

_RETRY_AFTER = 0.01  # seconds between tries for room
_STALEMATE = 2.0


class Arrival(Struct, gc=False):
    items: list[Item]
    text: bytes


class RecordReader:
    """Reads no further than it is asked to, so TCP holds back a sender that is too fast."""

    def __init__(self, request: web.BaseRequest, limits: Limits, capacity: Capacity, caller: Caller) -> None:
        self.ended = False
        self.error: SidecarError | None = None  # why it ended, unless the body did
        self.progress_at = monotonic()
        self._begun = False
        self._request = request
        self._limits = limits
        self._capacity = capacity
        self._pieces: AsyncIterator[bytes] | None = None
        self._next_piece: asyncio.Future[bytes | None] | None = None
        self._splitter = Splitter()
        self._held = Reservation(capacity)  # for a record that spans several pieces
        self._held.assign(caller.name, request.path)

    @property
    def midway(self) -> bool:
        """Whether a record has begun and not ended."""
        return bool(self._splitter.held)

    def rest_if_arrived(self) -> Arrival | None:
        """Ends the reading, if the body's end is here. The last of it needs no split."""
        content = self._request.content
        if (
            not content.is_eof()
            or self._next_piece is not None
            or content.exception()
            or hdrs.CONTENT_ENCODING in self._request.headers
        ):
            return None
        return self._read(b"".join((self._splitter.held, content.read_nowait())), is_last=True)

    async def receive(self, patience: float) -> Arrival | None:
        """What the next piece of the body completes. None if that is nothing, or if none comes in time."""
        if (rest := self.rest_if_arrived()) or self.ended:
            return rest
        self._pieces = self._pieces or body_pieces(self._request)
        try:
            # Cancelling a read would end the body, so one that is not done is kept for the next call.
            self._next_piece = self._next_piece or asyncio.ensure_future(anext(self._pieces, None))
            if not (await asyncio.wait([self._next_piece], timeout=patience))[0]:
                return None
            piece, self._next_piece = self._next_piece.result(), None
            text = bytes(self._splitter.held) if piece is None else await self._completed_by(piece)
        except SidecarError as error:
            self.end(error)
            return None
        return self._read(text, is_last=piece is None)

    def _read(self, text: bytes, *, is_last: bool) -> Arrival | None:
        most = self._limits.max_body_bytes
        items, broken = read_records(text, most, self._held.require) if text else ([], None)
        if broken or is_last:
            self.end(broken)
        return Arrival(items, text) if items else None

    def check_idle(self) -> None:
        waited, limits = monotonic() - self.progress_at, self._limits
        if self.midway and waited > limits.body_timeout:
            problem = f"the record did not arrive within limits.body_timeout ({limits.body_timeout:g} s)"
            raise Refused(problem, Cause.TOO_SLOW)
        if not self.midway and waited > limits.idle_timeout:
            raise Refused(
                f"nothing arrived within limits.idle_timeout ({limits.idle_timeout:g} s)", Cause.TOO_SLOW
            )

    def end(self, error: SidecarError | None) -> None:
        if not self.ended:
            self.ended, self.error = True, error

    async def discard_rest(self) -> None:
        """A caller that reads nothing until it has sent everything must be let finish."""
        self.close()
        if self._next_piece is not None:
            await asyncio.wait([self._next_piece])
        try:
            while await self._request.content.readany():
                pass
        except Exception:  # aiohttp hands on whatever broke the connection or the chunking
            return

    def close(self) -> None:
        self._splitter.held.clear()
        self._release_held()
        if (
            self._next_piece is not None
            and not self._next_piece.cancel()
            and not self._next_piece.cancelled()
        ):
            self._next_piece.exception()

    async def _completed_by(self, piece: bytes) -> bytes:
        before = len(self._splitter.held)
        text = self._splitter.feed(piece)
        self._begun = self._begun or bool(text) or self.midway
        if text or (self._begun and not before):  # blank lines keep a stream open, once it has begun
            self.progress_at = monotonic()
        if text:
            self._release_held()
        elif before:
            if before + len(piece) > self._limits.max_body_bytes:
                raise oversized(self._limits.max_body_bytes)
            await self._grow_patiently(len(piece))
        return text

    def _release_held(self) -> None:
        if self._held.payload:
            self._held.take(-self._held.payload)

    async def _grow_patiently(self, size: int) -> None:
        started = monotonic()
        while True:
            try:
                return self._held.grow(size)
            except Refused as error:
                if not may_wait_for_room(error, self._capacity, started):
                    raise
            await asyncio.sleep(_RETRY_AFTER)


def may_wait_for_room(error: Refused, capacity: Capacity, since: float) -> bool:
    """A stream waits for room where a request would be refused."""
    # With no records to be answered, the room is held by unfinished bodies, which may be waiting too.
    patience = capacity.limits.body_timeout if capacity.records else _STALEMATE
    return error.cause is Cause.BUSY and monotonic() - since <= patience
