"""Reading Confluent REST Proxy's v3 records: alone, in a stream, or as the entries of a batch."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from time import time_ns
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from sidecar.core import ABSENT, NULL, Batch, Headers, SchemaRef, Side, Strategy
from sidecar.dialects.concatenated import each_value
from sidecar.dialects.envelope import (
    MAX_TIMESTAMP,
    EnvelopeReader,
    Int31,
    Name,
    Unprocessable,
    Version,
    base64_header,
    read_format,
)
from sidecar.errors import Cause, Refused, RefusedRecord, SidecarError, quote
from sidecar.pipeline.independent import Group, Part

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


Item = Record | SidecarError  # a record, or why what stood in its place is not one

_NO_DATA = Data(data=NULL)
_NO_RECORD = Record()
_schema_fields = attrgetter(*Data.__struct_fields__[:-1])
_read_all = msgspec.json.Decoder(Record, strict=False).decode_lines
_records = EnvelopeReader(Record, MAX_ENTRIES)
_entries = EnvelopeReader(Entry, MAX_ENTRIES)
_entry_ids = EnvelopeReader(_EntryIds, 10_000)
_entry_texts = EnvelopeReader(_EntryTexts, 10_000)


def read_records(text: bytes, max_bytes: int) -> tuple[list[Item], Refused | None]:
    """What the text holds, up to any broken JSON or oversized record, and that as the reason to stop."""
    text = text.removeprefix(BOM_UTF8)
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if not text.isascii():
            text.decode()  # msgspec does not check the text that it passes over
        if len(text) <= max_bytes:
            return list(_read_all(text)), None
    items: list[Item] = []
    for value in each_value(text):
        if not value.lstrip().startswith(b"{") and b"\0" not in value[:4]:
            found = quote(value.lstrip()[:80].decode(errors="replace"), 20)
            advice = "send records one after another, with no array and no commas"
            return items, Refused(f"expected a JSON object, got {found}; {advice}", Cause.BAD_JSON)
        if len(value) > max_bytes:
            return items, oversized(max_bytes)
        item = _read_or_refusal(_records, value)
        if isinstance(item, Refused) and item.cause is Cause.BAD_JSON:
            return items, item
        items.append(item)
    return items, None


def oversized(max_bytes: int) -> Refused:
    return Refused(f"the record is over limits.max_body_bytes ({max_bytes})", Cause.TOO_LARGE)


def read_entries(body: bytes) -> tuple[list[str], list[Item]]:
    ids = [entry.id for entry in _entry_ids.read(body).entries or ()]
    if not 1 <= len(ids) <= MAX_ENTRIES:
        raise Unprocessable(
            f"entries: expected 1 to {MAX_ENTRIES}, got {len(ids)}; a stream to .../records takes any number",
            BAD_BATCH,
        )
    for index, id in enumerate(ids):
        if not isinstance(id, str) or not _ENTRY_ID.fullmatch(id):
            problem = "expected a string of 1 to 80 letters, digits, dashes and underscores"
            raise Unprocessable(f"entries[{index}].id: {problem}", BAD_BATCH)
        if ids.index(id) != index:
            raise Unprocessable(f"entries[{index}].id: {quote(id)} is used twice; ids must differ", BAD_BATCH)
    return ids, [_read_or_refusal(_entries, bytes(text)) for text in _entry_texts.read(body).entries]


def grouped(topic: str, items: list[Item], size: int) -> Group:
    """`size` is that of the JSON that they came in."""
    count = len(items)
    errors: dict[int, SidecarError] = {}
    keys: list[Data] = []
    values: list[Data] = []
    partitions: list[int | None] = [None] * count
    headers: list[Headers] = [[]] * count
    # The report gives each record's timestamp, so we cannot leave the choice to the producer.
    timestamps: list[int | None] = [time_ns() // 1_000_000] * count
    for place, item in enumerate(items):
        if not isinstance(item, Record):
            errors[place], item = item, _NO_RECORD
        elif item.partition_id is not None or item.headers or item.timestamp is not None:
            try:
                partitions[place] = item.partition_id
                if item.headers:
                    headers[place] = [base64_header(h.name, h.value, place) for h in item.headers]
                if item.timestamp is not None:
                    timestamps[place] = _milliseconds(item.timestamp, place)
            except Refused as error:
                errors[place] = error.with_traceback(None)
        key, value = item.key or _NO_DATA, item.value or _NO_DATA
        if value.data is ABSENT:
            errors[place] = Refused('value: there is no "data"; send "data": null for a tombstone')
        elif key.data is ABSENT:
            errors[place] = Refused('key: there is no "data"; leave out "key" for a record without one')
        keys.append(key)
        values.append(value)
    parts = []
    for places in _by_schemas(keys, values, errors):
        try:
            key_ref, value_ref = _ref("key", keys[places[0]]), _ref("value", values[places[0]])
        except Refused as error:
            errors |= dict.fromkeys(places, error.with_traceback(None))
            continue
        key_data, value_data = [keys[i].data for i in places], [values[i].data for i in places]
        batch = Batch(
            topic, key_ref, value_ref, key_data, value_data, size, default_bytes_encoding="assumed_avro"
        )
        whole = len(places) == count
        batch.timestamps = timestamps if whole else [timestamps[i] for i in places]
        batch.partitions = partitions if whole else [partitions[i] for i in places]
        batch.headers = headers if whole else [headers[i] for i in places]
        if batch.partitions.count(None) == len(places):
            batch.partitions = None
        if not any(batch.headers):
            batch.headers = None
        parts.append(Part(places, batch))
    return Group(topic, count, parts, errors)


def _read_or_refusal(reader: EnvelopeReader[Any], text: bytes) -> Item:
    try:
        record: Record = reader.read(text)
    except Refused as error:
        return Refused(error.message.replace("the request:", "the record:", 1), error.cause)
    return record


def _by_schemas(keys: list[Data], values: list[Data], errors: dict[int, SidecarError]) -> list[list[int]]:
    key_fields, value_fields = list(map(_schema_fields, keys)), list(map(_schema_fields, values))
    if not errors and key_fields.count(key_fields[0]) == value_fields.count(value_fields[0]) == len(keys):
        return [list(range(len(keys)))]
    places: dict[object, list[int]] = {}
    for place, fields in enumerate(zip(key_fields, value_fields, strict=True)):
        if place not in errors:
            places.setdefault(fields, []).append(place)
    return list(places.values())


def _ref(side: Side, data: Data) -> SchemaRef:
    strategy = None
    if data.subject_name_strategy is not None:
        strategy = _STRATEGIES.get(data.subject_name_strategy.upper())
        if strategy is None:
            raise Refused(
                f"{side}.subject_name_strategy: expected one of {', '.join(_STRATEGIES)}, "
                f"got {quote(data.subject_name_strategy)}"
            )
        if data.subject is not None:
            raise Refused(f"{side}: give subject or subject_name_strategy, but not both")
    version = data.schema_version
    return SchemaRef(
        read_format(data.type, f"{side}.type"),
        data.subject,
        data.schema_id,
        version if isinstance(version, int) and version >= 0 else None,
        data.schema,
        strategy=strategy,
    )


def _milliseconds(timestamp: str | float, place: int) -> int:
    """A number is seconds, as Confluent reads it. Digits in quotes are refused: 20260102 may be a date."""
    try:
        moment = msgspec.convert(timestamp, _Moment, strict=isinstance(timestamp, str))
    except msgspec.ValidationError:
        example = "RFC 3339 text with an offset, such as 2027-01-31T12:00:00Z"
        problem = f"expected {example}, got {quote(str(timestamp))}"
        raise RefusedRecord(place, f"{problem}", Cause.BAD_REQUEST, path=("timestamp",)) from None
    milliseconds: int = (moment - _EPOCH) // _MILLISECOND
    if not 0 < milliseconds <= MAX_TIMESTAMP:  # the producer would read 0 as "now"
        raise RefusedRecord(
            place,
            f"expected a time after the start of 1970, up to the year 9999, got {timestamp}",
            Cause.BAD_REQUEST,
            path=("timestamp",),
        )
    return milliseconds
