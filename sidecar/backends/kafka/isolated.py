"""Sending one request's records with no other request's beside them, so that a refusal is its own."""

from collections.abc import Awaitable, Callable

from sidecar.backends.kafka.failures import BATCH_REFUSED, TOO_LARGE, failure_for, find_culprit, refusal
from sidecar.backends.kafka.limits import BATCH_OVERHEAD, MAX_RECORD_OVERHEAD, TopicLimits, record_bytes
from sidecar.backends.kafka.producer import UNSENT, PendingSend
from sidecar.core import OVERTAKEN, Failure, Messages, Receipt
from sidecar.errors import Cause

STEP_RECORDS = 500  # few enough to be queued within one linger, and so to stand or fall together


async def send_isolated(
    send_part: Callable[[Messages], Awaitable[PendingSend]],
    messages: Messages,
    pending: list[int],
    receipt: Receipt,
    limits: TopicLimits,
) -> None:
    """Sends the pending records a batch at a time, in order, and writes what became of them in the receipt.

    They must be among the receipt's failures to begin with.
    """
    most = STEP_RECORDS
    while pending := _keeping_order(pending, receipt):
        step, size = _next_step(messages, pending[:most], limits.batch_bytes)
        part = messages.only(step)
        # A record without a key must go back to the partition that its neighbours reached.
        asked = part.partitions or [None] * len(step)
        part.partitions = [
            receipt.partitions[i] if receipt.partitions[i] >= 0 else p
            for i, p in zip(step, asked, strict=True)
        ]
        send = await send_part(part)
        send.receipt.failures = {at: failure_for(messages.topic, error) for at, error in send.errors.items()}
        receipt.absorb(step, send.receipt)
        refused = {step[at]: error for at, error in send.errors.items() if error.code() in BATCH_REFUSED}
        if len(refused) < len(send.errors):
            return  # the broker is in trouble, and the rest stay unsent
        pending = sorted(refused) + pending[len(step) :]
        if not refused:
            continue
        culprit = find_culprit(messages, refused, limits)
        if culprit is None:
            most = max(1, len(refused) // 2)
            if any(error.code() in TOO_LARGE for error in refused.values()):
                limits.fit_batches_under(size - 1)
            if len(step) == 1:
                return
            continue
        receipt.failures[culprit] = refusal(messages, culprit, refused[culprit], limits)
        pending.remove(culprit)
        most = STEP_RECORDS
        if not messages.independent:
            bystander = Failure(
                Cause.UNAVAILABLE, f"not written, because the broker refused records[{culprit}]"
            )
            receipt.failures |= dict.fromkeys(pending, bystander)
            return


def unsent_receipt(messages: Messages) -> Receipt:
    return Receipt.failed(len(messages.values), failure_for(messages.topic, UNSENT))


def _keeping_order(pending: list[int], receipt: Receipt) -> list[int]:
    if any(receipt.partitions[index] >= 0 for index in pending[:STEP_RECORDS]):
        overtaken = receipt.overtaken().intersection(pending)
        receipt.failures |= dict.fromkeys(overtaken, OVERTAKEN)
        return [index for index in pending if index not in overtaken]
    return pending


def _next_step(messages: Messages, candidates: list[int], batch_bytes: int) -> tuple[list[int], int]:
    size = BATCH_OVERHEAD
    for count, index in enumerate(candidates):
        grown = size + record_bytes(messages, index) + MAX_RECORD_OVERHEAD // 3
        if count and grown > batch_bytes:
            return candidates[:count], size
        size = grown
    return candidates, size
