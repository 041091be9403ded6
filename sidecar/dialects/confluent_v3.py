"""Reading Confluent REST Proxy's v3 records: alone, in a stream, or as the entries of a batch."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from time import time_ns
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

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


class _EntryId(Struct, gc=False):
    id: Any = None


class _EntryIds(Struct, forbid_unknown_fields=True):
    entries: list[_EntryId] | None = None


class _EntryTexts(Struct):
    entries: list[Raw]


Item = Record | SidecarError  # a record, or why what stood in its at is not one


class Records(Struct, gc=False):
    """Records in the order in which they came. Neighbours that name the same schemas share a batch."""

    topic: str
    batches: list[Batch]
    errors: dict[int, SidecarError]  # by position: those that are in no batch, and why


_NO_DATA = Data(data=NULL)
_NO_DATA_MEMBER = 'there is no "data"'
_NO_RECORD = Record()
_schema_fields = attrgetter(*Data.__struct_fields__[:-1])
_read_all = msgspec.json.Decoder(Record, strict=False).decode_lines
_records = EnvelopeReader(Record, MAX_ENTRIES, "the record")
_entries = EnvelopeReader(Entry, MAX_ENTRIES, "the record")
_entry_ids = EnvelopeReader(_EntryIds, 10_000)
_entry_texts = EnvelopeReader(_EntryTexts, 10_000)


def read_records(
    text: bytes, max_bytes: int, require_memory: Callable[[int], None]
) -> tuple[list[Item], Refused | None]:
    """What the text holds, up to any broken JSON or oversized record, and that as the reason to stop."""
    text = text.removeprefix(BOM_UTF8)
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if len(text) <= min(
            max_bytes, 2 * SURVEYED_BYTES
        ):  # a piece of the body, and no large record before it
            if not text.isascii():
                text.decode()  # msgspec does not check the text that it passes over
            return list(_read_all(text)), None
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
    ids = [entry.id for entry in _entry_ids.read(body, require_memory).entries or ()]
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
    texts = _entry_texts.read(body, require_memory).entries
    return ids, [_read_or_refusal(_entries, bytes(text), require_memory) for text in texts]


def to_batches(topic: str, items: list[Item], size: int) -> Records:
    """`size` is that of the JSON that they came in."""
    count = len(items)
    errors: dict[int, SidecarError] = {}
    keys: list[Data] = []
    values: list[Data] = []
    partitions: list[int | None] = [None] * count
    headers: list[Headers] = [[]] * count
    # The report gives each record's timestamp, so we cannot leave the choice to the producer.
    timestamps: list[int | None] = [time_ns() // 1_000_000] * count
    for at, item in enumerate(items):
        if not isinstance(item, Record):
            errors[at], item = item, _NO_RECORD
        elif item.partition_id is not None or item.headers or item.timestamp is not None:
            try:
                partitions[at] = item.partition_id
                if item.headers:
                    headers[at] = [base64_header(h.name, h.value, at) for h in item.headers]
                if item.timestamp is not None:
                    timestamps[at] = _milliseconds(item.timestamp, at)
            except Refused as error:
                errors[at] = error.with_traceback(None)
        key, value = item.key or _NO_DATA, item.value or _NO_DATA
        if value.data is ABSENT:
            errors[at] = Refused(_NO_DATA_MEMBER, remedy='send "data": null for a tombstone', path=("value",))
        elif key.data is ABSENT:
            errors[at] = Refused(
                _NO_DATA_MEMBER, remedy='leave out "key" for a record without one', path=("key",)
            )
        keys.append(key)
        values.append(value)
    batches = []
    for run in _runs(keys, values, errors):
        try:
            key_ref, value_ref = _ref("key", keys[run[0]]), _ref("value", values[run[0]])
        except Refused as error:
            errors |= dict.fromkeys(run, error.with_traceback(None))
            continue
        key_data, value_data = [keys[at].data for at in run], [values[at].data for at in run]
        batch = Batch(
            topic, key_ref, value_ref, key_data, value_data, size, default_bytes_encoding="assumed_avro"
        )
        whole = len(run) == count
        batch.timestamps = timestamps if whole else [timestamps[at] for at in run]
        batch.partitions = partitions if whole else [partitions[at] for at in run]
        batch.headers = headers if whole else [headers[at] for at in run]
        if batch.partitions.count(None) == len(run):
            batch.partitions = None
        if not any(batch.headers):
            batch.headers = None
        batches.append(batch)
    return Records(topic, batches, errors)


def _read_or_refusal(reader: EnvelopeReader[Any], text: bytes, require_memory: Callable[[int], None]) -> Item:
    try:
        record: Record = reader.read(text, require_memory)
    except Refused as error:
        # Plain, since Confluent's code for a malformed record is 400 whatever is wrong with it.
        return Refused(error.problem, error.cause, remedy=error.remedy, path=error.path)
    return record


def _runs(keys: list[Data], values: list[Data], errors: dict[int, SidecarError]) -> list[Sequence[int]]:
    """The positions of neighbours that name the same schemas."""
    fields = list(zip(map(_schema_fields, keys), map(_schema_fields, values), strict=True))
    if not errors and fields.count(fields[0]) == len(fields):
        return [range(len(fields))]
    good = [at for at in range(len(fields)) if at not in errors]
    return [list(run) for _, run in groupby(good, fields.__getitem__)]


def _ref(side: Side, data: Data) -> SchemaRef:
    strategy = None
    if data.subject_name_strategy is not None:
        strategy = _STRATEGIES.get(data.subject_name_strategy.upper())
        if strategy is None:
            raise Refused(
                f"expected one of {', '.join(_STRATEGIES)}, got {quote(data.subject_name_strategy)}",
                path=(side, "subject_name_strategy"),
            )
        if data.subject is not None:
            raise Refused("give subject or subject_name_strategy, but not both", path=(side,))
    version = data.schema_version
    return SchemaRef(
        read_format(data.type, side, "type"),
        data.subject,
        data.schema_id,
        version if isinstance(version, int) and version >= 0 else None,
        data.schema,
        strategy=strategy,
    )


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
