"""Requests of one record that arrive in one turn of the loop cross the pipeline together."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from sidecar.core import NULL, Batch, Caller, Outcome, Reply, ReplyEach
from sidecar.errors import Cause, SidecarError
from sidecar.pipeline.columns import joined, messages_between, receipt_between
from sidecar.pipeline.request import Claim, Request
from sidecar.tasks import spawn

MAX_BYTES = 16 * 1024  # of a body; a larger one has little to gain
MAX_TOGETHER = 256
STALLED_SECONDS = 0.5  # after which one partition may be holding up the records of the others
_KEYED_GATHERING_SECONDS = 0.003

_Answer = asyncio.Future[list[Outcome] | Reply]
_Deliver = Callable[[Batch, "Group"], Awaitable[Outcome]]
_Store = Callable[[list[Claim], list[Reply]], Awaitable[object]]


class Group(Struct, gc=False):
    caller: Caller
    reply_each: ReplyEach | None
    batches: list[Batch]
    answers: list[_Answer]
    claims: list[Claim]  # one for each, or none


class Singles:
    def __init__(self, deliver: _Deliver, store: _Store, max_together: int) -> None:
        """`deliver` takes records that stand or fall alone, and `store` the replies for their keys."""
        self._loop = asyncio.get_running_loop()
        self._deliver = deliver
        self._store = store
        self._max_together = max_together
        self._gathering: dict[Hashable, Group] = {}
        self._under_way: dict[str, dict[int, float]] = {}  # each topic's groups and their starts, in order

    def add(self, batch: Batch, request: Request) -> _Answer:
        """The future gives, or raises, what the request would have got alone."""
        claims = request.claims
        # A null needs no schema, so it must not share the look-up, or the refusal, of what does.
        kind = (
            batch.topic,
            request.caller.name,
            request.reply_each,
            batch.key_ref,
            batch.value_ref,
            batch.keys[0] == NULL,
            batch.values[0] == NULL,
            batch.needs_ids,
            not claims,
            batch.bytes_encoding,
            batch.default_bytes_encoding,
        )
        group = self._gathering.get(kind)
        if group is None or len(group.batches) >= self._max_together:
            group = Group(request.caller, request.reply_each, [], [], [])
            starts = self._under_way.get(batch.topic)
            if not starts or monotonic() - next(iter(starts.values())) < STALLED_SECONDS:
                self._gathering[kind] = group
            spawn(self._run(kind, group))
        answer: _Answer = self._loop.create_future()
        group.batches.append(batch)
        group.answers.append(answer)
        if claims:
            group.claims += claims
        return answer

    async def _run(self, kind: Hashable, group: Group) -> None:
        # Keys take commits, each as dear as ten requests. So they gather while each turn brings more.
        had, until = 1, monotonic() + _KEYED_GATHERING_SECONDS
        while len(group.claims) > had and monotonic() < until:
            had = len(group.claims)
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # one turn to read a request, and one to handle it
        if self._gathering.get(kind) is group:
            del self._gathering[kind]
        batch = joined(group.batches)
        starts = self._under_way.setdefault(batch.topic, {})
        starts[id(group)] = monotonic()
        try:
            outcome = await self._deliver(batch, group)
            mishaps = (
                outcome.refused or outcome.dead_letters or (outcome.receipt and outcome.receipt.failures)
            )
            if mishaps or group.reply_each is None:
                return self._tell_each(group, outcome)
            replies = group.reply_each(batch, outcome)
            del outcome
            if group.claims and not group.claims[0].stored:  # as the spool does
                await self._store(group.claims, replies)
            for answer, reply in zip(group.answers, replies, strict=True):
                if not answer.done():  # else its handler was cancelled, at shutdown
                    answer.set_result(reply)
        except Exception as error:
            for index in range(len(group.answers)):
                self._fail(group, index, error.but() if isinstance(error, SidecarError) else error)
        finally:
            del starts[id(group)]
            if not starts:
                del self._under_way[batch.topic]

    def _tell_each(self, group: Group, outcome: Outcome) -> None:
        messages, receipt, refused = outcome.messages, outcome.receipt, outcome.refused
        dead_letters = outcome.dead_letters
        for index, answer in enumerate(group.answers):
            if answer.done():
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
            else:
                self._fail(
                    group, index, refused[index].but(index=None if refused[index].index is None else 0)
                )

    def _fail(self, group: Group, index: int, error: Exception) -> None:
        if (answer := group.answers[index]).done():
            return
        if isinstance(error, SidecarError) and error.cause is Cause.TOO_LARGE and len(group.answers) > 1:
            # Perhaps only together.
            batches, claims = group.batches[index : index + 1], group.claims[index : index + 1]
            for claim in claims:
                claim.stored = None
            spawn(self._run(None, replace(group, batches=batches, answers=[answer], claims=claims)))
        else:
            answer.set_exception(error)
