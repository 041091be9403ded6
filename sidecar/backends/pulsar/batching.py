"""From a request's records to Pulsar's messages, checked and grouped before any is sent."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Struct

from sidecar.backends.pulsar.client import native
from sidecar.backends.pulsar.metadata import BATCH_OVERHEAD, Topic
from sidecar.core import Messages
from sidecar.errors import Cause, RefusedRecord, quote

# Upper bounds on what Pulsar adds, in bytes.
MESSAGE_OVERHEAD = 48
PROPERTY_OVERHEAD = 16

# What the native client holds beside the bytes themselves, which it holds twice.
MESSAGE_MEMORY = 1700
PROPERTY_MEMORY = 150
MAX_BATCH_MEMORY = 512 * 1024

_REMEMBERED_KEY_BYTES = 128


class RecordGroup(Struct, gc=False):
    """Records of one request that go to one partition in one batch."""

    partition: int
    key: bytes | None  # that they share; None also where keys may be mixed
    indexes: list[int]
    size: int  # on the wire
    memory: int  # in the native client
    sent: bool = False
    settled: bool = False


def java_hash(key: bytes) -> int:
    """Java's String.hashCode without its sign, which is how the Java client places a key by default."""
    total = 0
    for unit in key if key.isascii() else memoryview(key.decode().encode("utf-16")).cast("H")[1:]:
        total = (31 * total + unit) & 0x7FFFFFFF
    return total


_remembered_hash = lru_cache(16_384)(java_hash)


def pack(messages: Messages, topic: Topic, mix_keys: bool) -> list[RecordGroup]:
    """Groups of one partition are in the request's order. Raises for a record that Pulsar cannot carry."""
    count = topic.partitions
    keyless_partition = topic.turn % count  # one for the request, so that they keep their order
    groups: list[RecordGroup] = []
    open_groups: dict[int, RecordGroup] = {}
    batch_bytes = topic.batch_bytes
    columns = zip(
        messages.keys,
        messages.values,
        messages.partitions or repeat(None),
        messages.headers or repeat(()),
        strict=False,
    )
    for index, (key, value, partition, headers) in enumerate(columns):
        size = MESSAGE_OVERHEAD if value is None else MESSAGE_OVERHEAD + len(value)
        if key is not None:
            if not key.isascii() and not _is_utf8(key):
                raise RefusedRecord(
                    index,
                    "Pulsar's keys are text, and these bytes are not UTF-8",
                    remedy="send the key as a string",
                    path=("key",),
                )
            size += 2 * len(key)
        if len(headers) > 1:
            _refuse_repeats(headers, index)
        for name, content in headers:
            if content is None or not (content.isascii() or _is_utf8(content)):
                raise _not_a_property(index, name, "has no value" if content is None else "is not UTF-8")
            size += PROPERTY_OVERHEAD + len(name if name.isascii() else name.encode()) + len(content)
        if partition is not None:
            if not 0 <= partition < count:
                raise _no_such_partition(index, partition, topic)
        elif key is None or count == 1:
            partition = keyless_partition
        else:
            partition = (_remembered_hash if len(key) <= _REMEMBERED_KEY_BYTES else java_hash)(key) % count
        memory = MESSAGE_MEMORY + PROPERTY_MEMORY * len(headers) + 2 * size
        if mix_keys:
            key = None
        group = open_groups.get(partition)
        if (
            group is not None
            and group.key == key
            and group.size + size <= batch_bytes
            and group.memory + memory <= MAX_BATCH_MEMORY
        ):
            group.indexes.append(index)
            group.size += size
            group.memory += memory
        elif size + BATCH_OVERHEAD > topic.max_message_bytes:
            raise _too_large(index, size + BATCH_OVERHEAD, topic)
        else:
            group = open_groups[partition] = RecordGroup(partition, key, [index], size, memory)
            groups.append(group)
    return groups


def build(messages: Messages, indexes: list[int], first_sequence_id: int) -> list[Any]:
    """The client's own messages, which take so much memory that they are made only as they are sent."""
    keys, values, headers, timestamps = messages.keys, messages.values, messages.headers, messages.timestamps
    built = []
    for sequence_id, index in enumerate(indexes, first_sequence_id):
        message = native.MessageBuilder()
        message.sequence_id(sequence_id)
        if (value := values[index]) is None:
            message.set_null_value()
        else:
            message.content(value)
        if (key := keys[index]) is not None:
            message.partition_key(key)
        if headers:
            for name, content in headers[index]:
                message.property(name, content)
        if timestamps and (timestamp := timestamps[index]) is not None:
            message.event_timestamp(timestamp)
        built.append(message.build())
    return built


def send_batch(handle: Any, batch: list[Any], report: Callable[[Any, Any], None]) -> None:
    """Only its last message is reported on."""
    send = handle.send_async
    for message in batch[:-1]:
        send(message, None)
    send(batch[-1], report)
    handle.flush_async(None)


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
