"""The bytes before a payload that tell a reader its schema. Reading them raises ValueError on bad bytes."""

import gzip
import zlib
from io import BytesIO

from sidecar.varints import write_long

CONFLUENT_MAGIC = b"\x00"
SINGLE_OBJECT_MAGIC = b"\xc3\x01"
SCHEMA_HEADERS = {"key": "avro.schema.key", "value": "avro.schema.value"}
# Readers trust these to name a record's schema, so callers cannot set them.
RESERVED_HEADERS = frozenset({*SCHEMA_HEADERS.values(), "__key_schema_id", "__value_schema_id"})
CONFLUENT_PREFIX_BYTES = 5
SINGLE_OBJECT_PREFIX_BYTES = 10
MAX_EMBEDDED_SCHEMA_BYTES = 8 * 1024 * 1024  # once inflated
MAX_MESSAGE_INDEXES = 100


def confluent_prefix(id: int, message_indexes: tuple[int, ...]) -> bytes:
    prefix = CONFLUENT_MAGIC + id.to_bytes(4, "big")
    if message_indexes == (0,):
        return prefix + b"\x00"
    if message_indexes:
        return prefix + b"".join(map(write_long, (len(message_indexes), *message_indexes)))
    return prefix


def single_object_prefix(fingerprint: bytes) -> bytes:
    return SINGLE_OBJECT_MAGIC + fingerprint


def embedded_schema(standalone_text: str) -> bytes:
    return gzip.compress(standalone_text.encode(), mtime=0)


def read_id(data: bytes) -> int | None:
    """None unless the data starts with Confluent's prefix."""
    if len(data) < CONFLUENT_PREFIX_BYTES or not data.startswith(CONFLUENT_MAGIC):
        return None
    return int.from_bytes(data[len(CONFLUENT_MAGIC) : CONFLUENT_PREFIX_BYTES], "big")


def read_fingerprint(data: bytes) -> bytes | None:
    """None unless the data starts with the single-object prefix."""
    if len(data) < SINGLE_OBJECT_PREFIX_BYTES or not data.startswith(SINGLE_OBJECT_MAGIC):
        return None
    return data[len(SINGLE_OBJECT_MAGIC) : SINGLE_OBJECT_PREFIX_BYTES]


def split_message_indexes(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """What follows the id in a Protobuf record: the path to its message, and the payload."""
    stream = BytesIO(data)
    count = _read_index(stream)
    if count > MAX_MESSAGE_INDEXES:
        raise ValueError(
            f"the record has {count} Protobuf message indexes; the limit is {MAX_MESSAGE_INDEXES}"
        )
    return tuple(_read_index(stream) for _ in range(count)) or (0,), stream.read()


def _read_index(stream: BytesIO) -> int:
    zigzag = 0
    for shift in range(0, 35, 7):
        if not (byte := stream.read(1)):
            break
        zigzag |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            if zigzag & 1:  # negative
                break
            return zigzag >> 1
    raise ValueError("the id is not followed by Protobuf message indexes")


def read_embedded_schema(header: bytes) -> str:
    try:
        text = gzip.GzipFile(fileobj=BytesIO(header)).read(MAX_EMBEDDED_SCHEMA_BYTES + 1)
        if len(text) <= MAX_EMBEDDED_SCHEMA_BYTES:
            return text.decode()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError):
        raise ValueError("the embedded schema is not gzipped UTF-8 text") from None
    raise ValueError(f"the embedded schema inflates to more than {MAX_EMBEDDED_SCHEMA_BYTES} bytes")
