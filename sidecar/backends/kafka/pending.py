"""Records that a producer holds, and the receipt that their delivery reports add up to."""

import asyncio
from copy import deepcopy
from typing import NamedTuple

from confluent_kafka import KafkaError
from msgspec import Struct
from msgspec.structs import replace

from sidecar.backends.kafka.failures import NEVER_SENT, UNREPORTED, failure_for
from sidecar.core import Messages, Receipt


class Delivery(NamedTuple):
    receipt: Receipt
    errors: dict[int, KafkaError]  # what is behind the receipt's failures


class PendingSend(Struct, eq=False):
    """Collects delivery reports in any order."""

    messages: Messages
    deadline: float
    queued_at: float
    done: asyncio.Future[None]  # at the last report, or else at the deadline
    waiting: int  # for so many reports
    partitions: list[int]
    offsets: list[int]
    errors: dict[int, KafkaError]
    read_timestamps: bool = False
    timestamps: list[int] | None = None
    ordered: bool = False  # whether later sends must not overtake it
    throttling: str = ""  # for the errors of a send that ran out of time under a quota
    stalled_partitions: set[int | None] | None = None
    eventual: asyncio.Future[Receipt] | None = None
    handed_at: float = 0  # to librdkafka
    taken_back: list[int] | None = None  # the records that an earlier producer left to this one
    finished: bool = False

    @property
    def give_up_at(self) -> float:
        return self.deadline + self.messages.keep_trying_for

    def finish(self) -> None:
        """No more reports are expected."""
        self.finished = True
        if not self.done.done():
            self.done.set_result(None)
        elif self.eventual is not None and not self.eventual.done():
            self.eventual.set_result(self.delivery().receipt)

    def drop_unsent(self) -> None:
        """For a send that librdkafka has not been given."""
        self.errors |= dict.fromkeys(self.unreported(), NEVER_SENT)
        self.waiting = 0

    def take_back(self) -> bool:
        """Makes the failed records wait again, if sending them can neither double nor reorder any."""
        if self.waiting or self.done.done() or any(error is not NEVER_SENT for error in self.errors.values()):
            return False
        if self._so_far().receipt.overtaken():
            return False
        self.taken_back, self.waiting = sorted(self.errors), len(self.errors)
        self.errors, self.handed_at, self.stalled_partitions = {}, 0, None
        return True

    def unreported(self) -> list[int]:
        return [i for i, offset in enumerate(self.offsets) if offset == -1 and i not in self.errors]

    def delivery(self) -> Delivery:
        """As things stand. Later reports change only what its receipt has as `eventual`."""
        delivery = self._so_far()
        if not self.finished:
            delivery.receipt.eventual = self.eventual = self.done.get_loop().create_future()
        return delivery

    def _so_far(self) -> Delivery:
        errors = dict.fromkeys(self.unreported() if self.waiting else (), UNREPORTED) | self.errors
        failures = {
            index: failure_for(self.messages.topic, errors[index], self.throttling)
            for index in sorted(errors)
        }
        receipt = Receipt(
            self.partitions[:], self.offsets[:], failures, self.timestamps and self.timestamps[:]
        )
        return Delivery(receipt, errors)


def placed(messages: Messages, partitions: list[int], indexes: list[int]) -> Messages:
    """Those records, to send again. One without a key goes back to the partition that it was given."""
    part = messages.only(indexes)
    asked = part.partitions or [None] * len(indexes)
    part.partitions = [
        partitions[index] if partitions[index] >= 0 else partition
        for index, partition in zip(indexes, asked, strict=True)
    ]
    return part


def absorb(receipt: Receipt, indexes: list[int], part: Receipt) -> None:
    """Takes in the receipt for some of the records, and what will yet become of them."""
    receipt.absorb(indexes, part)
    if part.eventual is None:
        return
    final = replace(deepcopy(replace(receipt, failures={}, eventual=None)), failures=dict(receipt.failures))
    receipt.eventual = eventual = part.eventual.get_loop().create_future()

    def resolve(resolved: asyncio.Future[Receipt]) -> None:
        final.absorb(indexes, resolved.result())
        if not eventual.done():
            eventual.set_result(final)

    part.eventual.add_done_callback(resolve)
