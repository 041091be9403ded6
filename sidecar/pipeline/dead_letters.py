"""Records that do not fit their topic, sent as they came to the topic that its `dead_letter` names."""

from collections.abc import Awaitable, Callable

from sidecar.core import NULL, Batch, DeadLetter, Failure, Headers, Messages, Outcome, Receipt, Stage
from sidecar.errors import Cause, RefusedRecord, SidecarError, sentence

_BEHIND = Failure(Cause.UNAVAILABLE, "not sent, because a dead letter of its request was not written")


class Diversion:
    """One batch's outcome as two: its dead letters, and the rest."""

    def __init__(self, batch: Batch, outcome: Outcome, topic: str) -> None:
        """Takes the bad records out of the outcome's `refused`. Needs the batch's text."""
        self.outcome = outcome
        errors = {i: error for i, error in outcome.refused.items() if isinstance(error, RefusedRecord)}
        self._dead = sorted(errors)
        self._kept = [index for index in range(len(batch.values)) if index not in errors]
        for index in self._dead:
            del outcome.refused[index]
        outcome.dead_letters = {i: DeadLetter(topic, _reason(errors[i])) for i in self._dead}
        letters = Messages(
            topic,
            [_key(batch, index) for index in self._dead],
            [bytes(batch.values[index]) for index in self._dead],  # never null, which would delete its key
            headers=[_headers(batch, index, errors[index]) for index in self._dead],
        )
        letters.size = letters.measure()
        self.letters = Outcome(letters, {})
        refused = {
            at: outcome.refused[index] for at, index in enumerate(self._kept) if index in outcome.refused
        }
        self.rest = Outcome(outcome.messages.only(self._kept), refused) if self._kept else None

    def parts(self) -> list[tuple[list[int], Outcome]]:
        return [(self._dead, self.letters), *([(self._kept, self.rest)] if self.rest else [])]

    def split_receipt(self) -> None:
        """For a retry, whose outcome starts with the earlier attempt's receipt."""
        if self.outcome.receipt is not None:
            for indexes, part in self.parts():
                part.receipt = self.outcome.receipt.only(indexes)

    def join(self) -> None:
        outcome, count = self.outcome, len(self.outcome.messages.values)
        outcome.stage = (self.rest or self.letters).stage
        receipt = Receipt([-1] * count, [-1] * count, {})
        for indexes, part in self.parts():
            outcome.refused |= {indexes[at]: error for at, error in part.refused.items()}
            if part.receipt is not None:
                receipt.absorb(indexes, part.receipt)
        if outcome.stage is Stage.WRITTEN:
            outcome.receipt = receipt


async def send_diverted(
    outcomes: list[Outcome],
    diversions: list[Diversion],
    send: Callable[[list[Outcome], bool], Awaitable[object]],
    *,
    together: bool,
    independent: bool,
) -> None:
    """Dead letters go first, so that a request whose dead letter fails has written nothing else.

    `send` is also told whether it must wait for the broker.
    `together` is for a way of sending that is all or nothing.
    """
    rests = {id(diversion.outcome): diversion.rest for diversion in diversions}
    letters = [diversion.letters for diversion in diversions]
    rest = [kept for outcome in outcomes if (kept := rests.get(id(outcome), outcome))]
    for diversion in diversions:
        diversion.split_receipt()
    if together:
        await send(letters + rest, False)
    else:
        await send(letters, True)
        if not independent and any(part.receipt and part.receipt.failures for part in letters):
            _fail(rest, _BEHIND)
        elif rest:
            try:
                await send(rest, False)
            except SidecarError as error:  # raising would say that nothing was written
                _fail(rest, Failure(error.cause, error.message))
    for diversion in diversions:
        diversion.join()


def _fail(outcomes: list[Outcome], failure: Failure) -> None:
    for outcome in outcomes:
        outcome.receipt = outcome.receipt or Receipt.failed(len(outcome.messages.values), failure)
        outcome.stage = Stage.WRITTEN


def _key(batch: Batch, index: int) -> bytes | None:
    key = batch.keys[index]
    return None if key is NULL or (key == NULL and not batch.key_ref.raw) else bytes(key)


def _reason(error: SidecarError) -> str:
    return sentence(error.path, error.problem, error.remedy)


def _headers(batch: Batch, index: int, error: SidecarError) -> Headers:
    about = {"topic": batch.topic, "cause": error.cause.value, "reason": _reason(error)}
    for name, column in (("partition", batch.partitions), ("timestamp", batch.timestamps)):
        if column and column[index] is not None:  # the other topic may refuse them as its own
            about[name] = str(column[index])
    own = batch.headers[index] if batch.headers else []
    return [*own, *((f"dead_letter.{name}", text.encode()) for name, text in about.items())]
