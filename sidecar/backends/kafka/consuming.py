"""Reading a topic's committed records, without joining a consumer group or committing an offset."""

import asyncio
import logging
from collections.abc import Generator
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT, REFRESH_AFTER, TopicMetadata, topic_error
from sidecar.backends.kafka.properties import connection_properties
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


def read_topic(settings: KafkaSettings, topic: str, span: Span) -> Generator[list[Stored], None, None]:
    """Batches of records, in order within each partition."""
    try:
        partitions = _partitions(settings, topic, span)
        properties = connection_properties(settings) | _PROPERTIES | {"error_cb": _OutageNotice()}
        with closing(Consumer(properties)) as consumer:
            yield from _read(consumer, topic, partitions, span)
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


def _partitions(settings: KafkaSettings, topic: str, span: Span) -> list[int]:
    cluster = asyncio.run(TopicMetadata(replace(settings, create_topics=False)).cluster(topic))
    known = cluster.topics[topic].partitions
    for partition in span.partitions:
        if partition not in known:
            raise Refused(
                f"topic {quote(topic)} has partitions 0 to {len(known) - 1}, not {partition}",
                Cause.UNKNOWN_PARTITION,
            )
    return sorted(set(span.partitions or known))


def _read(
    consumer: Any, topic: str, partitions: list[int], span: Span
) -> Generator[list[Stored], None, None]:
    ends = _ends(consumer, topic, partitions)

    def start(partition: int) -> int:
        if span.from_end:
            return ends[partition]
        return OFFSET_BEGINNING if span.offset is None else min(span.offset, ends[partition])

    consumer.assign([TopicPartition(topic, partition, start(partition)) for partition in partitions])
    unfinished = set(partitions)
    progressed_at = refreshed_at = monotonic()
    while unfinished:
        batch: list[Stored] = []
        for message in consumer.consume(_BATCH_RECORDS, _BATCH_WAIT):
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
            if not span.follow and (error is not None or message.offset() + 1 >= ends[partition]):
                unfinished.remove(partition)
                consumer.pause([TopicPartition(topic, partition)])
        if batch:
            yield batch
            progressed_at = monotonic()
        if not span.follow and unfinished and monotonic() - progressed_at > STALL_TIMEOUT:
            raise Unavailable(f"Kafka stopped answering before the end of partitions {sorted(unfinished)}")
        if span.follow and not span.partitions and monotonic() - refreshed_at > REFRESH_AFTER:
            unfinished |= _take_new_partitions(consumer, topic, unfinished)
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


def _take_new_partitions(consumer: Any, topic: str, assigned: set[int]) -> set[int]:
    added: set[int] = set()
    with suppress(KafkaException):  # a follower waits out an outage
        added = set(consumer.list_topics(topic, timeout=LOOKUP_TIMEOUT).topics[topic].partitions) - assigned
    if added:
        consumer.incremental_assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in added]
        )
    return added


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
