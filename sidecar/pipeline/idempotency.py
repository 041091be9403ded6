"""What earlier attempts with an Idempotency-Key wrote, so that a retry does not write it again."""

import asyncio
from collections.abc import Awaitable, Callable

from cachetools import TTLCache
from msgspec import Struct

from sidecar import metrics
from sidecar.config import IdempotencySettings
from sidecar.core import Outcome, Receipt, Reply
from sidecar.errors import Cause, Refused, SidecarError
from sidecar.pipeline.request import Request

_Key = tuple[str, str]  # the caller, and the key that it chose
_ENTRY_BYTES = 700
_FAILED_RECORD_BYTES = 150

# Given the receipts of an earlier attempt, if any, sends what is still to be sent.
Attempt = Callable[[list[Receipt] | None], Awaitable[list[Outcome]]]


class _Entry(Struct):
    digest: bytes
    reply: Reply
    receipts: list[Receipt] | None  # kept only while some record can still be resent

    def size(self) -> int:
        records = sum(len(receipt.offsets) for receipt in self.receipts or ())
        return _ENTRY_BYTES + len(self.reply.body) + records * _FAILED_RECORD_BYTES


class Idempotency:
    def __init__(self, settings: IdempotencySettings) -> None:
        self._entries: TTLCache[_Key, _Entry] = TTLCache(
            settings.max_bytes,
            settings.max_age,
            getsizeof=lambda entry: min(entry.size(), settings.max_bytes),
        )
        self._running: dict[_Key, tuple[bytes, asyncio.Event]] = {}

    def held_bytes(self) -> int:
        return int(self._entries.currsize)

    async def run(self, request: Request, attempt: Attempt) -> Reply:
        assert request.key is not None
        key, digest = (request.caller.name, request.key.text), request.key.digest
        while key in self._running:
            running_digest, finished = self._running[key]
            _refuse_if_different(digest, running_digest)
            await finished.wait()
        entry = self._entries.get(key)
        if entry is not None:
            _refuse_if_different(digest, entry.digest)
            metrics.idempotent_replays[()] += 1
            if entry.receipts is None:
                return entry.reply
        finished = asyncio.Event()
        self._running[key] = digest, finished
        try:
            outcomes = await attempt(entry.receipts if entry else None)
        except SidecarError:
            if entry is None:
                raise
            return entry.reply  # the error would say that nothing was written
        finally:
            del self._running[key]
            finished.set()
        reply, receipts = (
            request.reply(outcomes),
            [outcome.receipt for outcome in outcomes if outcome.receipt],
        )
        unwritten = sum(len(receipt.unwritten()) for receipt in receipts)
        if not unwritten:
            self._entries[key] = _Entry(digest, reply, None)
        elif unwritten < sum(len(receipt.offsets) for receipt in receipts):
            self._entries[key] = _Entry(digest, reply, receipts)
        return reply


def _refuse_if_different(digest: bytes, first: bytes) -> None:
    if digest != first:
        raise Refused(
            "this Idempotency-Key was used with another body or URL",
            Cause.IDEMPOTENCY_KEY_REUSED,
            remedy="use a new key for each new request",
        )
