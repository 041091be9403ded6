"""Sending one request's records with no other request's beside them, so that a refusal is its own."""

from collections.abc import Awaitable, Callable
from time import monotonic

from msgspec.structs import replace

from sidecar import metrics
from sidecar.backends.kafka.failures import (
    BATCH_REFUSED,
    TOO_LARGE,
    UNSENT,
    failure_for,
    find_culprit,
    refusal,
)
from sidecar.backends.kafka.limits import BATCH_OVERHEAD, MAX_RECORD_OVERHEAD, TopicLimits, record_bytes
from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.pending import Delivery, absorb, placed
from sidecar.backends.kafka.pool import Lease, ProducerPool
from sidecar.backends.kafka.producers import NEVER_TIMES_OUT, Producers
from sidecar.backends.kafka.routing import Router
from sidecar.backends.kafka.topic import Topic
from sidecar.core import OVERTAKEN, Failure, Messages, Receipt
from sidecar.errors import Cause, SidecarError, Unavailable

STEP_RECORDS = 500  # few enough to be queued within one linger, and so to stand or fall together
_PROPERTIES = NEVER_TIMES_OUT | {"linger.ms": 5}
_POOL_SIZE = 6


class IsolatedSender:
    def __init__(self, producers: Producers, router: Router, metadata: TopicMetadata) -> None:
        self.pool = ProducerPool("isolated", 1, _POOL_SIZE, router, metadata)
        self._producers = producers
        self._metadata = metadata

    async def resend(self, messages: Messages, topic: Topic, receipt: Receipt, deadline: float) -> None:
        """For records that were rejected or purged along with other requests' records."""
        topic.limits.distrust()
        rejected = sorted(receipt.failures)
        metrics.records_resent[()] += len(rejected)
        try:
            lease = await self.pool.acquire(
                [placed(messages, receipt.partitions, rejected)], [topic], deadline
            )
        except SidecarError:
            return  # the receipt already says that they were not written
        try:
            await self.send(lease, messages, topic, receipt, deadline)
        finally:
            self.pool.release(lease)

    async def send(
        self, lease: Lease, messages: Messages, topic: Topic, receipt: Receipt, deadline: float
    ) -> None:
        """Sends the receipt's failed records."""
        pool, metadata = self.pool, self._metadata

        async def send_part(part: Messages) -> Delivery:
            if monotonic() >= deadline:
                raise Unavailable("kafka.delivery_timeout passed", remedy=metadata.throttling())
            # In an outage, those who waited for their turn fail quickly.
            await metadata.before(deadline, metadata.find(topic.name))
            producer = lease.producer or pool.reuse(lease)
            while True:
                if producer is None or producer.retired:
                    producer = pool.assign(lease, self._producers.add(_PROPERTIES))
                await producer.prefetch_metadata(topic.name, topic.partitions, deadline)
                if not producer.retired:
                    break
            if part.keep_trying_for and not pool.may_keep_trying(lease):
                part = replace(part, keep_trying_for=0)
            send = producer.send(part, deadline, read_timestamps=topic.limits.stamps_records is not False)
            await send.done
            delivery = send.delivery()
            if any(error.code() not in BATCH_REFUSED for error in delivery.errors.values()):
                self._producers.forget(topic.name)
            return delivery

        await send_isolated(send_part, messages, sorted(receipt.failures), receipt, topic.limits)


async def send_isolated(
    send_part: Callable[[Messages], Awaitable[Delivery]],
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
        try:
            sent, errors = await send_part(placed(messages, receipt.partitions, step))
        except SidecarError as error:
            receipt.failures |= dict.fromkeys(pending, Failure(error.cause, error.message))
            return
        absorb(receipt, step, sent)
        refused = {step[at]: error for at, error in errors.items() if error.code() in BATCH_REFUSED}
        if len(refused) < len(errors):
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
