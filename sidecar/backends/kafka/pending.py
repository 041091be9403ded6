"""Records that a producer holds, and the receipt that their delivery reports add up to."""

import asyncio
from copy import deepcopy
from typing import NamedTuple

from confluent_kafka import KafkaError
from msgspec.structs import replace

from sidecar.backends.kafka.failures import UNREPORTED, failure_for
from sidecar.core import Messages, Receipt


class Delivery(NamedTuple):
    receipt: Receipt
    errors: dict[int, KafkaError]  # what is behind the receipt's failures


class PendingSend:
    """Collects delivery reports in any order. `done` resolves at the last, or else at the deadline."""

    # Most sends keep these as they are.
    ordered = False  # whether later sends must not overtake it
    throttling = ""  # for the errors of a send that ran out of time under a quota
    timestamps: list[int] | None = None
    stalled_partitions: set[int | None] | None = None
    _eventual: asyncio.Future[Receipt] | None = None
    _finished = False

    def __init__(self, messages: Messages, deadline: float, done: asyncio.Future[None]) -> None:
        self.messages = messages
        self.waiting = len(messages.values)
        self.partitions = [-1] * self.waiting
        self.offsets = [-1] * self.waiting
        self.errors: dict[int, KafkaError] = {}
        self.deadline = deadline
        self.queued_at = 0.0
        self.done = done

    @property
    def give_up_at(self) -> float:
        return self.deadline + self.messages.keep_trying_for

    def stop_waiting(self) -> None:
        if not self.done.done():
            self.done.set_result(None)

    def finish(self) -> None:
        """No more reports are expected."""
        self._finished = True
        self.stop_waiting()
        if self._eventual is not None and not self._eventual.done():
            self._eventual.set_result(self.delivery().receipt)

    def unreported(self) -> list[int]:
        return [i for i, offset in enumerate(self.offsets) if offset == -1 and i not in self.errors]

    def delivery(self) -> Delivery:
        """As things stand. Later reports do not change it."""
        if not self.waiting and not self.errors:
            return Delivery(Receipt(self.partitions, self.offsets, {}, self.timestamps), self.errors)
        errors = dict.fromkeys(self.unreported(), UNREPORTED) | self.errors
        failures = {
            index: failure_for(self.messages.topic, errors[index], self.throttling)
            for index in sorted(errors)
        }
        receipt = Receipt(
            self.partitions[:], self.offsets[:], failures, self.timestamps and self.timestamps[:]
        )
        if not self._finished:
            receipt.eventual = self._eventual = self.done.get_loop().create_future()
        return Delivery(receipt, errors)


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
