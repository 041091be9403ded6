"""Choosing a producer for each request, and turning its reports into a Receipt."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from confluent_kafka import KafkaException

from sidecar import metrics
from sidecar.backends.kafka.apart import send_apart, unsent_receipt
from sidecar.backends.kafka.directory import LOOKUP_TIMEOUT, Directory, Topic
from sidecar.backends.kafka.failures import BATCH_REFUSED, failure_for
from sidecar.backends.kafka.lane import Flight, Lane
from sidecar.backends.kafka.properties import producer_properties
from sidecar.backends.kafka.transactions import Transactions
from sidecar.config import KafkaSettings
from sidecar.core import Messages, Partition, Receipt, TopicDetails
from sidecar.errors import Cause, RefusedRecord, SidecarError
from sidecar.tasks import spawn

# Requests share a lane that lingers, which makes large and cheap batches. A small request that finds the
# sidecar idle has nobody to wait for, and takes the express lane. The apart lane carries one at a time.
SHARED, EXPRESS, APART = "shared", "express", "apart"
_LANE_PROPERTIES: dict[str, dict[str, Any]] = {SHARED: {}, EXPRESS: {"linger.ms": 0}, APART: {"linger.ms": 5}}
EXPRESS_RECORDS = 16
# When a record times out, librdkafka renumbers the others, and so writes again those that the broker holds
# but has not yet confirmed. We keep the time ourselves, and give up on the whole lane.
_NEVER_TIMES_OUT = {"message.timeout.ms": 0}
_GIVE_UP_GRACE = 0.5  # seconds for a stalled lane's records on healthy partitions
REPORT_GRACE = 5.0  # seconds past the delivery timeout
_RECHECK_AFTER = 1.0  # seconds before a refusal makes us ask for the topic's settings again


class KafkaBroker:
    one_schema_per_send = False
    record_overhead_bytes = 400
    header_overhead_bytes = 100

    def __init__(self, settings: KafkaSettings, *, read_configs: bool = True) -> None:
        self.directory = Directory(settings, read_configs=read_configs)
        self._settings = settings
        self._properties = producer_properties(settings)
        self._lanes: dict[tuple[str, int], Lane] = {}  # by role and batch size
        self._open: list[Lane] = []  # those, transactional ones, and broken ones with reports to come
        self._apart_turn = asyncio.Lock()
        self._detached: set[Flight] = set()  # whose callers have already been answered
        self._sending = 0
        self._crowded = False
        self._transactions = Transactions(settings, self._open_lane, self._introduce)
        self._housekeeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for role in (SHARED, EXPRESS):
            self._lane(role, int(self._properties["batch.size"]))
        self._housekeeping = spawn(self._keep_house())

    async def require_topic(self, name: str) -> None:
        await self.directory.find(name)

    async def check(self, messages: Messages) -> None:
        await self._vet(messages)

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        topic, doubtful = await self._vet(messages)
        if doubtful and (receipt := await self._send_doubtful(messages, topic)):
            return receipt
        limits = topic.limits
        if self._sending:
            self._crowded = True
        alone = not self._crowded and queued is None and len(messages.values) <= EXPRESS_RECORDS
        role = EXPRESS if alone else SHARED
        lane = self._lane(role, limits.batch_bytes)
        if lane.partition_counts.get(messages.topic) != topic.partitions:
            lane = await self._ready_lane(role, limits.batch_bytes, messages.topic, topic)
        flight = lane.send(
            messages, read_timestamps=limits.stamps_records is not False and bool(messages.timestamps)
        )
        if queued is not None:
            self._detached.add(flight)
            flight.landed.add_done_callback(lambda _: self._detached.discard(flight))
            queued()
        was_alone = not self._sending
        self._sending += 1
        try:
            await flight.landed
        finally:
            self._sending -= 1
        if was_alone and not self._sending:
            self._crowded = False
        if flight.errors:
            await self._settle_errors(messages, topic, flight)
        return flight.receipt

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]:
        topics = [(await self._vet(messages))[0] for messages in batches]
        receipts = await self._transactions.send(batches, topics)
        for messages, receipt in zip(batches, receipts, strict=True):
            if receipt.failures:
                self._forget(messages.topic)
        return receipts

    async def cluster_id(self) -> str:
        return self.directory.cluster_id or (await self.directory.cluster()).cluster_id or ""

    async def topic_names(self) -> list[str]:
        return sorted((await self.directory.cluster()).topics)

    async def topic_details(self, name: str) -> TopicDetails:
        await self.directory.find(name)
        found = (await self.directory.cluster(name)).topics[name].partitions
        partitions = [
            Partition(id, p.leader, tuple(p.replicas), tuple(p.isrs)) for id, p in sorted(found.items())
        ]
        return TopicDetails(partitions, await self.directory.configs(name) or {})

    async def close(self) -> None:
        if self._housekeeping:
            self._housekeeping.cancel()
        while self._open:
            self._open.pop().close()

    async def _vet(self, messages: Messages) -> tuple[Topic, bool]:
        """The topic, and whether the broker might refuse these records."""
        topic = self.directory.trusted.get(messages.topic) or await self.directory.find(messages.topic)
        while True:
            try:
                if messages.partitions is not None:
                    _check_partitions(messages.partitions, topic.partitions)
                return topic, topic.limits.doubts(messages)
            except RefusedRecord:
                checked_at = topic.checked_at
                topic = await self.directory.find(messages.topic, max_age=_RECHECK_AFTER)
                if topic.checked_at == checked_at:
                    raise

    async def _send_doubtful(self, messages: Messages, topic: Topic) -> Receipt | None:
        """None if another request has meanwhile removed the doubt."""
        if self._detached:
            await asyncio.wait([flight.landed for flight in self._detached])
        async with self._apart_turn:
            topic, doubtful = await self._vet(messages)
            if not doubtful:
                return None
            receipt = unsent_receipt(messages)
            await self._send_apart(messages, topic, list(range(len(messages.values))), receipt)
        if not receipt.failures:
            topic.limits.prove(messages)
        return receipt

    async def _settle_errors(self, messages: Messages, topic: Topic, flight: Flight) -> None:
        receipt = flight.receipt
        receipt.failures = {
            index: failure_for(messages.topic, error) for index, error in flight.errors.items()
        }
        fallen = sorted(index for index, error in flight.errors.items() if error.code() in BATCH_REFUSED)
        self._forget(messages.topic)  # whatever went wrong, what we knew of the topic is in doubt
        if len(fallen) == len(flight.errors):
            topic.limits.distrust()
            metrics.records_resent[()] += len(fallen)
            async with self._apart_turn:
                await self._send_apart(messages, topic, fallen, receipt)

    async def _send_apart(
        self, messages: Messages, topic: Topic, indexes: list[int], receipt: Receipt
    ) -> None:
        async def fly(part: Messages) -> Flight:
            await self.directory.find(part.topic)  # in an outage, those who wait their turn fail quickly
            lane = await self._ready_lane(APART, int(self._properties["batch.size"]), part.topic, topic)
            flight = lane.send(part, read_timestamps=topic.limits.stamps_records is not False)
            await flight.landed
            if any(error.code() not in BATCH_REFUSED for error in flight.errors.values()):
                self._forget(part.topic)
            return flight

        with suppress(SidecarError):  # the receipt already says that what is left was not written
            await send_apart(fly, messages, indexes, receipt, topic.limits)

    def _forget(self, name: str) -> None:
        self.directory.distrust(name)
        for lane in self._open:
            lane.partition_counts.pop(name, None)

    def _lane(self, role: str, batch_bytes: int) -> Lane:
        lane = self._lanes.get((role, batch_bytes))
        if lane is None or lane.broken:
            lane = self._open_lane(_LANE_PROPERTIES[role] | _NEVER_TIMES_OUT | {"batch.size": batch_bytes})
            self._lanes[role, batch_bytes] = lane
        return lane

    async def _ready_lane(self, role: str, batch_bytes: int, name: str, topic: Topic) -> Lane:
        """A lane can break while we wait for it."""
        while (lane := self._lane(role, batch_bytes)).partition_counts.get(name) != topic.partitions:
            await self._introduce(lane, name, topic)
        return lane

    def _open_lane(self, properties: dict[str, Any]) -> Lane:
        self._open.append(Lane(self._properties | properties, self.directory.note_error))
        return self._open[-1]

    async def _introduce(self, lane: Lane, name: str, topic: Topic) -> None:
        if lane.partition_counts.get(name) != topic.partitions:
            try:
                await lane.introduce(name, topic.partitions, LOOKUP_TIMEOUT)
            except KafkaException:
                raise self.directory.unreachable() from None

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.directory.tick()
            if closed := self._sweep_lanes():
                # Freeing a producer waits for its threads, and one may be waiting for DNS.
                asyncio.get_running_loop().run_in_executor(None, closed.clear)

    def _sweep_lanes(self) -> list[Lane]:
        """Returns those that it closed."""
        overdue = monotonic() - self._settings.delivery_timeout
        for key, lane in list(self._lanes.items()):
            if lane.broken or any(flight.started < overdue for flight in lane.flights):
                self._lanes.pop(key).give_up(_GIVE_UP_GRACE)
        closed = []
        for lane in self._open[:]:
            lane.abandon_flights(overdue - REPORT_GRACE)
            if lane.broken and not lane.flights:
                self._open.remove(lane)
                lane.close()
                closed.append(lane)
        return closed


def _check_partitions(partitions: list[int | None], count: int) -> None:
    for index, partition in enumerate(partitions):
        if partition is not None and not 0 <= partition < count:
            raise RefusedRecord(
                index,
                f"the topic has partitions 0 to {count - 1}, not {partition}",
                Cause.UNKNOWN_PARTITION,
                path=("partition",),
            )
