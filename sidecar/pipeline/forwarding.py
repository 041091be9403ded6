"""Emptying the spool: a task for each topic sends one shipment at a time.

The forwarder has a note stored before anything of a shipment can be seen on the topic. One commit then takes
the records and the note away. So a shipment that has no note is not written, and one that has is asked about.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, groupby, pairwise
from time import monotonic

from sidecar import metrics, tasks
from sidecar.backends import NOT_YET, Forwarder
from sidecar.core import Broker, Caller, Failure, Messages, Outcome, Receipt
from sidecar.errors import Cause, Refused, SidecarError, StaleSchema
from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.pipeline.columns import joined, receipt_between
from sidecar.pipeline.observers import Observer
from sidecar.pipeline.send import check
from sidecar.state import parcels
from sidecar.state.database import DISK_ERRORS, Database
from sidecar.state.parcels import Parcel, Shipment

log = logging.getLogger(__name__)

AT_ONCE = 4  # shipments
MAX_SHIPMENT_BYTES = 2 * 1024 * 1024  # unless one request is larger
# A topic that is missing or denied may be about to be mended, and setting records aside reorders them.
REFUSED_FOR_GOOD_SECONDS = 300.0
_RECORD_BYTES = 600  # what Python's objects take for each
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0

records_set_aside = metrics.counter("spool_set_aside", "Spooled records that were set aside.", "cause")

_Verdict = dict[int, Failure | None]


class _Queue:
    def __init__(self, max_records: int) -> None:
        self.max_records = max_records  # fewer after a failure, in case the broker is only slow
        self.problem: str | None = None
        self.refused_since = math.inf

    def gives_up_after(self, error: SidecarError) -> bool:
        if error.cause.transient and not isinstance(error, StaleSchema):
            self.refused_since = math.inf
            return False
        self.refused_since = min(self.refused_since, monotonic())
        return monotonic() - self.refused_since >= REFUSED_FOR_GOOD_SECONDS


class Forwarding:
    def __init__(
        self,
        database: Database,
        broker: Broker,
        forwarder: Forwarder,
        capacity: Capacity,
        observe: Observer,
        reached: Callable[[str], None],
    ) -> None:
        self.forwarded_at = 0.0
        self._database = database
        self._broker = broker
        self._forwarder = forwarder
        self._capacity = capacity
        self._observe = observe
        self._reached = reached
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._settled = asyncio.Event()
        self._stopping = False
        self.stuck: set[str] = set()

    def wake(self, topic: str) -> None:
        if topic not in self._tasks and not self._stopping:
            self._tasks[topic] = tasks.spawn(self._run(topic))

    async def close(self) -> None:
        """Stopping at any point is safe, but a transaction that is left open holds consumers up."""
        self._stopping = True
        if moving := [task for topic, task in self._tasks.items() if topic not in self.stuck]:
            await asyncio.wait(moving, timeout=1)
        for task in (left := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
        await self._forwarder.close()

    async def _run(self, topic: str) -> None:
        queue, pause = _Queue(self._forwarder.max_records), _FIRST_PAUSE
        try:
            while not self._stopping:
                problem = None
                try:
                    if not await self._step(topic, queue):
                        return
                except SidecarError as error:
                    problem = error.message
                except DISK_ERRORS as error:
                    problem = f"the state folder cannot be used: {error}"
                except Exception as error:
                    tasks.report_failure(error)
                    problem = "the sidecar failed; see its log"
                if problem != queue.problem:
                    await self._tell(topic, queue, problem)
                if problem:
                    await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE) if problem else _FIRST_PAUSE
        finally:
            self.stuck.discard(topic)
            del self._tasks[topic]

    async def _tell(self, topic: str, queue: _Queue, problem: str | None) -> None:
        if problem is None:
            self.stuck.discard(topic)
            log.info("spooled records are moving again", extra={"fields": {"topic": topic}})
        elif queue.problem is None:
            self.stuck.add(topic)
            log.warning("spooled records are waiting: %s", problem, extra={"fields": {"topic": topic}})
        queue.problem = problem
        with suppress(*DISK_ERRORS):
            await self._database.query(parcels.note_problem, topic, problem)

    async def _step(self, topic: str, queue: _Queue) -> bool:
        """False if the queue is empty."""
        try:  # before taking a turn, which other topics wait for
            await self._broker.require_topic(topic)
            self._reached(topic)
        except SidecarError as error:
            if not error.cause.transient:
                self._reached(topic)
            if not queue.gives_up_after(error):
                raise
        async with self._turns:
            settled = self._settled
            shipment = await self._database.query(
                parcels.next_shipment, topic, queue.max_records, MAX_SHIPMENT_BYTES
            )
            if shipment is None:
                return False
            if shipment.positions:
                reservation = Reservation(self._capacity)
                try:
                    self._reserve(reservation, shipment)
                    await self._ship(topic, queue, shipment)
                finally:
                    reservation.release()
                return True
        await settled.wait()
        return True

    def _reserve(self, reservation: Reservation, shipment: Shipment) -> None:
        overhead = shipment.count * (_RECORD_BYTES + self._broker.record_overhead_bytes)
        reservation.assign("", Forwarding)
        try:
            reservation.grow(shipment.size, overhead=overhead)
        except Refused as error:
            if error.cause is Cause.BUSY:
                raise error.but(remedy="") from None
            reservation.take(shipment.size, overhead=overhead)  # it was accepted under a higher limit

    async def _ship(self, topic: str, queue: _Queue, shipment: Shipment) -> None:
        load = await self._database.query(parcels.load, shipment)
        parts = [parcel.messages() for parcel in load]
        try:
            receipts = await self._send(topic, shipment, load, parts)
            queue.refused_since = math.inf
            queue.max_records = min(2 * queue.max_records, self._forwarder.max_records)
        except SidecarError as error:
            if not queue.gives_up_after(error):
                queue.max_records = max(1, min(queue.max_records, shipment.count) // 2)
                raise
            failure = Failure(error.cause, error.message)
            if shipment.note is not None:
                failure = Failure(Cause.OUTCOME_UNKNOWN, f"it may or may not be written, and now {error}")
            receipts = [Receipt.failed(parcel.count, failure) for parcel in load]
        verdicts = _verdicts(list(zip(load, receipts, strict=True)))
        await self._database.query(parcels.settle, topic, list(zip(load, verdicts, strict=True)))
        self.forwarded_at = monotonic()
        self._settled.set()
        self._settled = asyncio.Event()
        for result in zip(load, parts, receipts, verdicts, strict=True):
            self._report(*result)

    async def _send(
        self, topic: str, shipment: Shipment, load: list[Parcel], parts: list[Messages]
    ) -> list[Receipt]:
        """Gives a receipt for each parcel."""
        if shipment.note is None and (refusals := await self._refusals(parts)):
            return refusals

        async def remember(note: bytes) -> None:
            shipment.note = note
            await self._database.query(parcels.put_in_doubt, topic, shipment)

        pairs = groupby(zip(load, parts, strict=True), lambda pair: pair[0].destination)
        runs = [[part for _, part in run] for _, run in pairs]
        batches = list(map(joined, runs))
        if shipment.note is None:
            receipts = await self._forwarder.send(batches, remember)
        else:
            receipts = await self._forwarder.resume(batches, shipment.note)
        return [
            receipt_between(receipt, start, end)
            for run, receipt in zip(runs, receipts, strict=True)
            for start, end in pairwise(accumulate((len(part.values) for part in run), initial=0))
        ]

    async def _refusals(self, parts: list[Messages]) -> list[Receipt] | None:
        """Receipts by which the rest waits, if the broker is known to refuse some record."""
        outcomes = [Outcome(messages, {}) for messages in parts]
        for outcome in outcomes:
            await check(self._broker, outcome, one_by_one=True)
        if not any(outcome.refused for outcome in outcomes):
            return None
        receipts = [Receipt.failed(len(messages.values), NOT_YET) for messages in parts]
        for outcome, receipt in zip(outcomes, receipts, strict=True):
            for index, error in outcome.refused.items():
                receipt.failures[index] = Failure(error.cause, error.but(index=None).message)
        return receipts

    def _report(self, parcel: Parcel, messages: Messages, receipt: Receipt, verdict: _Verdict) -> None:
        if verdict:
            receipt.failures = {index: failure for index, failure in verdict.items() if failure}
            for failure in receipt.failures.values():
                records_set_aside[failure.cause.value,] += 1
            if receipt.failures:
                fields = {"topic": parcel.topic, "records": len(receipt.failures)}
                log.error(
                    "spooled records were set aside; `sidecar spool` says why", extra={"fields": fields}
                )
            done = [index for index in range(parcel.count) if verdict.get(index, True)]
            messages, receipt = messages.only(done), receipt.only(done)
        if messages.values:
            self._observe(messages, receipt, Caller(identity=parcel.caller))


def _verdicts(results: list[tuple[Parcel, Receipt]]) -> list[_Verdict]:
    """An atomic request is set aside whole."""
    refused_units: dict[int | None, Failure] = {}
    for parcel, receipt in results:
        for index, failure in receipt.failures.items():
            if parcel.unit is not None and failure is not NOT_YET:
                reason = f"record {index} for {parcel.topic} of this atomic request: {failure.message}"
                refused_units.setdefault(parcel.unit, Failure(failure.cause, reason))
    return [
        dict.fromkeys(range(parcel.count), refused_units[parcel.unit])
        if parcel.unit in refused_units
        else {index: None if failure is NOT_YET else failure for index, failure in receipt.failures.items()}
        for parcel, receipt in results
    ]
