"""Reading Confluent REST Proxy's v3 records: alone, in a stream, or as the entries of a batch."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from time import time_ns
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from sidecar.codec.times import UNIT_NAMES, likely_unit
from sidecar.core import ABSENT, NULL, Batch, Headers, SchemaRef, Side, Strategy
from sidecar.dialects.concatenated import each_value
from sidecar.dialects.envelope import (
    MAX_TIMESTAMP,
    SURVEYED_BYTES,
    EnvelopeReader,
    Int31,
    Name,
    Unprocessable,
    Version,
    base64_header,
    read_format,
)
from sidecar.errors import Cause, Refused, RefusedRecord, SidecarError, quote

MAX_ENTRIES = 50  # the most that Confluent can be set to take
BAD_BATCH = 42208

_ENTRY_ID = re.compile(r"[0-9A-Za-z_-]{1,80}")
_STRATEGIES: dict[str, Strategy] = {
    "TOPIC_NAME": "topic_name",
    "RECORD_NAME": "record_name",
    "TOPIC_RECORD_NAME": "topic_record_name",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_Moment = Annotated[datetime, Meta(tz=True)]
_MILLISECOND = timedelta(milliseconds=1)


class Data(Struct, forbid_unknown_fields=True, gc=False):
    type: str | int | None = None
    subject: Name | None = None
    subject_name_strategy: str | None = None
    schema_id: Int31 | None = None
    schema_version: Version | Literal["latest"] | None = None
    schema: str | None = None
    data: Raw = ABSENT


class Header(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    value: str | None = None


class Record(Struct, forbid_unknown_fields=True, gc=False):
    partition_id: int | None = None
    headers: list[Header] | None = None
    key: Data | None = None
    value: Data | None = None
    timestamp: str | float | None = None


class Entry(Record, gc=False):
    id: str = ""


class _Entries(Struct, forbid_unknown_fields=True):
    entries: list[Entry]


class _EntryId(Struct, gc=False):
    id: Any = None


class _EntryIds(Struct, forbid_unknown_fields=True):
    entries: list[_EntryId] | None = None


class _EntryTexts(Struct):
    entries: list[Raw]


Item = Record | SidecarError  # a record, or why what stood in its place is not one


class Records(Struct, gc=False):
    """Records in the order in which they came. Neighbours that name the same schemas share a batch."""

    topic: str
    batches: list[Batch]
    errors: dict[int, SidecarError]  # by position: those that are in no batch, and why


_NO_DATA = Data(data=NULL)
_NO_DATA_MEMBER = 'there is no "data"'
_schema_fields = attrgetter(
    "schema", "type", "subject", "subject_name_strategy", "schema_id", "schema_version"
)
_read_all = msgspec.json.Decoder(Record, strict=False).decode_lines
_records = EnvelopeReader(Record, MAX_ENTRIES, "the record")
_entries = EnvelopeReader(Entry, MAX_ENTRIES, "the record")
_whole_entries = EnvelopeReader(_Entries, 10_000)
_entry_ids = EnvelopeReader(_EntryIds, 10_000)
_entry_texts = EnvelopeReader(_EntryTexts, 10_000)


def read_records(
    text: bytes, max_bytes: int, require_memory: Callable[[int], None]
) -> tuple[list[Item], Refused | None]:
    """What the text holds, up to any broken JSON or oversized record, and that as the reason to stop."""
    text = text.removeprefix(BOM_UTF8)
    if len(text) <= min(max_bytes, 2 * SURVEYED_BYTES):  # a piece of the body, and no large record before it
        try:
            if not text.isascii():
                text.decode()  # msgspec does not check the text that it passes over
            return list(_read_all(text)), None
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass  # reading one at a time finds where
    items: list[Item] = []
    for value in each_value(text):
        if not value.lstrip().startswith(b"{") and b"\0" not in value[:4]:
            found = quote(value.lstrip()[:80].decode(errors="replace"), 20)
            advice = "send records one after another, with no array and no commas"
            return items, Refused(f"expected a JSON object, got {found}", Cause.BAD_JSON, remedy=advice)
        if len(value) > max_bytes:
            return items, oversized(max_bytes)
        item = _read_or_refusal(_records, value, require_memory)
        if isinstance(item, Refused) and item.cause is Cause.BAD_JSON:
            return items, item
        items.append(item)
    return items, None


def oversized(max_bytes: int) -> Refused:
    return Refused(f"the record is over limits.max_body_bytes ({max_bytes})", Cause.TOO_LARGE)


def read_entries(body: bytes, require_memory: Callable[[int], None]) -> tuple[list[str], list[Item]]:
    try:
        entries = _whole_entries.read(body, require_memory).entries
    except Refused:  # perhaps for one entry, which must not take the others with it
        ids = _checked_ids([entry.id for entry in _entry_ids.read(body, require_memory).entries or ()])
        texts = _entry_texts.read(body, require_memory).entries
        return ids, [_read_or_refusal(_entries, bytes(text), require_memory) for text in texts]
    return _checked_ids([entry.id for entry in entries]), list(entries)


def _checked_ids(ids: list[Any]) -> list[str]:
    if not 1 <= len(ids) <= MAX_ENTRIES:
        problem, remedy = (
            f"expected 1 to {MAX_ENTRIES}, got {len(ids)}",
            "a stream to .../records takes any number",
        )
        raise Unprocessable(problem, BAD_BATCH, remedy=remedy, path=("entries",))
    for index, id in enumerate(ids):
        path = "entries", index, "id"
        if not isinstance(id, str) or not _ENTRY_ID.fullmatch(id):
            problem = "expected a string of 1 to 80 letters, digits, dashes and underscores"
            raise Unprocessable(problem, BAD_BATCH, path=path)
        if ids.index(id) != index:
            raise Unprocessable(f"{quote(id)} is used twice", BAD_BATCH, remedy="ids must differ", path=path)
    return ids


def to_batches(topic: str, items: list[Item], size: int) -> Records:
    """`size` is that of the JSON that they came in."""
    records = Records(topic, [], {})
    now = time_ns() // 1_000_000  # the report gives each record's timestamp, so the producer cannot choose it
    named = None  # the schemas of the batch in hand
    timestamps: list[int | None]
    headers: list[Headers]
    for at, item in enumerate(items):
        if not isinstance(item, Record):
            records.errors[at] = item
            continue
        key, value = item.key or _NO_DATA, item.value or _NO_DATA
        try:
            if value.data is ABSENT:
                raise Refused(_NO_DATA_MEMBER, remedy='send "data": null for a tombstone', path=("value",))
            if key.data is ABSENT:
                raise Refused(
                    _NO_DATA_MEMBER, remedy='leave out "key" for a record without one', path=("key",)
                )
            own = [base64_header(h.name, h.value, at) for h in item.headers] if item.headers else None
            timestamp = now if item.timestamp is None else _milliseconds(item.timestamp, at)
            if (fields := (_schema_fields(key), _schema_fields(value))) != named:
                key_ref, value_ref = _ref("key", *fields[0]), _ref("value", *fields[1])
                batch = Batch(topic, key_ref, value_ref, [], [], size, default_bytes_encoding="assumed_avro")
                named = fields
                batch.timestamps = timestamps = []
                headers = []
                records.batches.append(batch)
        except Refused as error:
            records.errors[at] = error.with_traceback(None)
            continue
        if item.partition_id is not None or batch.partitions:
            batch.partitions = batch.partitions or [None] * len(timestamps)
            batch.partitions.append(item.partition_id)
        if own or headers:
            batch.headers = headers = headers or [[]] * len(timestamps)
            headers.append(own or [])
        batch.keys.append(key.data)
        batch.values.append(value.data)
        timestamps.append(timestamp)
    return records


def _read_or_refusal(reader: EnvelopeReader[Any], text: bytes, require_memory: Callable[[int], None]) -> Item:
    try:
        record: Record = reader.read(text, require_memory)
    except Refused as error:
        # Plain, since Confluent's code for a malformed record is 400 whatever is wrong with it.
        return Refused(error.problem, error.cause, remedy=error.remedy, path=error.path)
    return record


def _ref(side: Side, text: str | None, *names: Any) -> SchemaRef:
    return _named(side, *names) if text is None else replace(_named(side, *names), text=text)


@lru_cache(256)  # without a schema's text, which may be large
def _named(
    side: Side,
    type: str | int | None,
    subject: str | None,
    strategy_name: str | None,
    id: int | None,
    version: int | str | None,
) -> SchemaRef:
    strategy = None
    if strategy_name is not None:
        strategy = _STRATEGIES.get(strategy_name.upper())
        if strategy is None:
            raise Refused(
                f"expected one of {', '.join(_STRATEGIES)}, got {quote(strategy_name)}",
                path=(side, "subject_name_strategy"),
            )
        if subject is not None:
            raise Refused("give subject or subject_name_strategy, but not both", path=(side,))
    number = version if isinstance(version, int) and version >= 0 else None
    return SchemaRef(read_format(type, side, "type"), subject, id, number, strategy=strategy)


def _milliseconds(timestamp: str | float, at: int) -> int:
    """A number is seconds, as Confluent reads it. Digits in quotes are refused: 20260102 may be a date."""
    try:
        moment = msgspec.convert(timestamp, _Moment, strict=isinstance(timestamp, str))
    except msgspec.ValidationError:
        example = "RFC 3339 text with an offset, such as 2027-01-31T12:00:00Z"
        problem = f"expected {example}, got {quote(str(timestamp))}"
        if (
            not isinstance(timestamp, str)
            and abs(timestamp) < 2**63
            and (unit := likely_unit(int(timestamp)))
        ):
            problem += f", which looks like {UNIT_NAMES[unit]}, where a number here counts seconds"
        raise RefusedRecord(at, f"{problem}", Cause.BAD_REQUEST, path=("timestamp",)) from None
    milliseconds: int = (moment - _EPOCH) // _MILLISECOND
    if not 0 < milliseconds <= MAX_TIMESTAMP:  # the producer would read 0 as "now"
        raise RefusedRecord(
            at,
            f"expected a time after the start of 1970, up to the year 9999, got {timestamp}",
            Cause.BAD_REQUEST,
            path=("timestamp",),
        )
    return milliseconds
