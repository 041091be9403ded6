"""Reading a topic's committed records, without joining a consumer group or committing an offset."""

import asyncio
import logging
from collections.abc import Generator
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from sidecar.backends.interrupts import interrupt_deferred
from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT, REFRESH_AFTER, TopicMetadata, topic_error
from sidecar.config import KafkaSettings
from sidecar.errors import Cause, Refused, SidecarError, Unavailable, quote
from sidecar.stored import Span, Stored

log = logging.getLogger(__name__)

STALL_TIMEOUT = 20.0  # seconds without progress before the end is given up on; outlasts a leader election
_BATCH_RECORDS = 500
_BATCH_WAIT = 0.05

_PROPERTIES = {
    # The client insists on a group, but joins it only to subscribe, and we assign partitions ourselves.
    "group.id": "sidecar-tail",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16 * 1024,
}


class _OutageNotice:
    """Without it, an outage would look like a quiet topic."""

    def __init__(self) -> None:
        self._next_at = 0.0

    def __call__(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN and monotonic() >= self._next_at:
            self._next_at = monotonic() + STALL_TIMEOUT
            log.critical("no Kafka broker answers; still trying")


class _Reader:
    """A consumer that keeps signed in. Its event loop runs only in `keep_signed_in`."""

    def __init__(self, runner: asyncio.Runner, metadata: TopicMetadata, topic: str) -> None:
        self.positions: dict[int, int] = {}  # the next offset of each partition that is being read
        self._runner = runner
        self._metadata = metadata
        self._topic = topic
        self._ticked_at = monotonic()
        self._open()
        metadata.sign_in.listeners.append(lambda: metadata.sign_in.update(self.consumer))

    def assign(self, positions: dict[int, int]) -> None:
        self.positions |= positions
        self.consumer.incremental_assign([TopicPartition(self._topic, *each) for each in positions.items()])

    def keep_signed_in(self) -> None:
        with interrupt_deferred():
            self._runner.run(self._turn())
        if self._generation != self._metadata.sign_in.generation:
            self.consumer.close()
            self._open()
            self.assign(self.positions)

    def close(self) -> None:
        self._metadata.sign_in.listeners.clear()
        self.consumer.close()

    async def _turn(self) -> None:
        if monotonic() - self._ticked_at > 1:
            self._ticked_at = monotonic()
            self._metadata.tick()
        await asyncio.sleep(0)  # for the fetches and trials that ticks began

    def _open(self) -> None:
        sign_in = self._metadata.sign_in
        self._generation = sign_in.generation
        self.consumer: Any = sign_in.open(Consumer, _PROPERTIES | {"error_cb": _OutageNotice()})


def read_topic(settings: KafkaSettings, topic: str, span: Span) -> Generator[list[Stored], None, None]:
    """Batches of records, in order within each partition."""
    try:
        with asyncio.Runner() as runner:
            metadata = TopicMetadata(replace(settings, create_topics=False))
            partitions = runner.run(_partitions(metadata, topic, span))
            with closing(_Reader(runner, metadata, topic)) as reader:
                yield from _read(reader, topic, partitions, span)
    except KafkaException as error:
        raise _for_reader(topic, topic_error(topic, error.args[0])) from None
    except SidecarError as error:
        raise _for_reader(topic, error) from None


def _for_reader(topic: str, error: SidecarError) -> SidecarError:
    if error.cause is not Cause.FORBIDDEN:
        return error
    return error.but(
        problem=f"Kafka denied access to topic {quote(topic)}", remedy="the principal needs an ACL to read it"
    )


async def _partitions(metadata: TopicMetadata, topic: str, span: Span) -> list[int]:
    known = (await metadata.cluster(topic)).topics[topic].partitions
    for partition in span.partitions:
        if partition not in known:
            raise Refused(
                f"topic {quote(topic)} has partitions 0 to {len(known) - 1}, not {partition}",
                Cause.UNKNOWN_PARTITION,
            )
    return sorted(set(span.partitions or known))


def _read(
    reader: _Reader, topic: str, partitions: list[int], span: Span
) -> Generator[list[Stored], None, None]:
    ends = _ends(reader.consumer, topic, partitions)

    def start(partition: int) -> int:
        if span.from_end:
            return ends[partition]
        return OFFSET_BEGINNING if span.offset is None else min(span.offset, ends[partition])

    reader.assign({partition: start(partition) for partition in partitions})
    unfinished = reader.positions
    progressed_at = refreshed_at = monotonic()
    while unfinished:
        batch: list[Stored] = []
        reader.keep_signed_in()
        for message in reader.consumer.consume(_BATCH_RECORDS, _BATCH_WAIT):
            partition, error = message.partition(), message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # we have no use for the group
                    continue
                yield batch
                raise KafkaException(error)
            if partition not in unfinished:
                continue
            if error is None and (span.follow or message.offset() < ends[partition]):
                batch.append(_stored(message))
                unfinished[partition] = message.offset() + 1
            if not span.follow and (error is not None or message.offset() + 1 >= ends[partition]):
                del unfinished[partition]
                reader.consumer.pause([TopicPartition(topic, partition)])
        if batch:
            yield batch
            progressed_at = monotonic()
        if not span.follow and unfinished and monotonic() - progressed_at > STALL_TIMEOUT:
            raise Unavailable(f"Kafka stopped answering before the end of partitions {sorted(unfinished)}")
        if span.follow and not span.partitions and monotonic() - refreshed_at > REFRESH_AFTER:
            _take_new_partitions(reader, topic)
            refreshed_at = monotonic()


def _ends(consumer: Any, topic: str, partitions: list[int]) -> dict[int, int]:
    """Where each partition's committed records end. To Kafka, the time -1 means the latest offset."""
    wanted = [TopicPartition(topic, partition, OFFSET_END) for partition in partitions]
    ends = {}
    for answer in consumer.offsets_for_times(wanted, timeout=STALL_TIMEOUT):
        if answer.error:
            raise KafkaException(answer.error)
        ends[answer.partition] = answer.offset
    return ends


def _take_new_partitions(reader: _Reader, topic: str) -> None:
    with suppress(KafkaException):  # a follower waits out an outage
        known = reader.consumer.list_topics(topic, timeout=LOOKUP_TIMEOUT).topics[topic].partitions
        if added := known.keys() - reader.positions.keys():
            reader.assign(dict.fromkeys(added, OFFSET_BEGINNING))


def _stored(message: Any) -> Stored:
    kind, timestamp = message.timestamp()
    return Stored(
        message.topic(),
        message.partition(),
        message.offset(),
        timestamp if kind else None,
        message.key(),
        message.value(),
        message.headers() or [],
    )
