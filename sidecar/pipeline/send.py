"""Giving encoded records to the broker, in the way that the request asked for."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from time import monotonic
from typing import Protocol

from sidecar.core import OVERTAKEN, Broker, Caller, Failure, Messages, Outcome, Receipt, Stage, TopicNames
from sidecar.errors import Cause, RefusedRecord, SidecarError, StaleSchema
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.columns import joined, receipt_between
from sidecar.pipeline.unresolved import mark_unresolved
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

_BEHIND_A_FAILURE = Failure(Cause.UNAVAILABLE, "not sent, because an earlier batch for this topic failed")
_TOO_LATE = Failure(Cause.UNAVAILABLE, "not sent, because earlier batches used up the delivery timeout")


class Destination(Protocol):
    """The broker, or the spool in front of it."""

    async def require_topic(self, name: str) -> None: ...

    async def check(self, messages: Messages) -> None: ...


class Sender:
    """Each method fills in the outcomes that it is given, and raises only if nothing was written."""

    def __init__(
        self,
        broker: Broker,
        names: TopicNames,
        observe: Callable[[Messages, Receipt, Caller], None],
        forget_schemas: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._names = names
        self._observe = observe
        self._forget_schemas = forget_schemas

    async def send(self, outcome: Outcome, caller: Caller) -> None:
        outcome.receipt = await self._send(outcome.messages, caller)
        outcome.stage = Stage.WRITTEN

    async def send_atomic(self, outcomes: list[Outcome], caller: Caller) -> None:
        receipts = await self._broker.send_atomic([outcome.messages for outcome in outcomes])
        for outcome, receipt in zip(outcomes, receipts, strict=True):
            outcome.receipt, outcome.stage = receipt, Stage.WRITTEN
            self._report(outcome.messages, receipt, caller)

    async def send_detached(
        self, outcome: Outcome, caller: Caller, reservation: Reservation
    ) -> asyncio.Task[Receipt] | None:
        """Returns once the records are queued, with their delivery unless the outcome has its receipt."""
        queued = asyncio.get_running_loop().create_future()

        async def deliver() -> Receipt:
            try:
                receipt = await self._send(outcome.messages, caller, lambda: queued.set_result(None))
            finally:
                reservation.release()
            if queued.done() and receipt.failures:
                fields = {"topic": outcome.messages.topic, "records": len(receipt.failures)}
                log.error("records sent with async=true failed", extra={"fields": fields})
            return receipt

        reservation.share()
        delivery = spawn(deliver())
        await asyncio.wait([queued, delivery], return_when=asyncio.FIRST_COMPLETED)
        if delivery.done() and delivery.result().failures:  # known in time, so the caller is told
            outcome.receipt, outcome.stage = delivery.result(), Stage.WRITTEN
            return None
        outcome.stage = Stage.QUEUED
        return delivery

    async def send_in_order(self, outcomes: list[Outcome], caller: Caller, deadline: float) -> None:
        """Topics go side by side, and each topic's batches one after another.

        Where an outcome has the receipt of an earlier attempt, only what that did not write is sent.
        """
        by_topic: dict[str | None, list[Outcome]] = {}
        for outcome in outcomes:
            by_topic.setdefault(self._names.canonical(outcome.messages.topic), []).append(outcome)
        await asyncio.gather(*(self._send_chain(chain, caller, deadline) for chain in by_topic.values()))

    async def send_independent(self, outcomes: list[Outcome], caller: Caller) -> None:
        """The batches are of one topic, and go together where the broker can take them so."""
        by_schema = self._broker.one_schema_per_send
        for _, together in groupby(outcomes, lambda outcome: by_schema and outcome.messages.value_schema):
            run = list(together)
            whole = run[0] if len(run) == 1 else _as_one(run)
            whole.messages.independent = True
            receipt = await self._send_unrefused(whole, caller)
            start = 0
            for outcome in run:
                end = start + len(outcome.messages.values)
                outcome.stage = Stage.WRITTEN
                outcome.receipt = receipt if outcome is whole else receipt_between(receipt, start, end)
                if whole.refused and outcome is not whole:
                    outcome.refused = {
                        i - start: whole.refused[i] for i in range(start, end) if i in whole.refused
                    }
                start = end

    async def _send(
        self, messages: Messages, caller: Caller, queued: Callable[[], None] | None = None
    ) -> Receipt:
        try:
            receipt = await self._broker.send(messages, queued)
        except StaleSchema:
            self._forget_schemas()
            raise
        self._report(messages, receipt, caller)
        return receipt

    def _report(self, messages: Messages, receipt: Receipt, caller: Caller) -> None:
        self._observe(messages, receipt, caller)
        if receipt.eventual is not None:
            spawn(self._report_later(messages, mark_unresolved(receipt), receipt.eventual, caller))

    async def _report_later(
        self, messages: Messages, unknown: list[int], eventual: asyncio.Future[Receipt], caller: Caller
    ) -> None:
        final = await asyncio.shield(eventual)
        if written := [index for index in unknown if index not in final.failures]:
            self._observe(messages.only(written), final.only(written), caller)

    async def _send_chain(self, chain: list[Outcome], caller: Caller, deadline: float) -> None:
        held_up: Failure | None = None
        for outcome in chain:
            messages, is_retry = outcome.messages, outcome.receipt is not None
            receipt = outcome.receipt or Receipt.failed(len(messages.values), held_up or _TOO_LATE)
            outcome.receipt, outcome.stage = receipt, Stage.WRITTEN
            if held_up:
                continue
            unwritten = receipt.unwritten()
            overtaken = receipt.overtaken() & unwritten
            receipt.failures |= {i: OVERTAKEN for i in overtaken if receipt.failures[i].cause.transient}
            if indexes := sorted(unwritten - overtaken):
                try:
                    sent = await self._send(messages.only(indexes), caller)
                except SidecarError as error:  # other records of the request may have been written
                    sent = Receipt.failed(len(indexes), Failure(error.cause, error.message))
                receipt.absorb(indexes, sent)
            # A retry never sends again what may have been written, so that holds nothing up.
            if receipt.unwritten() if is_retry else receipt.failures:
                held_up = _BEHIND_A_FAILURE
            elif monotonic() > deadline:
                held_up = _TOO_LATE

    async def _send_unrefused(self, outcome: Outcome, caller: Caller) -> Receipt:
        """A record among the outcome's `refused`, which this may add to, has no position in the receipt."""
        messages, refused = outcome.messages, outcome.refused
        count = len(messages.values)
        while len(refused) < count:
            kept = [index for index in range(count) if index not in refused] if refused else range(count)
            try:
                if not refused:
                    return await self._send(messages, caller)
                receipt = Receipt([-1] * count, [-1] * count, {})
                receipt.absorb(kept, await self._send(messages.only(kept), caller))
                return receipt
            except RefusedRecord as error:
                refused[kept[error.index]] = error.with_traceback(None)
                with suppress(SidecarError):  # not about one record, and sending will say the same
                    await _check_each(self._broker, outcome)
            except SidecarError as error:
                refused |= dict.fromkeys(kept, error.with_traceback(None))
        return Receipt([-1] * count, [-1] * count, {})


async def check(destination: Destination, outcome: Outcome, *, one_by_one: bool) -> None:
    """Refuses what sending would."""
    if outcome.refused:
        return await _check_each(destination, outcome)
    try:
        return await destination.check(outcome.messages)
    except RefusedRecord:
        if not one_by_one:
            raise
    return await _check_each(destination, outcome)


async def _check_each(destination: Destination, outcome: Outcome) -> None:
    """Taking refused records out one at a time would check the rest again for each."""
    for index in range(len(outcome.messages.values)):
        if index not in outcome.refused:
            try:
                await destination.check(outcome.messages.only([index]))
            except RefusedRecord as error:
                outcome.refused[index] = error.with_traceback(None)


def _as_one(outcomes: list[Outcome]) -> Outcome:
    whole, start = Outcome(joined([outcome.messages for outcome in outcomes]), {}), 0
    for outcome in outcomes:
        whole.refused |= {start + index: error for index, error in outcome.refused.items()}
        start += len(outcome.messages.values)
    return whole
