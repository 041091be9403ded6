"""The bytes before a payload that tell a reader its schema."""

import gzip

CONFLUENT_MAGIC = b"\x00"
SINGLE_OBJECT_MAGIC = b"\xc3\x01"
SCHEMA_HEADERS = {"key": "avro.schema.key", "value": "avro.schema.value"}
# Readers trust these to name a record's schema, so callers cannot set them.
RESERVED_HEADERS = frozenset({*SCHEMA_HEADERS.values(), "__key_schema_id", "__value_schema_id"})


def confluent_prefix(id: int, message_indexes: tuple[int, ...]) -> bytes:
    prefix = bytearray(CONFLUENT_MAGIC + id.to_bytes(4, "big"))
    if message_indexes == (0,):
        prefix.append(0)
    elif message_indexes:
        for number in (len(message_indexes), *message_indexes):
            zigzag = number << 1
            while zigzag > 0x7F:
                prefix.append(zigzag & 0x7F | 0x80)
                zigzag >>= 7
            prefix.append(zigzag)
    return bytes(prefix)


def single_object_prefix(fingerprint: bytes) -> bytes:
    return SINGLE_OBJECT_MAGIC + fingerprint


def embedded_schema(standalone_text: str) -> bytes:
    return gzip.compress(standalone_text.encode(), mtime=0)
