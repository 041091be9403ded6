"""All records or none, to a read_committed consumer."""

import asyncio
import uuid
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from msgspec.structs import replace

from sidecar.backends.kafka.failures import BATCH_REFUSED, TOO_LARGE, find_culprit, refusal
from sidecar.backends.kafka.limits import BATCH_OVERHEAD, record_bytes
from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.pending import Delivery
from sidecar.backends.kafka.pool import Lease, ProducerPool
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.producers import Producers
from sidecar.backends.kafka.routing import Router
from sidecar.backends.kafka.topic import Topic
from sidecar.config import KafkaSettings
from sidecar.core import Failure, Messages, Receipt
from sidecar.errors import Cause, Refused, SidecarError, Unavailable, sentence
from sidecar.tasks import spawn

_AT_ONCE, _POOL_SIZE = 4, 12
_ABORT_SECONDS = 2.0
_CALL_SECONDS = 1.0  # a blocking call is resumed this often, so that closing need not wait long
# Nobody shares our transactional id, so only the coordinator fences it, when it aborts on a timeout.
_ABORTED_BY_BROKER = {
    KafkaError._FENCED,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.INVALID_TXN_STATE,
}
_ABORTED = "not written, because the transaction was aborted"


class Transactions:
    def __init__(
        self, settings: KafkaSettings, producers: Producers, router: Router, metadata: TopicMetadata
    ) -> None:
        self.pool = ProducerPool("atomic", _AT_ONCE, _POOL_SIZE, router, metadata)
        self._settings = settings
        self._producers = producers
        self._metadata = metadata
        self._unfinished: set[asyncio.Task[None]] = set()  # aborts and commits whose callers have an answer
        self._closing = False

    def start(self) -> None:
        self._producers.require_possible(self._properties(self._producers.largest_batch))

    async def send(self, batches: list[Messages], topics: list[Topic], deadline: float) -> list[Receipt]:
        while True:
            lease = await self.pool.acquire(batches, topics, deadline)
            try:
                receipts, rest = await self._transact(lease, topics, deadline)
            except BaseException:
                if lease.producer is not None:
                    lease.producer.retire()
                self.pool.release(lease)
                raise
            if rest is None:
                self.pool.release(lease)
            else:
                self._finish_later(lease, rest)
            if receipts:
                return receipts

    async def close(self) -> None:
        self._closing = True
        if self._unfinished:
            await asyncio.wait(self._unfinished)

    def _finish_later(self, lease: Lease, rest: Coroutine[Any, Any, None]) -> None:
        self.pool.end_turn(lease)
        self._unfinished.add(task := spawn(rest))
        task.add_done_callback(self._unfinished.discard)
        task.add_done_callback(lambda _: self.pool.release(lease))

    async def _begin(self, lease: Lease, topics: list[Topic], deadline: float) -> Producer:
        batch_bytes = min(topic.limits.batch_bytes for topic in topics)
        reused = self.pool.reuse(lease, batch_bytes)
        producer = reused or self.pool.assign(lease, self._producers.add(self._properties(batch_bytes)))
        for topic in topics:
            await producer.prefetch_metadata(topic.name, topic.partitions, deadline)
        error = None if reused else await self._call(producer, "init_transactions", deadline)
        if producer.closed:
            raise Unavailable("the sidecar is stopping")
        if error is None:
            try:
                producer.client.begin_transaction()
                return producer
            except KafkaException as problem:
                error = problem.args[0]
        raise _not_started(error, self._settings.transactional_id_prefix)

    def _properties(self, batch_bytes: int) -> dict[str, Any]:
        return {
            # New each time: no state outlives the process, and no two pods can fence each other.
            "transactional.id": f"{self._settings.transactional_id_prefix}-{uuid.uuid4()}",
            # How long read_committed consumers wait if we are killed in a transaction.
            "transaction.timeout.ms": int(self._settings.delivery_timeout * 1000) + 5000,
            "batch.size": batch_bytes,
            "retry.backoff.ms": 100,
        }

    async def _transact(
        self, lease: Lease, topics: list[Topic], deadline: float
    ) -> tuple[list[Receipt], Coroutine[Any, Any, None] | None]:
        """The receipts, and what is left to do. No receipts means: try again."""
        batches = lease.batches
        producer = await self._begin(lease, topics, deadline)
        # Until the commit nothing is visible, so records that run out of time are aborted and not retried.
        sends = [producer.send(replace(messages, keep_trying_for=0), deadline) for messages in batches]
        while (await asyncio.wait([send.done for send in sends], timeout=0.1))[1]:
            if any(send.errors for send in sends):
                producer.client.purge(blocking=False)  # batches behind a refused one would wait to time out
        deliveries = [send.delivery() for send in sends]
        if any(delivery.errors for delivery in deliveries):
            # Never committed, so the answer is the same whether or not the abort gets through.
            if sum(map(_shrink_batches, batches, topics, deliveries)):
                return [], self._abort(producer)
            errors = (error for delivery in deliveries for error in delivery.errors.values())
            if any(map(_dropped, errors)) and await self._undo(producer, deadline):
                return [], None
            aborted = Failure(Cause.UNAVAILABLE, sentence((), _ABORTED, self._metadata.throttling()))
            return [
                _aborted(*each, aborted) for each in zip(batches, topics, deliveries, strict=True)
            ], self._abort(producer)
        written = [delivery.receipt for delivery in deliveries]
        error = await self._call(producer, "commit_transaction", deadline)
        receipts = _after_commit(written, error)
        if error is None:
            return receipts, None
        if _dropped(error) and await self._undo(producer, deadline):
            return [], None
        keep_trying_for = max(messages.keep_trying_for for messages in batches)
        if not (error.retriable() and keep_trying_for and self.pool.may_keep_trying(lease)):
            return receipts, self._abort(producer)
        eventuals = [asyncio.get_running_loop().create_future() for _ in receipts]
        for receipt, eventual in zip(receipts, eventuals, strict=True):
            receipt.eventual = eventual
        return receipts, self._keep_committing(producer, written, eventuals, deadline + keep_trying_for)

    async def _keep_committing(
        self,
        producer: Producer,
        written: list[Receipt],
        eventuals: list[asyncio.Future[Receipt]],
        until: float,
    ) -> None:
        error: KafkaError | None = KafkaError(KafkaError._FAIL)
        try:
            error = await self._call(producer, "commit_transaction", until)
        finally:
            producer.retire()
            for eventual, receipt in zip(eventuals, _after_commit(written, error), strict=True):
                if not eventual.done():
                    eventual.set_result(receipt)

    async def _abort(self, producer: Producer) -> None:
        await self._undo(producer, monotonic() + _ABORT_SECONDS)

    async def _undo(self, producer: Producer, deadline: float) -> bool:
        """Whether the coordinator confirmed the abort, which it refuses once a commit has reached it."""
        producer.retire()  # after a refused batch, librdkafka fails or stalls the next transaction too
        while error := await self._call(producer, "abort_transaction", deadline):
            if not _dropped(error) or monotonic() >= deadline or self._closing:
                return False
        return True

    async def _call(self, producer: Producer, step: str, deadline: float) -> KafkaError | None:
        while True:
            if producer.closed:
                return KafkaError(KafkaError._DESTROY, "the sidecar is stopping")
            try:
                seconds = max(0.1, min(_CALL_SECONDS, deadline - monotonic()))
                await producer.call(getattr(producer.client, step), seconds)
            except KafkaException as problem:
                error: KafkaError = problem.args[0]
                if not error.retriable() or monotonic() >= deadline or self._closing:
                    return error
                await asyncio.sleep(0.05)
            except SystemError:  # how confluent-kafka raises a fatal error met while it flushes
                return KafkaError(KafkaError._FATAL)
            else:
                return None


def _dropped(error: KafkaError) -> bool:
    """librdkafka gives up a request that waits on a connection whose sign-in fails."""
    return error.code() == KafkaError._AUTHENTICATION


def _after_commit(written: list[Receipt], error: KafkaError | None) -> list[Receipt]:
    """Most errors prove nothing: they may answer the retry of a commit whose acknowledgement was lost."""
    if error is None:
        return written
    if error.code() in _ABORTED_BY_BROKER:
        failure = Failure(Cause.UNAVAILABLE, _ABORTED)
    else:
        failure = Failure(
            Cause.OUTCOME_UNKNOWN, f"all records or none were written; the commit failed: {error.str()}"
        )
    return [Receipt.failed(len(receipt.offsets), failure) for receipt in written]


def _not_started(error: KafkaError, prefix: str) -> SidecarError:
    if error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return Refused(
            "Kafka denied the sidecar a transaction",
            Cause.FORBIDDEN,
            remedy=f"its principal needs to write transactional ids that start with {prefix}-",
        )
    return Unavailable(f"could not start a transaction: {error.str()}")


def _shrink_batches(messages: Messages, topic: Topic, delivery: Delivery) -> bool:
    """Batches too large for a topic whose limit we may not read get smaller, until one record is to blame."""
    sizes = [
        record_bytes(messages, index) for index, error in delivery.errors.items() if error.code() in TOO_LARGE
    ]
    before = topic.limits.batch_bytes
    if len(sizes) > 1 and min(sizes) < before:
        topic.limits.fit_batches_under(min(before, BATCH_OVERHEAD + sum(sizes)) - 1)
    return topic.limits.batch_bytes < before


def _aborted(messages: Messages, topic: Topic, delivery: Delivery, aborted: Failure) -> Receipt:
    receipt = Receipt.failed(len(messages.values), aborted)
    receipt.failures |= {i: each for i, each in delivery.receipt.failures.items() if not each.cause.transient}
    refused = {index: error for index, error in delivery.errors.items() if error.code() in BATCH_REFUSED}
    culprit = find_culprit(messages, refused, topic.limits)
    for index in refused if culprit is None else [culprit]:
        receipt.failures[index] = refusal(messages, index, refused[index], topic.limits)
    return receipt
