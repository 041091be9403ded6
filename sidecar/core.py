"""The types that pass between stages, and the seams that the stages fill.

Records travel as parallel lists, so each seam is crossed once per request and not once per record.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Literal, Protocol

from msgspec import Raw, Struct

from sidecar.errors import Cause

Side = Literal["key", "value"]
BytesEncoding = Literal["base64", "avro"]
Strategy = Literal["topic_name", "record_name", "topic_record_name"]
Headers = list[tuple[str, bytes | None]]

NULL = Raw(b"null")
ABSENT = Raw(b"")  # a record without a `value` member


class Format(StrEnum):
    BINARY = "BINARY"
    JSON = "JSON"
    AVRO = "AVRO"
    JSONSCHEMA = "JSONSCHEMA"
    PROTOBUF = "PROTOBUF"
    STRING = "STRING"
    # Only Pulsar's schema store holds these two; a request cannot name them.
    AVRO_JSON = "AVRO_JSON"  # a JSON payload defined by an Avro schema
    PROTOBUF_NATIVE = "PROTOBUF_NATIVE"  # Protobuf defined by a descriptor set


SCHEMALESS = frozenset({Format.BINARY, Format.JSON, Format.STRING})


class SchemaRef(Struct, frozen=True, cache_hash=True, gc=False):
    """What a request asked for, for its keys or its values."""

    format: Format | None = None
    subject: str | None = None
    id: int | None = None
    version: int | None = None
    text: str | None = None
    message: str | None = None  # a Protobuf message's full name
    strategy: Strategy | None = None


class Schema(Struct, frozen=True, cache_hash=True):
    """What was found."""

    format: Format
    text: str
    references: tuple[tuple[str, "Schema"], ...] = ()  # direct ones, by the name that the text uses
    subject: str | None = None
    version: int | None = None
    id: int | None = None

    def dependencies(self) -> list[tuple[str, "Schema"]]:
        """Every reference, direct or not, once, each after those that it needs."""
        found: dict[tuple[str, Schema], None] = {}

        def visit(schema: Schema) -> None:
            for reference in schema.references:
                if reference not in found:
                    visit(reference[1])
                    found[reference] = None

        visit(self)
        return list(found)


class Rules(Struct, frozen=True, cache_hash=True, gc=False):
    """How to read JSON."""

    bytes_encoding: BytesEncoding | None = None  # None: refuse a string that could be read both ways
    ignore_unknown_fields: bool = False
    message: str | None = None  # a Protobuf message's full name; None is the file's first
    key: bool = False  # JSON that is written out takes the one spelling of keys


class Batch(Struct, gc=False):
    """One topic's records as a dialect read them. Keys and values are still JSON text."""

    topic: str
    key_ref: SchemaRef
    value_ref: SchemaRef
    keys: list[Raw]
    values: list[Raw]
    # Each of these is None when no record uses it.
    partitions: list[int | None] | None = None
    headers: list[Headers] | None = None
    timestamps: list[int | None] | None = None  # epoch milliseconds
    bytes_encoding: BytesEncoding | None = None  # the request's own choice, which beats the topic's
    default_bytes_encoding: BytesEncoding | None = None  # the dialect's, which the topic's beats


class Messages(Struct, gc=False):
    """A batch with its keys and values encoded and framed."""

    topic: str
    keys: list[bytes | None]
    values: list[bytes | None]
    partitions: list[int | None] | None = None
    headers: list[Headers] | None = None
    timestamps: list[int | None] | None = None
    key_schema: Schema | None = None
    value_schema: Schema | None = None


class Failure(Struct, frozen=True, gc=False):
    """Why a record has no position. Unless the cause is OUTCOME_UNKNOWN, it was not written."""

    cause: Cause
    message: str


class Receipt(Struct, gc=False):
    """What became of each record. A failed record's entries in the lists mean nothing."""

    partitions: list[int]
    offsets: list[int]
    failures: dict[int, Failure]
    timestamps: list[int] | None = None  # only where the broker stamps records itself
    message_ids: list[str] | None = None  # Pulsar's positions
    stored: bool = True  # False on a topic that keeps nothing

    @property
    def status(self) -> int:
        if not self.failures:
            return 200
        statuses = {failure.cause.status for failure in self.failures.values()}
        if 504 in statuses:
            return 504
        if len(self.failures) < len(self.offsets):
            return 500
        return min(statuses) if min(statuses) < 500 else 503


class Codec(Protocol):
    """Compiled once for a Schema and Rules."""

    name: str | None  # the record's name, for subject strategies
    message_indexes: tuple[int, ...]  # Protobuf's path to the message; empty for other formats

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        """Each item after the prefix, and None for JSON null. Raises Misfit with the item's index."""


class Registry(Protocol):
    """A store of schemas. An outage raises Unavailable; None always means that there is no such schema."""

    def subject(self, topic: str, side: Side) -> str | None:
        """The topic's own subject, or None if this store keeps no schemas for that side."""

    async def fetch(self, ref: SchemaRef) -> Schema | None:
        """Under ref.subject: by id, else by version, else by text and format, else the latest."""

    async def register(self, ref: SchemaRef) -> Schema: ...

    async def close(self) -> None: ...


class Broker(Protocol):
    """Methods that send raise only if nothing was written; later failures are in the Receipt."""

    async def start(self) -> None:
        """Does not wait for the broker."""

    async def check(self, messages: Messages) -> None:
        """Raises what `send` would raise before sending. Messages may be empty, to check only the topic."""

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        """Calls `queued` once no later request can overtake these records."""

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]: ...

    async def close(self) -> None: ...
