"""From a request's records to Pulsar's messages, checked and grouped by partition before any is sent."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Struct

from sidecar.backends.pulsar.client import native
from sidecar.backends.pulsar.metadata import Topic
from sidecar.core import Messages
from sidecar.errors import Cause, RefusedRecord, quote

# Upper bounds on what Pulsar adds, in bytes.
MESSAGE_OVERHEAD = 48
PROPERTY_OVERHEAD = 16
BATCH_OVERHEAD = 256  # besides a second copy of the first key

_REMEMBERED_KEY_BYTES = 128


class RecordGroup(Struct, gc=False):
    """Records of one request that go to one partition in one batch."""

    partition: int
    indexes: list[int] = []
    messages: list[Any] = []
    size: int = 0


def java_hash(key: bytes) -> int:
    """Java's String.hashCode without its sign, which is how the Java client places a key by default."""
    total = 0
    for unit in key if key.isascii() else memoryview(key.decode().encode("utf-16")).cast("H")[1:]:
        total = (31 * total + unit) & 0x7FFFFFFF
    return total


_remembered_hash = lru_cache(16_384)(java_hash)


def pack(messages: Messages, topic: Topic, batch_bytes: int) -> list[RecordGroup]:
    """Groups of one partition are in the request's order. Raises for a record that Pulsar cannot carry."""
    count = topic.partitions
    keyless_partition = topic.turn % count  # one for the request, so that they keep their order
    groups: list[RecordGroup] = []
    open_groups: dict[int, RecordGroup] = {}
    builder = native.MessageBuilder
    columns = zip(
        messages.keys,
        messages.values,
        messages.partitions or repeat(None),
        messages.headers or repeat(()),
        messages.timestamps or repeat(None),
        strict=False,
    )
    for index, (key, value, partition, headers, timestamp) in enumerate(columns):
        message = builder()
        size = MESSAGE_OVERHEAD
        if value is None:
            message.set_null_value()
        else:
            message.content(value)
            size += len(value)
        if key is not None:
            if not key.isascii() and not _is_utf8(key):
                raise RefusedRecord(
                    index,
                    "Pulsar's keys are text, and these bytes are not UTF-8",
                    remedy="send the key as a string",
                    path=("key",),
                )
            message.partition_key(key)
            size += 2 * len(key)
        if len(headers) > 1:
            _refuse_repeats(headers, index)
        for name, content in headers:
            if content is None or not (content.isascii() or _is_utf8(content)):
                raise _not_a_property(index, name, "has no value" if content is None else "is not UTF-8")
            message.property(name, content)
            size += PROPERTY_OVERHEAD + len(name if name.isascii() else name.encode()) + len(content)
        if timestamp is not None:
            message.event_timestamp(timestamp)
        if partition is not None:
            if not 0 <= partition < count:
                raise _no_such_partition(index, partition, topic)
        elif key is None or count == 1:
            partition = keyless_partition
        else:
            partition = (_remembered_hash if len(key) <= _REMEMBERED_KEY_BYTES else java_hash)(key) % count
        group = open_groups.get(partition)
        if group is None or group.size + size > batch_bytes:
            if size + BATCH_OVERHEAD > topic.max_message_bytes:
                raise _too_large(index, size + BATCH_OVERHEAD, topic)
            group = open_groups[partition] = RecordGroup(partition)
            groups.append(group)
        group.indexes.append(index)
        group.messages.append(message.build())
        group.size += size
    return groups


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _refuse_repeats(headers: Sequence[tuple[str, bytes | None]], index: int) -> None:
    seen = set()
    for name, _ in headers:
        if name in seen:
            raise _not_a_property(index, name, "is repeated")
        seen.add(name)


def _not_a_property(index: int, name: str, problem: str) -> RefusedRecord:
    return RefusedRecord(
        index,
        f"{quote(name)} {problem}, and Pulsar's properties hold one text for each name",
        Cause.BAD_REQUEST,
        path=("headers",),
    )


def _no_such_partition(index: int, partition: int, topic: Topic) -> RefusedRecord:
    has = f"has partitions 0 to {topic.partitions - 1}" if topic.partitioned else "has only partition 0"
    return RefusedRecord(
        index, f"the topic {has}, not {partition}", Cause.UNKNOWN_PARTITION, path=("partition",)
    )


def _too_large(index: int, size: int, topic: Topic) -> RefusedRecord:
    return RefusedRecord(
        index,
        f"too large: with its metadata it is up to {size} bytes, and the limit is "
        f"{topic.max_message_bytes} (the topic's maxMessageSize, or pulsar.max_message_bytes)",
        Cause.TOO_LARGE,
    )
