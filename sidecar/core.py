"""The types that pass between stages, and the seams that the stages fill.

Records travel as parallel lists, so each seam is crossed once per request and not once per record.
"""

import asyncio
import math
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, StrEnum, auto
from itertools import chain, repeat
from typing import Any, Literal, Protocol

from msgspec import Raw, Struct
from msgspec.structs import replace

from sidecar.errors import Cause, RefusedRecord, SidecarError

Side = Literal["key", "value"]
# "assumed_avro" is a route's default, not anyone's choice, so it refuses every string for a decimal.
BytesEncoding = Literal["base64", "avro", "assumed_avro"]
Strategy = Literal["topic_name", "record_name", "topic_record_name"]
Headers = list[tuple[str, bytes | None]]

CORRELATION_HEADER = "X-Correlation-Id"
TRACEABILITY_HEADER = "X-Traceability-Id"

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
    raw: bool = False  # the items are not JSON, but the payloads' own bytes
    labelled: bool = False  # each record has a content-type header, which must follow its schema's format

    @property
    def pinned(self) -> bool:
        return self.id is not None or self.version is not None or self.text is not None


class Schema(Struct, frozen=True, cache_hash=True):
    """What was found."""

    format: Format
    text: str
    references: tuple[tuple[str, "Schema"], ...] = ()  # direct ones, by the name that the text uses
    subject: str | None = None
    version: int | None = None
    id: int | None = None
    guid: str | None = None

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
    check_times: bool = True  # refuse a time that looks as if it were in another unit
    check_formats: bool = True  # enforce JSON Schema's `format`
    null_is_empty: bool = False  # take null for an Avro array or map
    max_encoded_bytes: int = 32 * 1024 * 1024  # the most that one call of Codec.encode may make
    message: str | None = None  # a Protobuf message's full name; None is the file's first
    key: bool = False  # JSON that is written out takes the one spelling of keys


class HeaderColumns(Sequence[Headers]):
    """Headers that every record has. A record's list is made as it is read, and so is freed while warm."""

    __slots__ = ("columns",)

    def __init__(self, columns: dict[str, list[bytes]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Headers]:
        pairs = map(zip, map(repeat, self.columns), self.columns.values())
        return map(list, zip(*pairs, strict=True))

    def __getitem__(self, at: Any) -> Any:
        own: list[Any] = [(name, column[at]) for name, column in self.columns.items()]
        return HeaderColumns(dict(own)) if isinstance(at, slice) else own


def headers_size(headers: Sequence[Headers]) -> int:
    if type(headers) is HeaderColumns:
        return sum([len(name) * len(own) + len(b"".join(own)) for name, own in headers.columns.items()])
    return sum(map(len, filter(None, chain.from_iterable(chain.from_iterable(headers)))))


class Batch(Struct, gc=False):
    """One topic's records as a dialect read them. Keys and values are still JSON text."""

    topic: str
    key_ref: SchemaRef
    value_ref: SchemaRef
    keys: list[Raw]
    values: list[Raw]
    size: int  # of the JSON that they came in, in bytes
    # Each of these is None when no record uses it.
    partitions: list[int | None] | None = None
    headers: Sequence[Headers] | None = None
    timestamps: list[int | None] | None = None  # epoch milliseconds
    unreadable: dict[int, RefusedRecord] | None = None  # records whose value the dialect could not read
    needs_ids: bool = False  # a record that has no correlation id is to be given one
    bytes_encoding: BytesEncoding | None = None  # the request's own choice, which beats the topic's
    default_bytes_encoding: BytesEncoding | None = None  # the dialect's, which the topic's beats


class Messages(Struct, gc=False):
    """A batch with its keys and values encoded and framed."""

    topic: str
    keys: list[bytes | None]
    values: list[bytes | None]
    partitions: list[int | None] | None = None
    headers: Sequence[Headers] | None = None
    timestamps: list[int | None] | None = None
    key_schema: Schema | None = None
    value_schema: Schema | None = None
    size: int = 0  # of all keys, values and headers, in bytes
    independent: bool = False  # a record that the broker refuses does not stop the rest
    keep_trying_for: float = 0  # seconds past the delivery timeout, for the sake of Receipt.eventual

    def only(self, indexes: Sequence[int]) -> "Messages":
        """Those records alone. The size stays as it was, an upper bound."""
        columns = {
            name: getattr(self, name) for name in ("keys", "values", "partitions", "headers", "timestamps")
        }
        kept = {name: [column[i] for i in indexes] for name, column in columns.items() if column is not None}
        return replace(self, **kept)

    def measure(self) -> int:
        """What `size` should be."""
        return sum(map(len, filter(None, chain(self.keys, self.values)))) + headers_size(self.headers or ())


class Failure(Struct, frozen=True, gc=False):
    """Why a record has no position. Unless the cause is OUTCOME_UNKNOWN, it was not written."""

    cause: Cause
    message: str


OVERTAKEN = Failure(
    Cause.UNAVAILABLE,
    "not written, and sending it again would put it behind a later record of its request; "
    "if that order will do, send it in a new request",
)


class Receipt(Struct, gc=False):
    """What became of each record. A failed record has no offset, and partition -1 if it was never placed."""

    partitions: list[int]
    offsets: list[int]
    failures: dict[int, Failure]
    timestamps: list[int] | None = None  # only where the broker stamps records itself
    message_ids: list[str] | None = None  # Pulsar's positions
    stored: bool = True  # False on a topic that keeps nothing
    # Set while the broker's client still holds records whose outcome is unknown. Gives the final receipt.
    eventual: "asyncio.Future[Receipt] | None" = None

    @classmethod
    def failed(cls, count: int, failure: Failure) -> "Receipt":
        return cls([-1] * count, [-1] * count, dict.fromkeys(range(count), failure))

    def only(self, indexes: Sequence[int]) -> "Receipt":
        return Receipt(
            [self.partitions[index] for index in indexes],
            [self.offsets[index] for index in indexes],
            {at: self.failures[index] for at, index in enumerate(indexes) if index in self.failures},
            self.timestamps and [self.timestamps[index] for index in indexes],
            self.message_ids and [self.message_ids[index] for index in indexes],
            self.stored,
        )

    def unwritten(self) -> set[int]:
        """Failed records that are known not to have been written."""
        return {i for i, failure in self.failures.items() if failure.cause is not Cause.OUTCOME_UNKNOWN}

    def overtaken(self) -> set[int]:
        """Failed records that, sent again, would land behind a later record of their partition."""
        reached: set[int] = set()
        behind = set()
        for index in reversed(range(len(self.partitions))):
            failure = self.failures.get(index)
            if failure is None or failure.cause is Cause.OUTCOME_UNKNOWN:
                reached.add(self.partitions[index])
            elif self.partitions[index] in reached:
                behind.add(index)
        return behind

    def absorb(self, indexes: Sequence[int], resent: "Receipt") -> None:
        """Takes in the receipt for a later sending of those records."""
        for name, blank in (("partitions", -1), ("offsets", -1), ("timestamps", -1), ("message_ids", "")):
            if (theirs := getattr(resent, name)) is not None:
                ours = getattr(self, name) or [blank] * len(self.offsets)
                for index, entry in zip(indexes, theirs, strict=True):
                    ours[index] = entry
                setattr(self, name, ours)
        self.stored = resent.stored
        for position, index in enumerate(indexes):
            self.failures.pop(index, None)
            if position in resent.failures:
                self.failures[index] = resent.failures[position]


class Stage(Enum):
    """How far a batch's records got."""

    TRIED = auto()  # encoded and checked, and no more: a dry run
    QUEUED = auto()  # with the broker's client, and the caller does not wait
    ACCEPTED = auto()  # safe in the spool
    WRITTEN = auto()  # but for the receipt's failures


class DeadLetter(Struct, gc=False):
    topic: str
    reason: str


class Outcome(Struct, gc=False):
    """What a dialect needs to answer for one batch."""

    messages: Messages
    refused: dict[int, SidecarError]  # where records fail one by one: those that the broker was not given
    receipt: Receipt | None = None  # once they are written
    stage: Stage = Stage.TRIED
    dead_letters: dict[int, DeadLetter] | None = None  # their positions in the receipt are on that topic


class Caller(Struct, frozen=True):
    name: str = ""  # keeps one caller's idempotency keys, rates and share of memory from another's
    expires_at: float = math.inf  # epoch seconds; a stream that outlasts it must end
    topics: re.Pattern[str] | None = None  # None: all of them
    admin: bool = False
    identity: str = ""  # for people to read, in logs and audit records; empty without authentication


class Reply(Struct, gc=False):
    status: int
    body: bytes
    content_type: str = "application/json"


# For requests of one record that went as one batch, and all succeeded: what each would have got alone.
ReplyEach = Callable[[Batch, Outcome], list[Reply]]


class Partition(Struct):
    id: int
    leader: int = -1
    replicas: tuple[int, ...] = ()
    in_sync: tuple[int, ...] = ()


class TopicDetails(Struct):
    partitions: list[Partition]
    configs: dict[str, str | None]  # empty if we may not read them


class Codec(Protocol):
    """Compiled once for a Schema and Rules."""

    name: str | None  # the record's name, for subject strategies
    message_indexes: tuple[int, ...]  # Protobuf's path to the message; empty for other formats

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        """Each item after the prefix, and None for JSON null. Raises InvalidValue with the item's index."""


class Registry(Protocol):
    """A store of schemas. An outage raises Unavailable; None always means that there is no such schema."""

    def subject(self, topic: str, side: Side) -> str | None:
        """The topic's own subject, or None if this store keeps no schemas for that side."""

    async def fetch(self, ref: SchemaRef) -> Schema | None:
        """Under ref.subject: by id, else by version, else by text and format, else the latest."""

    async def register(self, ref: SchemaRef) -> Schema: ...

    async def close(self) -> None: ...


class TopicNames(Protocol):
    def canonical(self, topic: str) -> str | None:
        """The one spelling that access rules, ordering and metrics see. None if no topic can be so named."""

    def canonical_pattern(self, pattern: str) -> str:
        """The same for a name with * in it. Raises ConfigError if no topic could fit."""


class Broker(Protocol):
    """A send raises only before its first write. After that, see the Receipt. Messages are never changed."""

    one_schema_per_send: bool  # whether it must be told the schema of the records that it is given
    # What its client holds for each record and each header that awaits the broker, beside their bytes.
    record_overhead_bytes: int
    header_overhead_bytes: int

    async def start(self) -> None:
        """Does not wait for the broker."""

    async def require_topic(self, name: str) -> None:
        """Raises unless the topic exists and can be reached."""

    async def check(self, messages: Messages) -> None:
        """Raises what `send` would raise before sending."""

    async def send(self, messages: Messages, queued: Callable[[], None] | None = None) -> Receipt:
        """Calls `queued` once no later request can overtake these records."""

    async def send_atomic(self, batches: list[Messages]) -> list[Receipt]: ...

    async def cluster_id(self) -> str:
        """Asks the broker only the first time."""

    async def topic_names(self) -> list[str]: ...

    async def topic_details(self, name: str) -> TopicDetails: ...

    async def close(self) -> None: ...
