"""A request's batches, from encoding to the broker's answer."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import NULL, OVERTAKEN, Batch, Broker, Failure, Messages, Outcome, Receipt
from sidecar.errors import Cause, SidecarError, StaleSchema
from sidecar.pipeline.audit import Audit
from sidecar.pipeline.capacity import Capacity, Claim
from sidecar.pipeline.encode import Encoder
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.choice import Chooser
from sidecar.serializers.writers import Question, Writer, Writers
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

MAX_TOPIC_LABELS = 1000


class Pipeline:
    def __init__(
        self, settings: Settings, cache: SchemaCache, broker: Broker, chooser: type[Chooser] = Chooser
    ) -> None:
        self.cache = cache
        self.broker = broker
        self.capacity = Capacity(settings.limits)
        self.writers = Writers(settings, cache, chooser)
        self.encoder = Encoder(settings, self.writers, broker)
        # Each is told what became of every sending.
        self.observers: list[Callable[[Messages, Receipt], None]] = []
        if settings.audit.target != "none":
            self.observers.append(Audit(settings, broker, self.capacity).record)
        self._labelled_topics: set[str] = set()

    async def prepare(self, batches: list[Batch], claim: Claim, *, dry_run: bool = False) -> list[Messages]:
        prepared: list[Messages] = []
        chosen: dict[Question, Writer] | None = {} if len(batches) > 1 else None
        if chosen is not None and not dry_run and any(b.key_ref.text or b.value_ref.text for b in batches):
            # No schema may be registered until every batch is known to be good.
            trial = Claim(self.capacity)
            try:
                await self.prepare([replace(batch) for batch in batches], trial, dry_run=True)
            finally:
                trial.release()
        for batch in batches:
            try:
                claim.grow(0, len(batch.values))
                messages = await self.encoder.encode(batch, dry_run=dry_run, chosen=chosen)
                claim.grow(messages.size)
                if len(batches) > 1:
                    await self.broker.check(messages)
            except SidecarError as error:
                if len(batches) == 1:
                    raise
                # A new error, since requests that shared a lookup share its error.
                raise SidecarError(f"batches[{len(prepared)}]: {error.message}", error.cause) from None
            prepared.append(messages)
            batch.keys = batch.values = [NULL] * len(batch.values)  # their text is a view of the whole body
        return prepared

    async def dry_run(self, prepared: list[Messages]) -> list[Outcome]:
        for messages in prepared:
            await self.broker.check(messages)
        return [Outcome(messages, None) for messages in prepared]

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Outcome:
        try:
            return self._observed(messages, await self.broker.send(messages, queued))
        except StaleSchema:
            self.writers.flush()
            raise

    async def send_all(self, prepared: list[Messages], *, atomic: bool) -> list[Outcome]:
        if atomic:
            return list(map(self._observed, prepared, await self.broker.send_atomic(prepared)))
        if len(prepared) == 1:
            return [await self.send(prepared[0])]
        last_by_topic: dict[str, asyncio.Task[Outcome]] = {}
        sendings = []
        for messages in prepared:
            sending = spawn(self._send_after(last_by_topic.get(messages.topic), messages))
            last_by_topic[messages.topic] = sending
            sendings.append(sending)
        return list(await asyncio.gather(*sendings))

    async def send_detached(self, messages: Messages, claim: Claim) -> Outcome:
        """Returns once the records are queued. What becomes of them shows only in metrics and the log."""
        queued = asyncio.get_running_loop().create_future()

        def finished(sending: asyncio.Task[Outcome]) -> None:
            claim.release()
            if (
                queued.done()
                and not sending.cancelled()
                and (receipt := sending.result().receipt)
                and receipt.failures
            ):
                fields = {"topic": messages.topic, "records": len(receipt.failures)}
                log.error("records sent with async=true failed", extra={"fields": fields})

        claim.share()
        sending = spawn(self.send(messages, lambda: queued.set_result(None)))
        sending.add_done_callback(finished)
        await asyncio.wait([queued, sending], return_when=asyncio.FIRST_COMPLETED)
        return sending.result() if sending.done() else Outcome(messages, None)

    async def resend_failed(self, prepared: list[Messages], receipts: list[Receipt]) -> list[Outcome]:
        """Sends what an earlier attempt is known not to have written, where that keeps the order."""
        held_up: set[str] = set()  # topics with an earlier batch that may yet be sent again
        for messages, receipt in zip(prepared, receipts, strict=True):
            if messages.topic in held_up:
                continue
            failed = receipt.unwritten()
            overtaken = receipt.overtaken() & failed
            receipt.failures |= {i: OVERTAKEN for i in overtaken if receipt.failures[i].cause.transient}
            if indexes := sorted(failed - overtaken):
                outcome = await self._send_after(None, messages.only(indexes))
                assert outcome.receipt is not None
                receipt.absorb(indexes, outcome.receipt)
            if receipt.unwritten():
                held_up.add(messages.topic)
        return list(map(Outcome, prepared, receipts))

    async def _send_after(self, earlier: asyncio.Task[Outcome] | None, messages: Messages) -> Outcome:
        """Never raises, since other records of the request may have been written."""
        before = (await earlier).receipt if earlier else None
        if before and before.failures:
            failure = Failure(Cause.UNAVAILABLE, "not sent, because an earlier batch for this topic failed")
        else:
            try:
                return await self.send(messages)
            except SidecarError as error:
                failure = Failure(error.cause, error.message)
        return Outcome(messages, Receipt.failed(len(messages.values), failure))

    def _observed(self, messages: Messages, receipt: Receipt) -> Outcome:
        topic = messages.topic
        if topic not in self._labelled_topics:
            if len(self._labelled_topics) < MAX_TOPIC_LABELS:
                self._labelled_topics.add(topic)
            else:
                topic = "(other)"
        metrics.records[topic, "written"] += len(receipt.offsets) - len(receipt.failures)
        if receipt.failures:
            for cause, count in Counter(failure.cause for failure in receipt.failures.values()).items():
                metrics.records[topic, cause.value] += count
        for observe in self.observers:
            observe(messages, receipt)
        return Outcome(messages, receipt)
