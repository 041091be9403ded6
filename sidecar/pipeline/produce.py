"""A request's way from its batches to its reply: authorise, reserve, encode, check and send."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic

from sidecar.backends import Backend
from sidecar.core import NULL, Batch, Caller, Failure, Headers, Messages, Outcome, Receipt, Reply, Stage
from sidecar.errors import OUTAGES, RefusedRecord, SidecarError
from sidecar.pipeline import singles
from sidecar.pipeline.audit import Audit
from sidecar.pipeline.capacity import Capacity, Reservation
from sidecar.pipeline.columns import count_headers
from sidecar.pipeline.correlation import add_ids, derived_ids, fresh_ids
from sidecar.pipeline.dead_letters import Diversion, send_diverted
from sidecar.pipeline.encode import MAX_ERRORS, Encoder, Encoding
from sidecar.pipeline.idempotency import Idempotency
from sidecar.pipeline.observers import Observers
from sidecar.pipeline.request import INDEPENDENT, PLAIN, Request, blank
from sidecar.pipeline.send import Destination, Sender, check
from sidecar.pipeline.spool import Spool
from sidecar.pipeline.unresolved import eventuals
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.writers import Writers
from sidecar.state.opening import State
from sidecar.state.record_ids import add_record_ids

# What Python's objects take for each, from parsing to the reply.
RECORD_BYTES = 450
HEADER_BYTES = 130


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
        self._names = backend.names
        self._timeout = backend.delivery_timeout
        self._encoder = Encoder(settings, self.writers)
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
        self._reserve(request)
        spool = None
        if self._spools and not (options.dry_run or earlier):
            spool = self._spool_for([batch.topic for batch in request.batches])
        outcomes, diversions = await self._prepare(request, deadline, spool or self.broker)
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

    def _reserve(self, request: Request) -> None:
        """Before any work is spent on records that there is no room for."""
        records = headers = size = 0
        for batch in request.batches:
            if batch.needs_ids and request.claims:  # it has one key, or one for each record
                seeds = [(claim.entry.first_seen_ms, claim.key) for claim in request.claims]
                add_ids(batch, derived_ids(seeds, range(records, records + len(batch.values) // len(seeds))))
            elif batch.needs_ids:
                add_ids(batch, fresh_ids(len(batch.values)))
            records += len(batch.values)
            headers += count_headers(batch.headers or ())
            size = max(size, batch.size)
        broker, reservation = self.broker, request.reservation
        overhead = records * (RECORD_BYTES + broker.record_overhead_bytes)
        overhead += headers * (HEADER_BYTES + broker.header_overhead_bytes)
        topics = frozenset([self._names.canonical(batch.topic) for batch in request.batches])
        reservation.assign(request.caller.name, topics)
        reservation.grow(max(0, size - reservation.payload), records, overhead)

    async def _prepare(
        self, request: Request, deadline: float, destination: Destination
    ) -> tuple[list[Outcome], list[Diversion]]:
        encoding = Encoding(request.reservation, deadline, destination)
        outcomes = await self._encode(request, encoding)
        if encoding.unregistered and not request.options.dry_run:
            # A new version changes latest for everyone, so it waits until the records are known to be good.
            encoding = Encoding(request.reservation, deadline, destination, register=True)
            outcomes = await self._encode(request, encoding, tried=outcomes)
        diversions = []
        for batch, outcome in zip(request.batches, outcomes, strict=True):
            topic = outcome.refused and self._settings.topic(batch.topic).dead_letter
            if topic and any(isinstance(error, RefusedRecord) for error in outcome.refused.values()):
                diversions.append(Diversion(batch, outcome, topic))
                encoding.size += diversions[-1].letters.messages.size
        for batch in request.batches:
            batch.keys = batch.values = [NULL] * len(batch.values)  # their text is a view of the whole body
        request.reservation.take(encoding.size - request.reservation.payload)
        return outcomes, diversions

    async def _encode(
        self, request: Request, encoding: Encoding, tried: list[Outcome] | None = None
    ) -> list[Outcome]:
        options, several = request.options, len(request.batches) > 1
        outcomes: list[Outcome] = []
        spooled = encoding.destination is self.spool
        errors: list[SidecarError] = []  # that refuse the whole request
        for at, batch in enumerate(request.batches):
            if tried and len(tried[at].refused) == len(batch.values):
                outcomes.append(tried[at])
                continue
            diverts = self._settings.topic(batch.topic).dead_letter is not None
            one_by_one = options.independent or diverts
            encoding.errors_left = math.inf if one_by_one else MAX_ERRORS - len(errors)
            try:
                outcome = await self._encoder.encode(batch, encoding)
                if outcome.refused and not one_by_one:
                    errors += [
                        outcome.refused[i].but(batch=at if several else None) for i in sorted(outcome.refused)
                    ]
                elif spooled:
                    add_record_ids(outcome.messages)
                    await check(encoding.destination, outcome, one_by_one=one_by_one)
                # A lone batch is checked as it is sent, unless something must know before.
                elif options.dry_run or encoding.unregistered or diverts or (several and not one_by_one):
                    await check(self.broker, outcome, one_by_one=one_by_one)
            except SidecarError as error:
                if not options.independent:
                    errors = errors or [error.but(batch=at if several else None)]
                    break
                outcome = Outcome(blank(batch), dict.fromkeys(range(len(batch.values)), error.but()))
            if len(errors) >= MAX_ERRORS:
                break
            outcomes.append(outcome)
        if errors:
            raise errors[0].but(others=errors[1:])
        return outcomes


def _add_trace(batch: Batch, trace: Headers) -> None:
    before: Sequence[Headers] = batch.headers or [[]] * len(batch.values)
    bare = [header for header in trace if header[0] != "baggage"]
    batch.headers = [
        own if "traceparent" in (names := dict(own)) else own + (bare if "baggage" in names else trace)
        for own in before
    ]


def _no_reply(outcomes: list[Outcome]) -> Reply:
    raise AssertionError("each of the requests that went together has its own reply")
