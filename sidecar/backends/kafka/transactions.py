"""All records or none, to a read_committed consumer."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from sidecar.backends.kafka.failures import BATCH_REFUSED, TOO_LARGE, failure_for, find_culprit, refusal
from sidecar.backends.kafka.limits import BATCH_OVERHEAD, record_bytes
from sidecar.backends.kafka.metadata import Topic
from sidecar.backends.kafka.producer import PendingSend, Producer
from sidecar.config import KafkaSettings
from sidecar.core import Failure, Messages, Receipt
from sidecar.errors import Cause, Refused, SidecarError, Unavailable

POOL_SIZE = 4
_ABORTED = Failure(Cause.UNAVAILABLE, "not written, because the transaction was aborted")


class Transactions:
    def __init__(
        self,
        settings: KafkaSettings,
        open_producer: Callable[[dict[str, Any]], Producer],
        prefetch_metadata: Callable[[Producer, str, Topic], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._open_producer = open_producer
        self._prefetch_metadata = prefetch_metadata
        self._idle: list[tuple[int, Producer]] = []  # with its batch size
        self._turns = asyncio.Semaphore(POOL_SIZE)

    async def send(self, batches: list[Messages], topics: list[Topic]) -> list[Receipt]:
        try:
            await asyncio.wait_for(self._turns.acquire(), self._settings.delivery_timeout)
        except TimeoutError:
            raise Refused("too many atomic requests are waiting", Cause.BUSY) from None
        try:
            while True:
                batch_bytes, producer = await self._producer(
                    min(topic.limits.batch_bytes for topic in topics)
                )
                try:
                    if receipts := await self._transact(producer, batches, topics):
                        return receipts
                finally:
                    self._idle.append((batch_bytes, producer))
        finally:
            self._turns.release()

    async def _producer(self, batch_bytes: int) -> tuple[int, Producer]:
        while self._idle:
            size, producer = self._idle.pop()
            if size <= batch_bytes and not producer.broken:
                return size, producer
            producer.broken = True  # so that it is closed
        producer = self._open_producer(
            {
                # New each time: no state outlives the process, and no two pods can fence each other.
                "transactional.id": f"{self._settings.transactional_id_prefix}-{uuid.uuid4()}",
                # How long read_committed consumers wait if we are killed in a transaction.
                "transaction.timeout.ms": int(self._settings.delivery_timeout * 1000) + 5000,
                "batch.size": batch_bytes,
            }
        )
        if error := await self._call(producer.client.init_transactions):
            producer.broken = True
            raise _not_started(error, self._settings.transactional_id_prefix)
        return batch_bytes, producer

    async def _transact(
        self, producer: Producer, batches: list[Messages], topics: list[Topic]
    ) -> list[Receipt] | None:
        """None if it was aborted only for the size of its batches, and is to be tried with smaller ones."""
        for messages, topic in zip(batches, topics, strict=True):
            await self._prefetch_metadata(producer, messages.topic, topic)
        try:
            producer.client.begin_transaction()
        except KafkaException as problem:
            producer.broken = True
            raise _not_started(problem.args[0], self._settings.transactional_id_prefix) from None
        sends = [producer.send(messages) for messages in batches]
        while (await asyncio.wait([send.done for send in sends], timeout=0.1))[1]:
            if any(send.errors for send in sends):
                producer.client.purge(blocking=False)  # batches behind a refused one would wait to time out
        if not any(send.errors for send in sends):
            error = await self._call(producer.client.commit_transaction)
            if error is None:
                return [send.receipt for send in sends]
            if not error.txn_requires_abort():
                producer.broken = True
                unknown = Failure(
                    Cause.OUTCOME_UNKNOWN,
                    f"all records or none were written; the commit failed: {error.str()}",
                )
                return [Receipt.failed(len(messages.values), unknown) for messages in batches]
        # Never committed, so the answer is the same whether or not the abort gets through.
        await self._call(producer.client.abort_transaction, 2)
        producer.broken = True  # after a refused batch, librdkafka fails or stalls the next transaction too
        if any(map(_shrink_batches, batches, topics, sends)):
            return None
        return list(map(_aborted, batches, topics, sends))

    async def _call(self, step: Callable[[float], object], timeout: float | None = None) -> KafkaError | None:
        deadline = monotonic() + (timeout or self._settings.delivery_timeout)
        while True:
            try:
                await asyncio.to_thread(step, max(0.1, deadline - monotonic()))
            except KafkaException as problem:
                error: KafkaError = problem.args[0]
                if not error.retriable() or monotonic() >= deadline:
                    return error
                await asyncio.sleep(0.05)
            except SystemError:  # how confluent-kafka raises a fatal error met while it flushes
                return KafkaError(KafkaError._FATAL)
            else:
                return None


def _not_started(error: KafkaError, prefix: str) -> SidecarError:
    if error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return Refused(
            "Kafka denied the sidecar a transaction",
            Cause.FORBIDDEN,
            remedy=f"its principal needs to write transactional ids that start with {prefix}-",
        )
    return Unavailable(f"could not start a transaction: {error.str()}")


def _shrink_batches(messages: Messages, topic: Topic, send: PendingSend) -> bool:
    """Batches too large for a topic whose limit we may not read get smaller, until one record is to blame."""
    sizes = [
        record_bytes(messages, index) for index, error in send.errors.items() if error.code() in TOO_LARGE
    ]
    before = topic.limits.batch_bytes
    if len(sizes) > 1 and min(sizes) < before:
        topic.limits.fit_batches_under(min(before, BATCH_OVERHEAD + sum(sizes)) - 1)
    return topic.limits.batch_bytes < before


def _aborted(messages: Messages, topic: Topic, send: PendingSend) -> Receipt:
    receipt = Receipt.failed(len(messages.values), _ABORTED)
    for index, error in send.errors.items():
        if not (failure := failure_for(messages.topic, error)).cause.transient:
            receipt.failures[index] = failure
    refused = {index: error for index, error in send.errors.items() if error.code() in BATCH_REFUSED}
    culprit = find_culprit(messages, refused, topic.limits)
    for index in refused if culprit is None else [culprit]:
        receipt.failures[index] = refusal(messages, index, refused[index], topic.limits)
    return receipt
