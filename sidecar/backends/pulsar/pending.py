"""What became of each record of one send, and how long its caller waits to hear."""

import asyncio

from sidecar.backends.pulsar.batching import RecordGroup
from sidecar.backends.pulsar.metadata import Topic
from sidecar.core import Failure, Messages, Receipt
from sidecar.errors import Cause

MAX_TRYING_SECONDS = 3 * 3600  # by default the broker forgets what a producer sent after 6 hours
UNSENT = Failure(Cause.UNAVAILABLE, "not written, because the Pulsar broker was not taking messages")


def unconfirmed(reason: str) -> Failure:
    return Failure(
        Cause.OUTCOME_UNKNOWN,
        f"the broker did not confirm this record, which may or may not be written: {reason}",
    )


class PendingSend:
    """One send's records, from queueing until each has an outcome."""

    __slots__ = ("_outcome", "_receipt", "_unsettled", "answer", "deadline", "groups", "messages", "topic")

    def __init__(self, messages: Messages, topic: Topic, groups: list[RecordGroup], deadline: float) -> None:
        self.messages = messages
        self.topic = topic
        self.groups = groups
        self.deadline = deadline
        self.answer: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._outcome = self.answer  # or, once that is given, its receipt's `eventual`
        self._receipt = self._blank_receipt()
        self._unsettled = len(groups)

    @property
    def settled(self) -> bool:
        return not self._unsettled

    def confirm(self, group: RecordGroup, ledger: int, entry: int, first_in_batch: int) -> None:
        if group.settled:
            return
        partition = group.partition
        partitions, ids = self._receipt.partitions, self._receipt.message_ids
        assert ids is not None
        stem = f"{ledger}:{entry}:{partition if self.topic.partitioned else -1}:"  # as Java prints it
        for position, index in enumerate(group.indexes, first_in_batch):
            partitions[index] = partition
            ids[index] = f"{stem}{position}"
        self._settle(group)

    def fail(self, group: RecordGroup, failure: Failure) -> None:
        if not group.settled:
            _note_failure(self._receipt, group, failure)
            self._settle(group)

    def give_up(self, reason: str) -> None:
        unknown = unconfirmed(reason)
        for group in self.groups:
            self.fail(group, unknown if group.sent else UNSENT)

    def time_out(self) -> None:
        """Answers the caller. Records that were sent may be tried further, where that cannot double them."""
        if self._outcome is not self.answer or not (
            self.messages.keep_trying_for and self.topic.deduplicates
        ):
            return self.give_up("Timeout")
        for group in self.groups:
            if not group.sent:
                self.fail(group, UNSENT)
        if self.settled:
            return None
        self.deadline += min(self.messages.keep_trying_for, MAX_TRYING_SECONDS)
        self._outcome = asyncio.get_running_loop().create_future()
        so_far = self._blank_receipt()
        so_far.absorb(list(range(len(so_far.offsets))), self._receipt)
        so_far.eventual = self._outcome
        unknown = unconfirmed("Timeout")
        for group in self.groups:
            if not group.settled:
                _note_failure(so_far, group, unknown)
        if not self.answer.done():
            self.answer.set_result(so_far)
        return None

    def _blank_receipt(self) -> Receipt:
        count = len(self.messages.values)
        return Receipt([-1] * count, [-1] * count, {}, message_ids=[""] * count, stored=self.topic.persistent)

    def _settle(self, group: RecordGroup) -> None:
        group.settled = True
        self._unsettled -= 1
        if not self._unsettled and not self._outcome.done():
            self._outcome.set_result(self._receipt)


def _note_failure(receipt: Receipt, group: RecordGroup, failure: Failure) -> None:
    for index in group.indexes:
        receipt.partitions[index] = group.partition
        receipt.failures[index] = failure
