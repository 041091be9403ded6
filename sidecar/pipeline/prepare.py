"""All that comes before a request's first record is sent: ids, room in memory, encoding and checks."""

import math

from sidecar.backends import Backend
from sidecar.core import NULL, Outcome
from sidecar.errors import RefusedRecord, SidecarError
from sidecar.pipeline.columns import count_headers
from sidecar.pipeline.correlation import add_ids, derived_ids, fresh_ids
from sidecar.pipeline.dead_letters import Diversion
from sidecar.pipeline.encode import MAX_ERRORS, Encoder, Encoding
from sidecar.pipeline.request import Request, blank
from sidecar.pipeline.send import Destination, check
from sidecar.serializers.writers import Writers
from sidecar.state.record_ids import add_record_ids

# What Python's objects take for each, from parsing to the reply.
RECORD_BYTES = 450
HEADER_BYTES = 130


class Preparer:
    def __init__(self, backend: Backend, writers: Writers) -> None:
        self._settings = backend.settings
        self._broker = backend.broker
        self._names = backend.names
        self._encoder = Encoder(backend.settings, writers)

    def reserve(self, request: Request) -> None:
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
        broker, reservation = self._broker, request.reservation
        overhead = records * (RECORD_BYTES + broker.record_overhead_bytes)
        overhead += headers * (HEADER_BYTES + broker.header_overhead_bytes)
        topics = frozenset([self._names.canonical(batch.topic) for batch in request.batches])
        reservation.assign(request.caller.name, topics)
        reservation.grow(max(0, size - reservation.payload), records, overhead)

    async def prepare(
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
        spooled = encoding.destination is not self._broker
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
                    await check(self._broker, outcome, one_by_one=one_by_one)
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
