"""What a delivery report's error says about its record."""

import time

from confluent_kafka import KafkaError

from sidecar.backends.kafka.limits import CLOCK_SKEW_MS, GIVE_KEY, NO_KEY, TopicLimits, record_bytes
from sidecar.backends.kafka.metadata import NO_SUCH_TOPIC, topic_error
from sidecar.core import Failure, Messages
from sidecar.errors import Cause, sentence

UNSENT = KafkaError(KafkaError._STATE, "another record or the producer failed")
NEVER_SENT = KafkaError(KafkaError._STATE, "kafka.delivery_timeout passed, or the producer failed")
UNREPORTED = KafkaError(KafkaError._TIMED_OUT, "timed out (kafka.delivery_timeout)")
# librdkafka reports success, with no offset, for a failed batch once a later one is confirmed. That is no
# proof: a broker that has not yet heard from a producer accepts any sequence number.
PRESUMED = KafkaError(KafkaError._INCONSISTENT, "it confirmed only later records")
PERHAPS_TWICE = KafkaError(KafkaError._INCONSISTENT)

TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
# Every record of a refused batch gets one of these, guilty or not.
BATCH_REFUSED = TOO_LARGE | {
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_MSG,
    KafkaError.POLICY_VIOLATION,
    KafkaError._INVALID_DIFFERENT_RECORD,
}
PURGED = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}
_ABOUT_TOPIC = NO_SUCH_TOPIC | {KafkaError.TOPIC_AUTHORIZATION_FAILED}


def refused_on_retry(error: KafkaError) -> KafkaError:
    return KafkaError(
        KafkaError._INCONSISTENT, f"one attempt went unconfirmed, and the next failed ({error.str()})"
    )


def failure_for(topic: str, error: KafkaError, throttling: str = "") -> Failure:
    """Any error not known to mean "not written" leaves the outcome unknown: it may yet be stored."""
    if error.code() in _ABOUT_TOPIC:
        about_topic = topic_error(topic, error)
        return Failure(about_topic.cause, about_topic.message)
    if error.code() == KafkaError._UNKNOWN_PARTITION:
        # A partition that the caller named was checked before sending, so this is no fault of the request.
        return Failure(
            Cause.UNAVAILABLE, "not written, because the topic was recreated with fewer partitions"
        )
    if error is UNSENT or error.code() in BATCH_REFUSED:
        return Failure(Cause.UNAVAILABLE, f"not written, because {UNSENT.str()}")
    if error is NEVER_SENT:
        return Failure(Cause.UNAVAILABLE, sentence((), f"not written, because {error.str()}", throttling))
    if error is PERHAPS_TWICE:
        return Failure(
            Cause.OUTCOME_UNKNOWN,
            "written, but perhaps twice: an acknowledgement was lost while the broker refused another batch",
        )
    reason = f"{UNREPORTED.str()}, or the producer failed" if error.code() in PURGED else error.str()
    problem = f"the broker did not confirm this record, which may or may not be written: {reason}"
    return Failure(Cause.OUTCOME_UNKNOWN, sentence((), problem, throttling))


def find_culprit(messages: Messages, refused: dict[int, KafkaError], limits: TopicLimits) -> int | None:
    """The record that got the others refused, if that can be told without sending them again."""
    suspects = [
        index for index in sorted(refused) if refused[index].code() != KafkaError._INVALID_DIFFERENT_RECORD
    ]
    if len(suspects) == 1:
        return suspects[0]
    for index in suspects:
        if refused[index].code() not in TOO_LARGE and (
            _lacks_key(messages, index, refused[index], limits)
            or _stamped_ahead(messages, index, refused[index])
        ):
            return index
    return None


def refusal(messages: Messages, index: int, error: KafkaError, limits: TopicLimits) -> Failure:
    if error.code() in TOO_LARGE:
        size = record_bytes(messages, index)
        return Failure(Cause.TOO_LARGE, f"too large: its {size} bytes are over the topic's max.message.bytes")
    if _lacks_key(messages, index, error, limits):
        return Failure(Cause.BAD_RECORD, f"the broker refused it: {NO_KEY}; {GIVE_KEY}")
    if error.code() == KafkaError.INVALID_TIMESTAMP or _stamped_ahead(messages, index, error):
        return Failure(
            Cause.BAD_RECORD,
            "the broker refused its timestamp as too far from now (the topic's "
            "message.timestamp.after.max.ms "
            "and before.max.ms); timestamps are in milliseconds since 1970",
        )
    return Failure(Cause.BAD_RECORD, f"the broker refused it: {error.str()}")


def _lacks_key(messages: Messages, index: int, error: KafkaError, limits: TopicLimits) -> bool:
    return (
        error.code() == KafkaError.INVALID_RECORD
        and messages.keys[index] is None
        and limits.compacted is not False
    )


def _stamped_ahead(messages: Messages, index: int, error: KafkaError) -> bool:
    """Past Kafka's default allowance of an hour."""
    timestamp = messages.timestamps[index] if messages.timestamps else None
    return (
        error.code() in (KafkaError.INVALID_TIMESTAMP, KafkaError.INVALID_RECORD)
        and timestamp is not None
        and timestamp == max(filter(None, messages.timestamps or ()), default=0)
        and timestamp > time.time() * 1000 + 3_600_000 - CLOCK_SKEW_MS
    )
