"""Records whose outcome is unknown for now, because the broker's client is still trying them.

Receipts are cut and joined on their way to a reply. A record's failure stays with it throughout, so that is
where the way to its final outcome is kept.
"""

import asyncio

from sidecar.core import Failure, Outcome, Receipt
from sidecar.errors import Cause


class Unresolved(Failure, frozen=True, gc=False):
    eventual: "asyncio.Future[Receipt]"
    index: int  # of the record in that receipt

    # A reply is worded by whether its records all failed alike.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Failure) and (self.cause, self.message) == (other.cause, other.message)

    def __hash__(self) -> int:
        return hash((self.cause, self.message))


def mark_unresolved(receipt: Receipt) -> list[int]:
    """Gives the indexes of those records."""
    assert receipt.eventual is not None
    unknown = {
        index: Unresolved(failure.cause, failure.message, receipt.eventual, index)
        for index, failure in receipt.failures.items()
        if failure.cause is Cause.OUTCOME_UNKNOWN
    }
    receipt.failures = receipt.failures | unknown
    return sorted(unknown)


def eventuals(outcomes: list[Outcome]) -> set[asyncio.Future[Receipt]]:
    return {
        failure.eventual
        for outcome in outcomes
        if outcome.receipt
        for failure in outcome.receipt.failures.values()
        if isinstance(failure, Unresolved)
    }


async def resolve(outcomes: list[Outcome]) -> None:
    """Waits for the final outcomes, and puts them in the receipts."""
    await asyncio.wait(eventuals(outcomes))
    for receipt in filter(None, (outcome.receipt for outcome in outcomes)):
        for index, failure in list(receipt.failures.items()):
            if isinstance(failure, Unresolved):
                receipt.absorb([index], failure.eventual.result().only([failure.index]))
