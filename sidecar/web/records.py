"""The handlers of Confluent's v3 produce routes."""

from time import monotonic, time

from aiohttp import web

from sidecar.config import Settings
from sidecar.core import Reply
from sidecar.dialects.confluent_v3 import grouped, read_entries
from sidecar.dialects.confluent_v3_reports import OneRecord, batch_reply
from sidecar.errors import Cause, Refused, Unavailable
from sidecar.pipeline.independent import Independent
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access, Caller
from sidecar.web.body import read_body
from sidecar.web.inbox import Arrival, Inbox
from sidecar.web.outbox import Backlog
from sidecar.web.produce import Producing
from sidecar.web.router import Target
from sidecar.web.stream import TICK, Shared, Stream
from sidecar.web.tracing import carry_trace

END_GRACE = 0.25  # seconds that a body may go on after its first record, and still count as a single one


class Records:
    def __init__(self, settings: Settings, pipeline: Pipeline, access: Access, producing: Producing) -> None:
        self._limits = settings.limits
        self._pipeline = pipeline
        self._access = access
        self._producing = producing
        self._independent = Independent(settings, pipeline)
        self._shared = Shared(settings.limits, pipeline.capacity, access, self._independent, Backlog())

    async def one_or_stream(
        self, request: web.BaseRequest, target: Target, caller: Caller
    ) -> Reply | web.StreamResponse:
        cluster_id, topic, broker = target.params["cluster"], target.params["topic"], self._pipeline.broker
        self._access.allow_topic(caller, topic)
        claim = self._pipeline.capacity.admit()
        inbox = Inbox(request, self._limits, self._pipeline.capacity)
        try:
            single_only = _single_only(request, target)
            arrivals = await self._opening(inbox, self._limits.body_timeout if single_only else END_GRACE)
            if time() >= caller.expires_at:
                raise Refused(
                    "the token expired before a record arrived; use a fresh one", Cause.EXPIRED_TOKEN
                )
            if not inbox.ended or inbox.error or sum(len(arrival.items) for arrival in arrivals) > 1:
                if single_only:
                    raise inbox.error or _not_offered(single_only, "a stream")
                await broker.require_topic(topic)
                return await Stream(self._shared, request, caller, inbox, cluster_id, topic).run(arrivals)
        finally:
            inbox.close()
            claim.release()
        [arrival] = arrivals
        dialect = OneRecord(cluster_id, grouped(topic, arrival.items, len(arrival.text)))
        return await self._producing.handle(dialect, request, target, caller, arrival.text.strip())

    async def batch(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        cluster_id, topic, broker = target.params["cluster"], target.params["topic"], self._pipeline.broker
        self._access.allow_topic(caller, topic)
        if single_only := _single_only(request, target):
            raise _not_offered(single_only, "records:batch")
        claim = self._pipeline.capacity.admit()
        try:
            body = await read_body(request, self._limits, claim)
            ids, items = read_entries(body)
            group = grouped(topic, items, len(body))
            if batches := [part.batch for part in group.parts]:
                self._access.allow_batches(caller, batches)
                carry_trace(request.headers, batches)
            await broker.require_topic(topic)
            await self._independent.encode(group)
            claim.grow(group.size, group.count)
            return batch_reply(cluster_id, ids, group, await self._independent.send(group))
        finally:
            claim.release()

    async def _opening(self, inbox: Inbox, grace: float) -> list[Arrival]:
        """Reads until it is clear whether the body is a single record. Raises if it holds none."""
        arrivals: list[Arrival] = []
        while not arrivals:
            if inbox.ended:
                example = '{"value":{"type":"JSON","data":...}}'
                raise inbox.error or Refused(
                    f"the body is empty; send a record such as {example}", Cause.BAD_JSON
                )
            if arrival := await inbox.receive(TICK):
                arrivals.append(arrival)
            elif self._pipeline.capacity.draining:
                raise Unavailable("the sidecar is shutting down; nothing was written")
            else:
                inbox.check_idle()
        deadline = monotonic() + grace
        while len(arrivals) == len(arrivals[0].items) == 1 and not inbox.ended and not inbox.midway:
            if (patience := deadline - monotonic()) <= 0:
                break
            if arrival := await inbox.receive(patience):
                arrivals.append(arrival)
        return arrivals


def _single_only(request: web.BaseRequest, target: Target) -> str | None:
    """An option of the request that records which stand alone cannot honour."""
    return "Idempotency-Key" if "Idempotency-Key" in request.headers else min(target.switches, default=None)


def _not_offered(option: str, where: str) -> Refused:
    return Refused(
        f"{option} is not offered for {where}, whose records stand or fall alone; nothing was written. "
        "Send one record, or send several to /topics/<topic> or /producers/<topic>"
    )
