"""Requests of one record that arrive in one turn of the loop cross the pipeline together."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from time import monotonic

from sidecar.core import NULL, Batch, Caller, Outcome
from sidecar.errors import Cause, SidecarError
from sidecar.pipeline.columns import joined, messages_between, receipt_between
from sidecar.pipeline.request import Claim
from sidecar.tasks import spawn

MAX_BYTES = 16 * 1024  # of a body; a larger one has little to gain
MAX_TOGETHER = 256
STALLED_SECONDS = 0.5  # after which one partition may be holding up the records of the others

_Waiting = list[tuple[Batch, "asyncio.Future[list[Outcome]]", Sequence[Claim]]]
_Deliver = Callable[[Batch, Caller, list[Claim]], Awaitable[Outcome]]


class Singles:
    def __init__(self, deliver: _Deliver, max_together: int) -> None:
        """`deliver` takes records that stand or fall alone."""
        self._loop = asyncio.get_running_loop()
        self._deliver = deliver
        self._max_together = max_together
        self._gathering: dict[Hashable, _Waiting] = {}
        self._under_way: dict[str, dict[int, float]] = {}  # each topic's groups and their starts, in order

    def add(self, batch: Batch, caller: Caller, claims: Sequence[Claim]) -> "asyncio.Future[list[Outcome]]":
        """The future gives, or raises, what the request would have got alone."""
        # A null needs no schema, so it must not share the look-up, or the refusal, of what does.
        kind = (
            batch.topic,
            caller.name,
            batch.key_ref,
            batch.value_ref,
            batch.keys[0] == NULL,
            batch.values[0] == NULL,
            batch.needs_ids,
            not claims,
            batch.bytes_encoding,
            batch.default_bytes_encoding,
        )
        waiting = self._gathering.get(kind)
        if waiting is None or len(waiting) >= self._max_together:
            waiting, starts = [], self._under_way.get(batch.topic)
            if not starts or monotonic() - next(iter(starts.values())) < STALLED_SECONDS:
                self._gathering[kind] = waiting
            spawn(self._run(kind, waiting, caller))
        answer: asyncio.Future[list[Outcome]] = asyncio.Future(loop=self._loop)
        waiting.append((batch, answer, claims))
        return answer

    async def _run(self, kind: Hashable, waiting: _Waiting, caller: Caller) -> None:
        if self._gathering.get(kind) is waiting:
            del self._gathering[kind]
        batch = joined([batch for batch, _, _ in waiting])
        batch.headers_size = None
        starts = self._under_way.setdefault(batch.topic, {})
        starts[id(waiting)] = monotonic()
        try:
            outcome = await self._deliver(batch, caller, [claim for _, _, own in waiting for claim in own])
        except Exception as error:
            for _, answer, _ in waiting:
                if not answer.done():
                    answer.set_exception(error.but() if isinstance(error, SidecarError) else error)
            return
        finally:
            del starts[id(waiting)]
            if not starts:
                del self._under_way[batch.topic]
        messages, receipt, refused = outcome.messages, outcome.receipt, outcome.refused
        dead_letters = outcome.dead_letters
        for index, (batch, answer, claims) in enumerate(waiting):
            if answer.done():  # its handler was cancelled, at shutdown
                continue
            if index not in refused:
                own = Outcome(
                    messages_between(messages, index, index + 1),
                    {},
                    receipt and receipt_between(receipt, index, index + 1),
                    outcome.stage,
                    {0: dead_letters[index]} if dead_letters and index in dead_letters else None,
                )
                answer.set_result([own])
            elif refused[index].cause is Cause.TOO_LARGE and len(waiting) > 1:  # perhaps only together
                spawn(self._run(None, [(batch, answer, claims)], caller))
            else:
                answer.set_exception(refused[index].but(index=None if refused[index].index is None else 0))
