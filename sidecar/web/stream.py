"""A v3 stream: one group of records is with the broker while the next is read and encoded."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic, time

from aiohttp import web
from msgspec import Struct

from sidecar.config import Limits
from sidecar.dialects import confluent_v3_reports as reports
from sidecar.dialects.confluent_v3 import Item, grouped
from sidecar.errors import Cause, Refused, SidecarError, Unavailable
from sidecar.pipeline.capacity import Capacity, Claim
from sidecar.pipeline.independent import Group, Independent
from sidecar.web.access import Access, Caller
from sidecar.web.inbox import Arrival, Inbox, grow_patiently
from sidecar.web.outbox import Backlog, Outbox
from sidecar.web.tracing import carry_trace

log = logging.getLogger(__name__)

GROUP_RECORDS = 2_000
MAX_AGE = 24 * 3600  # seconds, as in Confluent
TICK = 0.25  # seconds between looks at whether a quiet stream must end
_RATE_RETRY_AFTER = 0.05
_LINGER = 1.0  # closing a socket with unread input resets it, and the caller could lose the last reports


class Shared(Struct):
    """What every stream uses."""

    limits: Limits
    capacity: Capacity
    access: Access
    independent: Independent
    backlog: Backlog


class Stream:
    def __init__(
        self,
        shared: Shared,
        request: web.BaseRequest,
        caller: Caller,
        inbox: Inbox,
        cluster_id: str,
        topic: str,
    ) -> None:
        self._shared = shared
        self._request = request
        self._caller = caller
        self._inbox = inbox
        self._cluster_id = cluster_id
        self._topic = topic
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._outbox = Outbox(request, self._response, shared.backlog, shared.limits.idle_timeout)
        self._opened_at = monotonic()
        self._flying: asyncio.Task[None] | None = None
        self._group_records = min(GROUP_RECORDS, shared.limits.max_records)

    async def run(self, arrivals: list[Arrival]) -> web.StreamResponse:
        """Empties `arrivals`, which is what was read before the body proved to be a stream."""
        if (
            traceability_id := self._request.headers.get("X-Traceability-Id", "")
        ).isprintable() and traceability_id:
            self._response.headers["X-Traceability-Id"] = traceability_id
        with suppress(ConnectionError):  # the outbox will find that out too
            await self._response.prepare(self._request)
        ending: SidecarError | None
        try:
            try:
                await self._relay(arrivals)
            finally:
                if self._flying is not None:
                    await self._flying
            ending = self._inbox.error
        except SidecarError as error:
            ending = error
        except Exception:  # the status has gone out, so the listener could not answer for us
            log.exception("a stream failed")
            problem = "the sidecar failed, and records with no report may or may not be written; see its log"
            ending = SidecarError(problem, Cause.INTERNAL)
        if ending is not None:
            if ending.cause is not Cause.INTERNAL:
                ending = SidecarError(
                    ending.message,
                    ending.cause,
                    remedy="the stream ends here, and no record from here on was written",
                )
            self._outbox.put(reports.refuse(ending).body)
        discarding = asyncio.create_task(self._inbox.discard_rest())
        try:
            await self._outbox.finish()
            await asyncio.wait([discarding], timeout=_LINGER)
        finally:
            discarding.cancel()
            await asyncio.wait([discarding])
        return self._response

    async def _relay(self, arrivals: list[Arrival]) -> None:
        inbox = self._inbox
        while (arrivals or not inbox.ended) and not self._outbox.gone:
            arrival = arrivals.pop(0) if arrivals else await inbox.receive(TICK)
            if arrival is None:
                if self._flying is not None and self._flying.done():
                    self._flying.result()  # a caller may be waiting for reports that will not come
                if not inbox.ended:
                    self._check_life()
                    inbox.check_idle()
                continue
            start = 0
            while start < len(arrival.items):
                items = arrival.items[start : start + self._group_records]
                await self._launch(items, len(arrival.text) * len(items) // len(arrival.items))
                start += len(items)
            inbox.progress_at = monotonic()  # the time that we took was not the caller's silence

    async def _launch(self, items: list[Item], size: int) -> None:
        shared = self._shared
        await self._outbox.room()
        self._check_life()
        group = grouped(self._topic, items, size)
        claims = [Claim(shared.capacity)]
        try:
            try:
                await self._wait_for_allowance(group)
                await grow_patiently(shared.capacity, claims[0], size, group.count)
                await shared.independent.encode(group)
                # Not waited for: streams that each hold their first claim could wait on one another.
                claims.append(Claim(shared.capacity, group.size))
            except SidecarError as error:
                group.refuse(error)
            if self._flying is not None:
                await self._flying  # a second group in flight could overtake a record that is sent again
            self._check_life()
            if not self._outbox.gone:
                self._flying, claims = asyncio.create_task(self._fly(group, claims)), []
                await asyncio.sleep(0)  # it must be on its way before the next is read
        finally:
            for claim in claims:
                claim.release()

    async def _fly(self, group: Group, claims: list[Claim]) -> None:
        try:
            receipt = await self._shared.independent.send(group)
            self._outbox.put(reports.stream_reports(self._cluster_id, group, receipt))
        finally:
            for claim in claims:
                claim.release()

    async def _wait_for_allowance(self, group: Group) -> None:
        """A rate limit slows a stream down."""
        batches = [part.batch for part in group.parts]
        while batches:
            try:
                self._shared.access.allow_batches(self._caller, batches)
                break
            except Refused as error:
                if (
                    error.cause is not Cause.BUSY
                    or self._shared.capacity.draining
                    or not self._request.transport
                ):
                    raise
            await asyncio.sleep(_RATE_RETRY_AFTER)
            self._check_life()
        if "traceparent" in self._request.headers:
            carry_trace(self._request.headers, batches)

    def _check_life(self) -> None:
        if self._shared.capacity.draining and not self._request.content.is_eof():
            raise Unavailable("the sidecar is shutting down")
        if time() >= self._caller.expires_at:
            raise Refused("the token has expired; open a new stream with a fresh one", Cause.EXPIRED_TOKEN)
        if monotonic() - self._opened_at > MAX_AGE:
            raise Refused("a stream may stay open for 24 hours; open a new one", Cause.TOO_SLOW)
