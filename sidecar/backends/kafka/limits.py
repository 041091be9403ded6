"""What a topic accepts.

The broker refuses a whole batch for one bad record, other requests' records included. So we refuse what we
can know beforehand. Where we may not read a topic's settings, we learn from what the broker has accepted, and
send in isolation whatever goes beyond that.
"""

import time
from collections.abc import Mapping

from sidecar.core import Messages
from sidecar.errors import Cause, RefusedRecord

BATCH_OVERHEAD = 61
MAX_RECORD_OVERHEAD = 30  # lengths and deltas, before any headers
CLOCK_SKEW_MS = 60_000  # ours may differ from the broker's
_SMALLEST_BATCH = 64
NO_KEY, GIVE_KEY = "it has no key, and the topic is compacted", "give the record a key"


class TopicLimits:
    def __init__(self, batch_bytes: int, *, compressed: bool) -> None:
        self.readable = False
        self.stamps_records: bool | None = None
        self.batch_bytes = self._largest_batch = batch_bytes
        self.compacted: bool | None = None
        self.min_in_sync = 1
        self._compressed = compressed
        self._max_bytes = 2**31
        self._max_ahead_ms = self._max_behind_ms = 2**63
        self.distrust()

    def read(self, configs: Mapping[str, str | None]) -> None:
        self.readable = True
        self._max_bytes = int(configs.get("max.message.bytes") or 2**31)
        self.batch_bytes = self._largest_batch
        self.fit_batches_under(self._max_bytes)
        self.min_in_sync = int(configs.get("min.insync.replicas") or 1)
        self.compacted = "compact" in (configs.get("cleanup.policy") or "")
        self.stamps_records = configs.get("message.timestamp.type") == "LogAppendTime"
        if self.stamps_records:
            self._max_ahead_ms = self._max_behind_ms = 2**63
        else:
            either_way = int(configs.get("message.timestamp.difference.max.ms") or 2**63)  # before Kafka 3.6
            self._max_ahead_ms = min(either_way, int(configs.get("message.timestamp.after.max.ms") or 2**63))
            self._max_behind_ms = min(
                either_way, int(configs.get("message.timestamp.before.max.ms") or 2**63)
            )

    def fit_batches_under(self, size: int) -> None:
        """Powers of two, so that a producer is seldom replaced for a smaller batch."""
        if size < self.batch_bytes:
            self.batch_bytes = max(_SMALLEST_BATCH, 1 << size.bit_length() >> 1)

    def distrust(self) -> None:
        self._proven_keyless = False
        self._proven_request_bytes = self._proven_record_bytes = 0
        self._proven_ahead_ms = self._proven_behind_ms = 0

    def prove(self, messages: Messages) -> None:
        """The broker has accepted these."""
        self._proven_keyless |= None in messages.keys
        self._proven_request_bytes = max(self._proven_request_bytes, messages.size)
        self._proven_record_bytes = max(self._proven_record_bytes, _largest(messages))
        ahead, behind = _spread_ms(messages)
        self._proven_ahead_ms = max(self._proven_ahead_ms, ahead)
        self._proven_behind_ms = max(self._proven_behind_ms, behind)

    def may_reject(self, messages: Messages) -> bool:
        """Raises for a record that the topic is known to refuse."""
        if not self.readable:
            return self._beyond_proof(messages)
        if self.compacted and None in messages.keys:
            raise RefusedRecord(messages.keys.index(None), NO_KEY, remedy=GIVE_KEY)
        may_be_rejected = messages.timestamps is not None and self._may_reject_timestamps(messages.timestamps)
        if 2 * messages.size + BATCH_OVERHEAD + MAX_RECORD_OVERHEAD > self._max_bytes:
            may_be_rejected |= self._may_reject_sizes(messages)
        return may_be_rejected

    def _beyond_proof(self, messages: Messages) -> bool:
        if not self._proven_keyless and None in messages.keys:
            return True
        if messages.timestamps is not None:
            ahead, behind = _spread_ms(messages)
            if (
                ahead > self._proven_ahead_ms + CLOCK_SKEW_MS
                or behind > self._proven_behind_ms + CLOCK_SKEW_MS
            ):
                return True
        return messages.size > self._proven_request_bytes or _largest(messages) > self._proven_record_bytes

    def _may_reject_timestamps(self, timestamps: list[int | None]) -> bool:
        now = time.time_ns() // 1_000_000
        stamped = [stamp for stamp in set(timestamps) if stamp] or [now]
        latest, earliest, may_be_rejected = max(stamped), min(stamped), False
        for extreme, distance, limit, way in (
            (latest, latest - now, self._max_ahead_ms, "after"),
            (earliest, now - earliest, self._max_behind_ms, "before"),
        ):
            if distance > limit + CLOCK_SKEW_MS:
                raise RefusedRecord(
                    timestamps.index(extreme),
                    f"it is {distance} ms {way} now, and the topic allows {limit} "
                    f"(message.timestamp.{way}.max.ms)",
                    remedy="timestamps are in milliseconds since 1970",
                    path=("timestamp",),
                )
            may_be_rejected |= distance > max(limit - CLOCK_SKEW_MS, limit // 2)
        return may_be_rejected

    def _may_reject_sizes(self, messages: Messages) -> bool:
        payloads = sum(map(len, filter(None, messages.values))) + sum(map(len, filter(None, messages.keys)))
        # Twice the headers' text is more than their lengths add.
        bound = _largest(messages) + 2 * (messages.size - payloads) + BATCH_OVERHEAD + MAX_RECORD_OVERHEAD
        if bound > self._max_bytes:
            for index in range(len(messages.values)):
                if (size := BATCH_OVERHEAD + record_bytes(messages, index)) > self._max_bytes:
                    if self._compressed:  # the limit is on what compression leaves
                        return True
                    raise RefusedRecord(
                        index,
                        f"too large: it is {size} bytes on the topic, whose max.message.bytes is "
                        f"{self._max_bytes}",
                        Cause.TOO_LARGE,
                    )
        return False


def record_bytes(messages: Messages, index: int) -> int:
    """As the first record of a batch, in Kafka's record format."""
    headers = messages.headers[index] if messages.headers else ()
    size = (
        3
        + _field_bytes(messages.keys[index])
        + _field_bytes(messages.values[index])
        + _varint_bytes(len(headers))
    )
    for name, value in headers:
        size += _field_bytes(name.encode()) + _field_bytes(value)
    return _varint_bytes(size) + size


def _field_bytes(content: bytes | None) -> int:
    return _varint_bytes(len(content)) + len(content) if content else 1


def _varint_bytes(number: int) -> int:
    return number.bit_length() // 7 + 1


def _largest(messages: Messages) -> int:
    return max(map(len, filter(None, messages.values)), default=0) + max(
        map(len, filter(None, messages.keys)), default=0
    )


def _spread_ms(messages: Messages) -> tuple[int, int]:
    """How far ahead of now, and how far behind, the records are stamped."""
    now = time.time_ns() // 1_000_000
    stamped = [now, *filter(None, messages.timestamps or ())]
    return max(stamped) - now, now - min(stamped)
