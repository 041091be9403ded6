"""A request's way from its batches to its reply: authorise, reserve, encode, check and send."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic

from sidecar.backends import Backend
from sidecar.core import Batch, Caller, Failure, Headers, Messages, Outcome, Receipt, Reply, Stage
from sidecar.errors import OUTAGES, SidecarError
from sidecar.pipeline import singles
from sidecar.pipeline.audit import Audit
from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.pipeline.dead_letters import Diversion, send_diverted
from sidecar.pipeline.idempotency import Idempotency
from sidecar.pipeline.observers import Observers
from sidecar.pipeline.prepare import Preparer
from sidecar.pipeline.request import INDEPENDENT, PLAIN, Request
from sidecar.pipeline.send import Sender
from sidecar.pipeline.spool import Spool
from sidecar.pipeline.unresolved import eventuals
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.writers import Writers
from sidecar.state.opening import State
from sidecar.state.record_ids import add_record_ids


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        cache: SchemaCache,
        authorise: Callable[[Caller, list[Batch]], None],
        state: State,
    ) -> None:
        settings, limits = backend.settings, backend.settings.limits
        self.cache = cache
        self.broker = broker = backend.broker
        self.capacity = Capacity(limits)
        self.writers = Writers(settings, cache, backend.chooser)
        self.observers = Observers(backend.names)
        if settings.audit.target != "none":
            self.observers.others.append(Audit(settings, broker, self.capacity).record)
        self.spool: Spool | None = None  # set once it is open, where there is a `state` folder
        self._spools = state.spools
        self._settings = settings
        self._authorise = authorise
        self._timeout = backend.delivery_timeout
        self._preparer = Preparer(backend, self.writers)
        self._sender = Sender(broker, backend.names, self.observers.sent, self.writers.flush)
        self.idempotency = Idempotency(state.keys, self._timeout, settings.idempotency.max_age)
        self.capacity.caches += [state.held_bytes, lambda: self.writers.held_bytes]
        together = min(singles.MAX_TOGETHER, limits.max_records_in_flight or singles.MAX_TOGETHER)
        self._singles = singles.Singles(self._deliver_singles, self.idempotency.store_replies, together)

    async def require_topic(self, name: str) -> None:
        """Raises unless records for it can be taken now."""
        await (self._spool_for([name]) or self.broker).require_topic(name)

    async def produce(self, request: Request) -> Reply:
        """Counts the records that it replies for. Raises only if this attempt wrote nothing."""
        batches = request.batches
        if not batches:  # every record of a stream's group was malformed
            return request.reply([])
        self._authorise(request.caller, batches)
        if request.trace:
            for batch in batches:
                _add_trace(batch, request.trace)
        try:
            if request.key is None:
                result = await self._attempt(request)
                return result if isinstance(result, Reply) else request.reply(result)
            reply = await self.idempotency.run(request, self._attempt)
            if not request.claims:  # so the reply is not that of an attempt of its own
                self.observers.count_replay(batches)
            return reply
        except SidecarError as error:
            if error.cause not in OUTAGES:
                raise
            for batch in batches:
                self.observers.report_unwritten(
                    batch.topic, request.caller, error, len(batch.values), request.options.dry_run
                )
            # Told record by record, as it is when the broker reports it.
            return request.reply_from(request.failed(Failure(error.cause, error.message)))

    def _attempt(
        self, request: Request, earlier: list[Receipt] | None = None
    ) -> Awaitable[list[Outcome] | Reply]:
        batch = request.batches[0]
        if (
            len(batch.values) == len(request.batches) == 1
            and batch.size <= singles.MAX_BYTES
            and request.options is PLAIN
            and earlier is None
            and not batch.unreadable
            and (not request.claims or self._may_share_commits(request, batch.topic))
        ):
            return self._singles.add(batch, request)
        return self._deliver_alone(request, earlier)

    def _may_share_commits(self, request: Request, topic: str) -> bool:
        if self.idempotency.store.shared:  # another replica may take one of the keys first
            return False
        if not (self._spools and (own := self._settings.topic(topic)).spool):
            return True
        # The replies go to disk with the records, and one that names a dead letter is worded alone.
        return request.reply_each is not None and own.dead_letter is None

    async def _deliver_alone(self, request: Request, earlier: list[Receipt] | None) -> list[Outcome]:
        written = [set(range(len(receipt.offsets))) - receipt.failures.keys() for receipt in earlier or ()]
        try:
            outcomes = await self.deliver(request, earlier)
        except Exception:
            request.claims = ()
            raise
        for at, outcome in enumerate(outcomes):
            self.observers.count_outcome(outcome, request.caller, written[at] if written else frozenset())
            if outcome.refused:
                self.observers.report_each(outcome.messages.topic, request.caller, outcome.refused.values())
        return outcomes

    async def _deliver_singles(self, batch: Batch, group: singles.Group) -> Outcome:
        caller, reservation = group.caller, Reservation(self.capacity)
        request = Request(
            [batch], caller, reservation, _no_reply, INDEPENDENT, group.reply_each, claims=group.claims
        )
        try:
            [outcome] = await self.deliver(request)
        finally:
            reservation.release()
        self.observers.count_outcome(outcome, caller)  # a refused record raises in its own request
        return outcome

    async def deliver(self, request: Request, earlier: list[Receipt] | None = None) -> list[Outcome]:
        """For a request that is authorised. `earlier` has the receipts of an attempt with the same key."""
        options, deadline = request.options, monotonic() + self._timeout
        self._preparer.reserve(request)
        spool = None
        if self._spools and not (options.dry_run or earlier):
            spool = self._spool_for([batch.topic for batch in request.batches])
        outcomes, diversions = await self._preparer.prepare(request, deadline, spool or self.broker)
        if options.dry_run:
            return outcomes
        if request.turn is not None:
            await request.turn()
        if spool:
            await self._deposit(spool, request, outcomes, diversions)
            return outcomes
        for outcome, receipt in zip(outcomes, earlier or (), strict=False):
            outcome.receipt = receipt
        if request.claims:
            await self.idempotency.mark_sending(request.claims)
        if request.claims and not options.detached:  # so that a 504 resolves
            for outcome in outcomes:
                outcome.messages.keep_trying_for = self._settings.idempotency.max_age
            for diversion in diversions:
                for _, part in diversion.parts():
                    part.messages.keep_trying_for = self._settings.idempotency.max_age
        send = partial(self._send, request, deadline)
        if diversions:
            await send_diverted(
                outcomes, diversions, send, together=options.atomic, independent=options.independent
            )
        else:
            await send(outcomes, False)
        if request.claims and (still_tried := eventuals(outcomes)):
            request.reservation.share()
            asyncio.gather(*still_tried).add_done_callback(lambda _: request.reservation.release())
        return outcomes

    def _spool_for(self, topics: list[str]) -> Spool | None:
        """A request has one answer, so it is spooled whole if any of its topics is."""
        return (
            self.spool if self._spools and any(self._settings.topic(name).spool for name in topics) else None
        )

    async def _deposit(
        self, spool: Spool, request: Request, outcomes: list[Outcome], diversions: list[Diversion]
    ) -> None:
        batches: list[Messages] = []

        async def collect(parts: list[Outcome], must_wait: bool) -> None:
            for part in parts:
                part.stage, messages = Stage.ACCEPTED, part.messages
                if part.refused:
                    messages = messages.only(
                        [i for i in range(len(messages.values)) if i not in part.refused]
                    )
                if messages.values:
                    batches.append(messages)

        for diversion in diversions:
            add_record_ids(diversion.letters.messages)
        await send_diverted(outcomes, diversions, collect, together=True, independent=False)
        request.reservation.grow_for_spool()
        keys = []
        if request.claims and self.idempotency.store.shared:
            await self.idempotency.mark_sending(request.claims)
        elif request.claims:
            keys = [claim.answer_with(reply) for claim, reply in request.keyed_replies(outcomes)]
        if batches:
            await spool.accept(batches, request.caller, request.options.atomic, keys)

    def _send(
        self, request: Request, deadline: float, outcomes: list[Outcome], must_wait: bool
    ) -> Awaitable[object]:
        options, caller, sender = request.options, request.caller, self._sender
        if outcomes[0].receipt is not None:  # of an earlier attempt
            return sender.send_in_order(outcomes, caller, deadline)
        if options.independent:
            return sender.send_independent(outcomes, caller)
        if options.atomic:
            return sender.send_atomic(outcomes, caller)
        if options.detached and not must_wait:
            return self._send_detached(outcomes[0], request)
        if len(outcomes) == 1:
            return sender.send(outcomes[0], caller)
        return sender.send_in_order(outcomes, caller, deadline)

    async def _send_detached(self, outcome: Outcome, request: Request) -> None:
        def count(delivery: asyncio.Task[Receipt]) -> None:
            if not delivery.cancelled():
                final = Outcome(outcome.messages, {}, delivery.result(), Stage.WRITTEN)
                self.observers.count_outcome(final, request.caller)

        if delivery := await self._sender.send_detached(outcome, request.caller, request.reservation):
            delivery.add_done_callback(count)


def _add_trace(batch: Batch, trace: Headers) -> None:
    before: Sequence[Headers] = batch.headers or [[]] * len(batch.values)
    bare = [header for header in trace if header[0] != "baggage"]
    batch.headers = [
        own if "traceparent" in (names := dict(own)) else own + (bare if "baggage" in names else trace)
        for own in before
    ]


def _no_reply(outcomes: list[Outcome]) -> Reply:
    raise AssertionError("each of the requests that went together has its own reply")
