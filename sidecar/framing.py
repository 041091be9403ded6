"""How a record names its schema. Each framing says what it needs of a schema, writes it, and reads it."""

import gzip
import zlib
from collections.abc import Callable, Sequence
from io import BytesIO
from uuid import UUID

from msgspec import Raw, Struct

from sidecar.core import Codec, Format, Schema, Side
from sidecar.errors import Cause, Refused, quote
from sidecar.varints import write_long

CONFLUENT_MAGIC = b"\x00"
GUID_MAGIC = b"\x01"
SINGLE_OBJECT_MAGIC = b"\xc3\x01"
SCHEMA_HEADERS = {"key": "avro.schema.key", "value": "avro.schema.value"}
ID_HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}
# Readers trust these to name a record's schema, so callers cannot set them.
RESERVED_HEADERS = frozenset({*SCHEMA_HEADERS.values(), *ID_HEADERS.values()})
MAX_EMBEDDED_SCHEMA_BYTES = 8 * 1024 * 1024  # once inflated
MAX_MESSAGE_INDEXES = 100

# The codec to use, a prefix for each payload, and a header for each record.
Frame = tuple[Codec, bytes, tuple[str, bytes] | None]


class SingleObject(Struct):
    """An Avro schema as single-object encoding names it."""

    fingerprint: bytes
    gzipped: bytes
    in_folder: bool


class Framed(Struct, gc=False):
    """A record's payload, and what the record says of its schema."""

    framing: str
    payload: bytes
    id: int | None = None
    fingerprint: bytes = b""
    gzipped: bytes | None = None
    guid: bytes | None = None
    indexes: bytes | None = None  # Protobuf's message indexes, if they are not before the payload


class Framing(Struct, frozen=True):
    write: Callable[[Schema, Codec, SingleObject | None, Side], Frame]  # or raises Refused
    read: Callable[[bytes, dict[str, bytes | None], Side], Framed | None]  # None for another framing's record
    can_name: Callable[[Schema], bool]  # a schema as it is; if not, the registry is asked for its copy
    uses_single_object: bool = False  # whether `write` is given one for an Avro schema
    avro_only: bool = False  # so a request's own schema text is never looked up


def _write_id(schema: Schema, codec: Codec, avro: SingleObject | None, side: Side) -> Frame:
    if schema.id is None:
        raise Refused(
            f"{side} schema: Confluent framing needs an id, and version {schema.version} of "
            f"{quote(schema.subject or '')} is only in the schema folder, without one",
            Cause.UNKNOWN_SCHEMA,
            remedy="register it, put the id in its file name (.id13.avsc), or set the framing to fingerprint",
        )
    return codec, confluent_prefix(schema.id, codec.message_indexes), None


def _write_guid(schema: Schema, codec: Codec, avro: SingleObject | None, side: Side) -> Frame:
    if schema.guid is None:
        raise Refused(
            f"{side} schema: the header framing needs a GUID, and no registry gives one for version "
            f"{schema.version} of {quote(schema.subject or '')}",
            Cause.UNKNOWN_SCHEMA,
            remedy="register it with Confluent's registry 8.0 or later, or set the framing to confluent",
        )
    header = ID_HEADERS[side], GUID_MAGIC + UUID(schema.guid).bytes + _indexes(codec.message_indexes)
    return (_Unprefixed(codec) if schema.format is Format.AVRO and codec.name is None else codec), b"", header


class _Unprefixed:
    """The payloads that follow Confluent's prefix, in which Avro's top-level `bytes` has no length."""

    def __init__(self, codec: Codec) -> None:
        self.name, self.message_indexes, self._codec = codec.name, codec.message_indexes, codec

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        return [each and prefix + each[1:] for each in self._codec.encode(items, CONFLUENT_MAGIC)]


def _write_fingerprint(schema: Schema, codec: Codec, avro: SingleObject | None, side: Side) -> Frame:
    if not (avro and avro.in_folder):
        problem = f"{side} schema: readers seek its fingerprint in the schema folder, which lacks it"
        raise Refused(problem, Cause.UNKNOWN_SCHEMA, remedy="add it there, or set the framing to auto")
    return codec, SINGLE_OBJECT_MAGIC + avro.fingerprint, None


def _write_embedded(schema: Schema, codec: Codec, avro: SingleObject | None, side: Side) -> Frame:
    assert avro is not None
    return codec, SINGLE_OBJECT_MAGIC + avro.fingerprint, (SCHEMA_HEADERS[side], avro.gzipped)


def _write_auto(schema: Schema, codec: Codec, avro: SingleObject | None, side: Side) -> Frame:
    otherwise = _write_embedded if avro and schema.id is None else _write_id
    return (_write_fingerprint if avro and avro.in_folder else otherwise)(schema, codec, avro, side)


def _read_id(data: bytes, headers: dict[str, bytes | None], side: Side) -> Framed | None:
    has_id = len(data) >= 5 and data.startswith(CONFLUENT_MAGIC)
    return Framed("confluent", data[5:], int.from_bytes(data[1:5], "big")) if has_id else None


def _read_header(data: bytes, headers: dict[str, bytes | None], side: Side) -> Framed | None:
    if (header := headers.get(ID_HEADERS[side])) is None:
        return None
    if len(header) >= 17 and header.startswith(GUID_MAGIC):
        return Framed("header", data, guid=header[1:17], indexes=header[17:])
    if by_id := _read_id(header, {}, side):
        return Framed("header", data, by_id.id, indexes=by_id.payload)
    raise ValueError(f"the header {ID_HEADERS[side]} holds neither a schema's GUID nor its id")


def _read_single_object(data: bytes, headers: dict[str, bytes | None], side: Side) -> Framed | None:
    if len(data) < 10 or not data.startswith(SINGLE_OBJECT_MAGIC):
        return None
    # The header comes first: a schema of the folder may share its fingerprint but not its meaning.
    gzipped = headers.get(SCHEMA_HEADERS[side])
    return Framed("fingerprint" if gzipped is None else "embedded", data[10:], None, data[2:10], gzipped)


# Readers try them in this order, since a payload that has no prefix may start like one.
FRAMINGS = {
    "header": Framing(_write_guid, _read_header, lambda schema: schema.guid is not None),
    "confluent": Framing(_write_id, _read_id, lambda schema: schema.id is not None),
    "fingerprint": Framing(_write_fingerprint, _read_single_object, bool, True, avro_only=True),
    "embedded": Framing(_write_embedded, _read_single_object, bool, True, avro_only=True),
    "auto": Framing(_write_auto, _read_id, lambda it: it.id is not None or it.format is Format.AVRO, True),
}


def confluent_prefix(id: int, message_indexes: tuple[int, ...]) -> bytes:
    return CONFLUENT_MAGIC + id.to_bytes(4, "big") + _indexes(message_indexes)


def _indexes(path: tuple[int, ...]) -> bytes:
    return b"".join(map(write_long, path if path in ((), (0,)) else (len(path), *path)))


def split_message_indexes(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """What follows the id in a Protobuf record: the path to its message, and the payload."""
    stream = BytesIO(data)
    if (count := _read_index(stream)) > MAX_MESSAGE_INDEXES:
        raise ValueError(f"the record has over {MAX_MESSAGE_INDEXES} Protobuf message indexes")
    return tuple(_read_index(stream) for _ in range(count)) or (0,), stream.read()


def _read_index(stream: BytesIO) -> int:
    zigzag = 0
    for shift, byte in zip(range(0, 35, 7), iter(lambda: stream.read(1), b""), strict=False):
        zigzag |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80 and not zigzag & 1:  # an odd one is negative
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
