"""What earlier attempts with an Idempotency-Key wrote, so that a retry does not write it again.

A key's entry says `sending` before the broker is given a record, and what became of the records before the
caller is told. An entry that is left as `sending` is that of a process that died, and is never sent again.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import blake2s
from time import monotonic, time, time_ns

from msgspec.structs import replace

from sidecar import metrics
from sidecar.core import Failure, Outcome, Receipt, Reply
from sidecar.errors import Cause, Refused, SidecarError, Unavailable
from sidecar.pipeline.request import Claim, Request
from sidecar.pipeline.unresolved import eventuals, resolve
from sidecar.state.keys import NO_ENTRY, Entry, KeyStore, StoredReceipt, unpack_entry
from sidecar.tasks import spawn

_POLL_SECONDS = 0.05  # between looks at another replica's attempt
_UNDER_WAY = Failure(
    Cause.OUTCOME_UNKNOWN, "another replica is sending this record; try again with the same key"
)
_ORPHANED = Failure(
    Cause.OUTCOME_UNKNOWN,
    "the sidecar that sent this record was stopped or gave up before the broker confirmed it; "
    "it may or may not be written, and this Idempotency-Key never sends it again",
)

# Given the receipts of an earlier attempt, if any, sends what is still to be sent. A reply is stored already.
Attempt = Callable[[Request, list[Receipt] | None], Awaitable[list[Outcome] | Reply]]


class _Contested(Exception):
    """Another replica claimed the key after we had looked at it."""


class Idempotency:
    def __init__(self, store: KeyStore, delivery_timeout: float, max_age: float) -> None:
        self.store = store
        self._timeout = delivery_timeout
        self._max_age = max_age
        self._claims: dict[bytes, Claim] = {}
        self._resolving: set[asyncio.Task[None]] = set()

    async def run(self, request: Request, attempt: Attempt) -> Reply:
        assert request.key is not None
        name, digest = request.caller.name, request.key.digest[:16]
        text = f"{len(name)}:{name}{request.key.text}"
        key = blake2s(text.encode("utf-8", "surrogatepass")).digest()[:16]
        if key in self._claims and (interim := await self._wait_for_own(key, digest)):
            return interim
        claim = self._claims[key] = Claim(key, Entry(digest, time_ns() // 1_000_000))
        try:
            found = NO_ENTRY if self.store.surely_lacks(key) else await self.store.find(key)
            if found and (reply := await self._replay(request, claim, found)):
                return reply
            entry, request.claims = claim.entry, (claim,)
            earlier = [stored.receipt() for stored in entry.receipts] if entry.receipts else None
            try:
                outcomes = await attempt(request, earlier)
            except _Contested:
                if reply := await self._replay(request, claim, await self.store.find(key), resend=False):
                    return reply
                raise Unavailable("another replica's attempt with this Idempotency-Key failed") from None
            except SidecarError:
                if claim.marked or not found:  # the next attempt needs the time, for its correlation ids
                    await self.store.settle([claim.change(entry)])
                if entry.status:
                    return entry.reply()  # the error would say that nothing was written
                raise
            if isinstance(outcomes, Reply):
                return outcomes
            if claim.stored:
                return claim.stored
            reply = request.reply(outcomes)
            entry = _entry_after(claim, outcomes, reply)
            if entry.receipts and eventuals(outcomes):
                entry.busy_until = time() + self._max_age
                claim.interim = reply
                request.reservation.share()
                self._resolving.add(task := spawn(self._resolve(request, claim, outcomes)))
                task.add_done_callback(self._resolving.discard)
            await self.store.settle([claim.change(entry)])
            return reply
        finally:
            if claim.interim is None:
                del self._claims[key]
            claim.wake()

    async def mark_sending(self, claims: Sequence[Claim]) -> None:
        """Must return before the broker is given any of their records."""
        changes = []
        for claim in claims:
            entry = replace(claim.entry, sending=True)
            if self.store.shared:
                entry.busy_until, entry.attempt = time() + 2 * self._timeout, os.urandom(8)
            claim.marked = True
            changes.append(claim.change(entry))
        if not await self.store.claim(changes):
            raise _Contested

    def store_replies(self, claims: list[Claim], replies: list[Reply]) -> Awaitable[object]:
        """For attempts that wrote all their records."""
        return self.store.settle(list(map(Claim.answer_with, claims, replies)))

    async def close(self) -> None:
        """After the broker, whose closing ends all tries."""
        if self._resolving:
            await asyncio.wait(self._resolving, timeout=5)

    async def _wait_for_own(self, key: bytes, digest: bytes) -> Reply | None:
        """Until no attempt of this process has the key. Gives its 504 if that is not resolved in time."""
        deadline = monotonic() + self._timeout
        while other := self._claims.get(key):
            _refuse_if_different(digest, other.entry.digest)
            if other.interim and monotonic() >= deadline:
                metrics.idempotent_replays[()] += 1
                return other.interim
            other.changed = other.changed or asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - monotonic() if other.interim else None):
                    await other.changed.wait()
        return None

    async def _replay(
        self, request: Request, claim: Claim, found: bytes, *, resend: bool = True
    ) -> Reply | None:
        """The answer that the stored entry gives. With none, the claim is made ready for an attempt."""
        digest, deadline = claim.entry.digest, monotonic() + self._timeout
        while found != NO_ENTRY:
            entry = unpack_entry(found)
            if not entry.status and not entry.sending:  # nothing is written, so the body may be mended
                claim.entry.first_seen_ms = entry.first_seen_ms
                break
            _refuse_if_different(digest, entry.digest)
            busy = self.store.shared and time() < entry.busy_until
            if busy and monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                found = await self.store.find(claim.key)
                continue
            metrics.idempotent_replays[()] += 1
            receipts = [stored.receipt() for stored in entry.receipts or ()]
            unwritten = any(receipt.unwritten() for receipt in receipts)
            if entry.sending and busy:
                return request.reply_from(_unknown(request, receipts, _UNDER_WAY))
            if entry.sending or (receipts and not unwritten and not busy):
                return request.reply_from(_unknown(request, receipts, _ORPHANED))
            if busy or not resend or not unwritten:
                return entry.reply()
            claim.entry = entry
            break
        claim.replaces = (found,)
        return None

    async def _resolve(self, request: Request, claim: Claim, outcomes: list[Outcome]) -> None:
        try:
            await resolve(outcomes)
            await self.store.settle([claim.change(_entry_after(claim, outcomes, request.reply(outcomes)))])
        finally:
            request.reservation.release()
            del self._claims[claim.key]
            claim.wake()


def _entry_after(claim: Claim, outcomes: list[Outcome], reply: Reply) -> Entry:
    entry = claim.answered(reply)
    for outcome in outcomes:
        if outcome.receipt and outcome.receipt.failures:
            receipts = [outcome.receipt for outcome in outcomes if outcome.receipt]
            if all(len(receipt.unwritten()) == len(receipt.offsets) for receipt in receipts):
                return Entry(entry.digest, entry.first_seen_ms)
            entry.receipts = list(map(StoredReceipt.of, receipts))
            break
    return entry


def _unknown(request: Request, earlier: list[Receipt], failure: Failure) -> list[Receipt]:
    """For each record that is not known to be written."""
    for receipt in earlier:
        receipt.failures = dict.fromkeys(receipt.failures, failure)
    return earlier or request.failed(failure)


def _refuse_if_different(digest: bytes, first: bytes) -> None:
    if digest != first:
        raise Refused(
            "this Idempotency-Key was used with another body or URL",
            Cause.IDEMPOTENCY_KEY_REUSED,
            remedy="use a new key for each new request",
        )
