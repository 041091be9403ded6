"""A v3 stream: one group of records is with the broker while the next is read and encoded."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic, time

from aiohttp import web

from sidecar.core import Caller
from sidecar.dialects import confluent_v3_reports as reports
from sidecar.dialects.confluent_v3 import Item, to_batches
from sidecar.errors import Cause, Refused, SidecarError, Unavailable
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.refusal_log import refusals
from sidecar.pipeline.request import INDEPENDENT, Request
from sidecar.web import tracing
from sidecar.web.access.rates import OverRate
from sidecar.web.record_reader import Arrival, RecordReader, may_wait_for_room
from sidecar.web.report_writer import Backlog, ReportWriter
from sidecar.web.response import echo_traceability_id
from sidecar.web.router import Target

log = logging.getLogger(__name__)

GROUP_RECORDS = 2_000
MAX_AGE = 24 * 3600  # seconds, as in Confluent
TICK = 0.25  # seconds between looks at whether a quiet stream must end
_RETRY_AFTER = 0.02  # seconds between tries for room, or for the caller's rate limit
_LINGER = 1.0  # closing a socket with unread input resets it, and the caller could lose the last reports


class _Ended(Exception):
    """The stream must end before a group is sent. It passes through the pipeline, which reports errors."""

    def __init__(self, error: SidecarError | None) -> None:
        self.error = error  # None if the caller has gone


class Stream:
    def __init__(
        self,
        pipeline: Pipeline,
        backlog: Backlog,
        http: web.BaseRequest,
        target: Target,
        caller: Caller,
        reader: RecordReader,
    ) -> None:
        limits = pipeline.capacity.limits
        self._pipeline = pipeline
        self._http = http
        self._params = target.params
        self._caller = caller
        self._reader = reader
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._writer = ReportWriter(http, self._response, backlog, limits.idle_timeout)
        self._opened_at = monotonic()
        self._sending: asyncio.Task[None] | None = None
        self._unreported = 0  # records that have been read
        self._group_records = min(GROUP_RECORDS, limits.max_records)

    async def run(self, arrivals: list[Arrival]) -> web.StreamResponse:
        """Empties `arrivals`, which is what was read before the body proved to be a stream."""
        echo_traceability_id(self._http, self._response.headers)
        with suppress(ConnectionError):  # the report writer will find that out too
            await self._response.prepare(self._http)
        ending: SidecarError | None
        try:
            try:
                await self._relay(arrivals)
            finally:
                if self._sending is not None:
                    await self._sending
            ending = self._reader.error
        except _Ended as ended:
            ending = ended.error
        except SidecarError as error:
            ending = error
        except Exception:  # the status has gone out, so the listener could not answer for us
            log.exception("a stream failed")
            problem = "the sidecar failed, and records with no report may or may not be written"
            ending = SidecarError(problem, Cause.INTERNAL, remedy="see its log")
        self._unreported += sum(len(arrival.items) for arrival in arrivals)
        arrivals.clear()
        self._observe_end(ending)
        if ending is not None:
            self._writer.put(reports.end_of_stream(ending))
        discarding = asyncio.create_task(self._reader.discard_rest())
        try:
            await self._writer.finish()
            await asyncio.wait([discarding], timeout=_LINGER)
        finally:
            discarding.cancel()
            await asyncio.wait([discarding])
        return self._response

    def _observe_end(self, ending: SidecarError | None) -> None:
        """With no error, records are left only if the caller stopped reading its reports."""
        if ending is not None or self._unreported:
            why = ending or Cause.TOO_SLOW
            self._pipeline.observers.count_unwritten(self._params["topic"], why, self._unreported)
            refusals.write("a stream was ended", self._params["topic"], self._caller, why)

    async def _relay(self, arrivals: list[Arrival]) -> None:
        reader = self._reader
        while (arrivals or not reader.ended) and not self._writer.gone:
            arrival = arrivals.pop(0) if arrivals else await reader.receive(TICK)
            if arrival is None:
                if self._sending is not None and self._sending.done():
                    self._sending.result()  # a caller may be waiting for reports that will not come
                if not reader.ended:
                    self._check_life()
                    reader.check_idle()
                continue
            self._unreported += len(arrival.items)
            for start in range(0, len(arrival.items), self._group_records):
                items = arrival.items[start : start + self._group_records]
                await self._writer.room()
                self._check_life()
                its_turn = asyncio.get_running_loop().create_future()
                size = len(arrival.text) * len(items) // len(arrival.items)
                self._sending = asyncio.create_task(self._send(items, size, self._sending, its_turn))
                await asyncio.wait([its_turn, self._sending], return_when=asyncio.FIRST_COMPLETED)
                if self._sending.done():
                    self._sending.result()
            reader.progress_at = monotonic()  # the time that we took was not the caller's silence

    async def _send(
        self,
        items: list[Item],
        size: int,
        previous: asyncio.Task[None] | None,
        its_turn: asyncio.Future[None],
    ) -> None:
        async def wait_for_turn() -> None:
            if previous is not None:
                await previous  # a second group at the broker could overtake a record that is sent again
            self._check_life()
            if not its_turn.done():  # else the spool was full
                its_turn.set_result(None)

        capacity, started = self._pipeline.capacity, monotonic()
        try:
            while True:
                records = to_batches(self._params["topic"], items, size)  # anew, as an attempt uses them up
                told = reports.Reports(self._params["cluster"], records)
                errors = list(records.errors.values())
                request = Request(
                    records.batches, self._caller, Reservation(capacity), told.of_stream, INDEPENDENT
                )
                request.turn = wait_for_turn
                tracing.trace(self._http, request)
                try:
                    reply = await self._pipeline.produce(request)
                    break
                except Refused as error:
                    # A stream slows down where a request would be refused.
                    waits = isinstance(error, OverRate) or may_wait_for_room(error, capacity, started)
                    hung_up = not self._http.transport or self._http.content.exception()
                    if not waits or capacity.draining or hung_up:
                        reply = told.of_refused_group(error)
                        errors += [error.with_traceback(None)] * (len(items) - len(errors))
                        break
                finally:
                    request.reservation.release()
                await asyncio.sleep(_RETRY_AFTER)
                self._check_life()
            self._unreported -= len(items)
            self._pipeline.observers.report_each(records.topic, self._caller, errors)
        finally:
            if previous is not None:
                await previous  # reports keep the order of their records
        self._writer.put(reply.body)

    def _check_life(self) -> None:
        if self._writer.gone:
            raise _Ended(None)
        if self._pipeline.capacity.draining and not self._http.content.is_eof():
            raise _Ended(Unavailable("the sidecar is shutting down"))
        if time() >= self._caller.expires_at:
            remedy = "open a new stream with a fresh one"
            raise _Ended(Refused("the token has expired", Cause.EXPIRED_TOKEN, remedy=remedy))
        if monotonic() - self._opened_at > MAX_AGE:
            raise _Ended(
                Refused("a stream may stay open for 24 hours", Cause.TOO_SLOW, remedy="open a new one")
            )
