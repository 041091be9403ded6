"""The handlers of Confluent's v3 produce routes."""

from functools import partial
from time import monotonic, time

from aiohttp import web

from sidecar.config import Limits
from sidecar.core import Caller, Reply
from sidecar.dialects.confluent_v3 import read_entries, to_batches
from sidecar.dialects.confluent_v3_reports import Reports, reply_each_in
from sidecar.errors import Cause, Refused, Unavailable
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.request import INDEPENDENT, Request
from sidecar.web import tracing
from sidecar.web.access import Access
from sidecar.web.body import read_body
from sidecar.web.produce import IDEMPOTENCY_KEY, idempotency_key
from sidecar.web.record_reader import Arrival, RecordReader
from sidecar.web.report_writer import Backlog
from sidecar.web.router import Target
from sidecar.web.stream import TICK, Stream

END_GRACE = 0.25  # seconds that a body may go on after its first record, and still count as a single one


class Records:
    def __init__(self, pipeline: Pipeline, limits: Limits, access: Access) -> None:
        self._limits = limits
        self._pipeline = pipeline
        self._access = access
        self._backlog = backlog = Backlog()
        pipeline.capacity.caches.append(lambda: backlog.size)

    async def one_or_stream(
        self, http: web.BaseRequest, target: Target, caller: Caller
    ) -> Reply | web.StreamResponse:
        pipeline, topic = self._pipeline, target.params["topic"]
        self._access.allow_topic(caller, topic)
        reservation = pipeline.capacity.admit()
        reader = RecordReader(http, self._limits, pipeline.capacity, caller)
        arrivals, taken = None, 0
        try:
            if arrival := reader.rest_if_arrived():
                arrivals = [arrival]
            else:
                grace = self._limits.body_timeout if _single_only(http, target) else END_GRACE
                arrivals = await self._opening(reader, grace)
            if time() >= caller.expires_at:
                problem = "the token expired before a record arrived"
                raise Refused(problem, Cause.EXPIRED_TOKEN, remedy="use a fresh one")
            if reader.ended and not reader.error and len(arrivals) == len(arrivals[0].items) == 1:
                taken = 1
                return await pipeline.produce(_single(http, target, caller, reservation, arrivals.pop()))
            if single_only := _single_only(http, target):
                raise reader.error or _not_offered(single_only, "a stream")
            await pipeline.require_topic(topic)
            return await Stream(pipeline, self._backlog, http, target, caller, reader).run(arrivals)
        except Exception as error:
            left = sum(len(arrival.items) for arrival in arrivals or ())
            pipeline.observers.count_unwritten(topic, error, taken + left, target.options.dry_run)
            raise
        finally:
            reader.close()
            reservation.release()

    async def batch(self, http: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        topic = target.params["topic"]
        self._access.allow_topic(caller, topic)
        if single_only := _single_only(http, target):
            raise _not_offered(single_only, "records:batch")
        reservation, observers = self._pipeline.capacity.admit(), self._pipeline.observers
        ids: list[str] = []
        try:
            body = await read_body(http, self._limits, reservation, caller)
            ids, items = read_entries(body, reservation.require)
            records = to_batches(topic, items, len(body))
            del body, items
            await self._pipeline.require_topic(topic)
            reply = partial(Reports(target.params["cluster"], records).of_entries, ids)
            request = Request(records.batches, caller, reservation, reply, INDEPENDENT)
            tracing.trace(http, request)
            answer = await self._pipeline.produce(request)
            observers.report_each(topic, caller, records.errors.values())
            return answer
        except Exception as error:
            observers.count_unwritten(topic, error, len(ids))
            raise
        finally:
            reservation.release()

    async def _opening(self, reader: RecordReader, grace: float) -> list[Arrival]:
        """Reads until it is clear whether the body is a single record. Raises if it holds none."""
        arrivals: list[Arrival] = []
        while not arrivals:
            if reader.ended:
                remedy = 'send a record such as {"value":{"type":"JSON","data":...}}'
                raise reader.error or Refused("the body is empty", Cause.BAD_JSON, remedy=remedy)
            if arrival := await reader.receive(TICK):
                arrivals.append(arrival)
            elif self._pipeline.capacity.draining:
                raise Unavailable("the sidecar is shutting down")
            else:
                reader.check_idle()
        deadline = monotonic() + grace
        while len(arrivals) == len(arrivals[0].items) == 1 and not reader.ended and not reader.midway:
            if (patience := deadline - monotonic()) <= 0:
                break
            if arrival := await reader.receive(patience):
                arrivals.append(arrival)
        return arrivals


def _single(
    http: web.BaseRequest, target: Target, caller: Caller, reservation: Reservation, arrival: Arrival
) -> Request:
    records = to_batches(target.params["topic"], arrival.items, len(arrival.text))
    if records.errors:
        raise records.errors[0]
    cluster = target.params["cluster"]
    reply = Reports(cluster, records).of_one
    request = Request(records.batches, caller, reservation, reply, target.options, reply_each_in(cluster))
    if (key := http.headers.get(IDEMPOTENCY_KEY)) is not None:
        request.key = idempotency_key(key, target, records.batches, arrival.text.strip())
    tracing.trace(http, request)
    return request


def _single_only(http: web.BaseRequest, target: Target) -> str | None:
    """An option of the request that records which stand alone cannot honour."""
    return str(IDEMPOTENCY_KEY) if IDEMPOTENCY_KEY in http.headers else min(target.switches, default=None)


def _not_offered(option: str, where: str) -> Refused:
    return Refused(
        f"{option} is not offered for {where}, whose records stand or fall alone",
        remedy="send one record, or send several to /topics/<topic> or /producers/<topic>",
    )
