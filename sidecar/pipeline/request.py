"""What the pipeline is asked to do."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from sidecar.core import Batch, Caller, Failure, Headers, Messages, Outcome, Receipt, Reply, ReplyEach, Stage
from sidecar.pipeline.capacity import Reservation
from sidecar.state.keys import NO_ENTRY, Change, Entry


class Options(Struct, frozen=True, gc=False):
    dry_run: bool = False
    atomic: bool = False
    detached: bool = False  # answer once the records are queued
    independent: bool = False  # fail records one by one, where the default refuses the whole request


PLAIN = Options()
INDEPENDENT = Options(independent=True)


class IdempotencyKey(Struct, frozen=True, gc=False):
    text: str
    digest: bytes  # of all that a retry must repeat


class Claim(Struct, gc=False):
    """This process's attempt with a key."""

    key: bytes
    entry: Entry  # as it was before the attempt
    # What the store held then, and all that the attempt has put there.
    replaces: tuple[bytes, ...] = (NO_ENTRY,)
    marked: bool = False  # as `sending`
    stored: Reply | None = None  # the reply, once it is on its way to the store
    interim: Reply | None = None  # the 504, while its records are still being tried
    changed: asyncio.Event | None = None  # made by the first to wait

    def change(self, entry: Entry) -> Change:
        change = Change(self.key, entry.packed(), self.replaces)
        self.replaces += (change.entry,)
        return change

    def answered(self, reply: Reply) -> Entry:
        entry = self.entry
        return Entry(entry.digest, entry.first_seen_ms, False, reply.status, reply.body, reply.content_type)

    def answer_with(self, reply: Reply) -> Change:
        """For an attempt that has written, or spooled, all its records."""
        self.stored = reply
        return self.change(self.answered(reply))

    def wake(self) -> None:
        if self.changed is not None:
            self.changed.set()
            self.changed = None


class Request(Struct, gc=False):
    batches: list[Batch]
    caller: Caller
    reservation: Reservation  # holds the body; the pipeline adds the records
    reply: Callable[[list[Outcome]], Reply]  # given an outcome for each batch
    options: Options = PLAIN
    reply_each: ReplyEach | None = None
    trace: Headers | None = None  # for each record that has no trace context of its own
    key: IdempotencyKey | None = None
    turn: Callable[[], Awaitable[None]] | None = None  # awaited between encoding and sending
    claims: Sequence[Claim] = ()  # on its key, or on those of the requests that it is made of

    def failed(self, failure: Failure) -> list[Receipt]:
        return [Receipt.failed(len(batch.values), failure) for batch in self.batches]

    def keyed_replies(self, outcomes: list[Outcome]) -> list[tuple[Claim, Reply]]:
        """For records that are spooled. Of single records that went together, a refused one has none."""
        if not (self.options.independent and self.reply_each):
            return [(self.claims[0], self.reply(outcomes))]
        [outcome] = outcomes
        replies = self.reply_each(self.batches[0], Outcome(outcome.messages, {}, None, outcome.stage))
        return [
            pair
            for at, pair in enumerate(zip(self.claims, replies, strict=True))
            if at not in outcome.refused
        ]

    def reply_from(self, receipts: list[Receipt]) -> Reply:
        """For records that were not encoded."""
        pairs = zip(self.batches, receipts, strict=True)
        return self.reply([Outcome(blank(batch), {}, receipt, Stage.WRITTEN) for batch, receipt in pairs])


def blank(batch: Batch) -> Messages:
    return Messages(batch.topic, [None] * len(batch.values), [None] * len(batch.values))
