"""CloudEvents 1.0, from each mode of its HTTP binding to the binary mode of its Kafka binding."""

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from multidict import istr

from sidecar.codec.values import UNREADABLE, expected, read_base64, read_json
from sidecar.config import TopicSettings
from sidecar.core import NULL, Batch, Format, SchemaRef
from sidecar.dialects import Call
from sidecar.dialects.envelope import PARSED_HEADER_BYTES, SURVEYED_BYTES
from sidecar.dialects.events.bodies import BodyReader, read_value, refuse_record
from sidecar.dialects.events.headers import CONTENT_TYPE, as_sent
from sidecar.dialects.events.media import (
    EVENT,
    EVENT_BATCH,
    JSON,
    LINES,
    STRUCTURED,
    TEXT,
    UNSTATED,
    Kind,
    is_json,
    media_type,
    read_as,
)
from sidecar.dialects.events.query import Asked
from sidecar.errors import InvalidValue, Refused, quote

SPECVERSION, ID = istr("ce-specversion"), istr("ce-id")

_JSON_TYPE = "application/json"
_MAX_TYPE_BYTES = 1000  # what each type means is remembered
_TEXT, _BYTES = SchemaRef(Format.STRING, raw=True), SchemaRef(Format.BINARY, raw=True)
_NAME = re.compile(r"[a-z0-9]{1,100}")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*+)"', re.S)
_TIME = re.compile(rb"(\d{4}-\d\d-\d\d)T([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:\d\d)", re.I)
_OF_ONE_ATTEMPT = "ce-traceparent", "ce-tracestate"
_read_members = msgspec.json.Decoder(dict[str, Raw]).decode
_write_json = msgspec.json.Encoder().encode


class _Event(Struct, gc=False):
    value: Raw  # all that was sent, until the data has been read
    attributes: dict[str, bytes] = {}  # by the name of their Kafka header
    ref: SchemaRef | None = None  # None for an event that has no data, or is refused


def read(call: Call, kind: Kind, asked: Asked, own: TopicSettings, bodies: BodyReader, batch: Batch) -> None:
    """Fills in the batch's values and headers, and its keys if any event has a partitionkey."""
    if kind is EVENT_BATCH:
        bodies.read_array(call.body, batch)
    elif asked.split:
        raise Refused(
            "split is not for a CloudEvent", remedy="send several as application/cloudevents-batch+json"
        )
    elif kind is EVENT:
        bodies.read_one(call.body, JSON, batch)
    else:
        batch.values = [Raw(call.body)]
    events, members = list(map(_Event, batch.values)), 0
    for index, event in enumerate(events):
        try:
            if kind not in STRUCTURED:
                _read_binary(call, event, asked, own)
            elif index not in (batch.unreadable or ()):
                if batch.size > SURVEYED_BYTES:  # each member may become a header
                    call.require_memory((members + bytes(event.value).count(b",")) * PARSED_HEADER_BYTES)
                _read_structured(event, asked, own)
                members += len(event.attributes)
        except InvalidValue as invalid:
            refuse_record(batch, index, invalid)
    ref = _common_ref(events, batch) or asked.ref
    batch.value_ref = ref if ref.raw else replace(ref, labelled=True)
    batch.values = [event.value for event in events]
    batch.headers = [list(event.attributes.items()) for event in events]
    keys = [event.attributes.get("ce_partitionkey") for event in events]
    if keys.count(None) < len(keys):
        batch.keys = [NULL if key is None else Raw(key) for key in keys]


def identity(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    attributes = [(name.lower(), value) for name, value in headers.items() if name[:3].lower() == "ce-"]
    return attributes and sorted(each for each in attributes if each[0] not in _OF_ONE_ATTEMPT)


def is_attribute(record_header: str) -> bool:
    return record_header.lower().startswith("ce_") or record_header.lower() == "content-type"


def as_json(key: Raw) -> Raw:
    return Raw(_write_json(bytes(key).decode()))


def _read_binary(call: Call, event: _Event, asked: Asked, own: TopicSettings) -> None:
    attributes, content_type = event.attributes, call.headers.get(CONTENT_TYPE, "")
    for name, text in call.headers.items():
        if name[:3].lower() == "ce-":
            if (header := _header_name(name[3:].lower())) in attributes:
                raise InvalidValue(f"the header {quote(name)} is repeated")
            attributes[header] = _unquoted(as_sent(text), name)
    if media_type(content_type) not in UNSTATED:
        attributes["content-type"] = _checked_text(as_sent(content_type), "Content-Type")
    elif "content-type" in attributes:  # ce-datacontenttype, which the binding forbids and some send
        content_type = attributes["content-type"].decode()
    _check_attributes(attributes)
    if call.body:
        _read_data(event, call.body, content_type, asked, own)
    else:
        event.value = NULL


def _read_structured(event: _Event, asked: Asked, own: TopicSettings) -> None:
    try:
        members = _read_members(event.value)
    except UNREADABLE:
        raise InvalidValue("expected a CloudEvent, which is a JSON object") from None
    data, encoded = members.pop("data", NULL), members.pop("data_base64", NULL)
    attributes = {_header_name(name): _text(value, name) for name, value in members.items() if value != NULL}
    _check_attributes(attributes)
    content_type = attributes.get("content-type", b"").decode()
    sent, event.attributes = event.value, attributes
    try:
        if encoded != NULL:
            if data != NULL:
                raise InvalidValue("an event has data or data_base64, not both")
            content = read_base64(_text(encoded, "data_base64").decode())
            _read_data(event, content, content_type or "application/octet-stream", asked, own)
        elif data == NULL:
            event.value = NULL
        elif content_type and not _says_json(content_type) and memoryview(data)[0] == ord('"'):
            # JSON has carried the text, so whatever charset it had is gone.
            _read_data(event, _text(data, "data"), media_type(content_type), asked, own)
        else:
            event.value, event.ref = data, _json_ref(asked, own)
            attributes.setdefault("content-type", _JSON_TYPE.encode())
    except InvalidValue:
        event.value, event.attributes = sent, {}
        raise


def _read_data(event: _Event, data: bytes, content_type: str, asked: Asked, own: TopicSettings) -> None:
    try:
        kind, ref = read_as(content_type, asked, own.value_format)
    except Refused as error:
        raise InvalidValue(error.problem, remedy=error.remedy, cause=error.cause) from None
    if kind is LINES:  # one event is one record
        kind, ref = TEXT, _TEXT
    elif kind is JSON or kind in STRUCTURED:
        kind, ref = JSON, _json_ref(asked, own)
    value = read_value(data, kind, "the data")
    event.value, event.ref = (NULL, None) if kind is JSON and value == NULL else (value, ref)
    if kind is JSON:
        event.attributes.setdefault("content-type", _JSON_TYPE.encode())


def _json_ref(asked: Asked, own: TopicSettings) -> SchemaRef:
    """Data that is labelled JSON stays JSON, where /producers would unquote it or decode its base64."""
    ref = asked.ref
    if (ref.format or (ref == SchemaRef() and own.value_format) or "").lower() in ("string", "binary"):
        return replace(ref, format=Format.JSON)
    return ref


def _common_ref(events: list[_Event], batch: Batch) -> SchemaRef | None:
    """A mix of JSON, text and bytes suits a schemaless topic, where each is kept as it is."""
    refs = list(dict.fromkeys(event.ref for event in events if event.ref))
    if len(refs) <= 1:
        return refs[0] if refs else None
    if all(ref in (SchemaRef(), SchemaRef(Format.JSON), _TEXT, _BYTES) for ref in refs):
        return _BYTES
    first = next(ref for ref in refs if ref not in (_TEXT, _BYTES))
    unlike = InvalidValue("its data is not encoded like the rest of the batch", remedy="send it on its own")
    for index, event in enumerate(events):
        if event.ref not in (None, first):
            refuse_record(batch, index, unlike)
    return first


_says_json = lru_cache(128)(is_json)


@lru_cache(256)
def _header_name(attribute: str) -> str:
    if not _NAME.fullmatch(attribute) or attribute == "data":
        problem = f"{quote(attribute)} cannot be an attribute of a CloudEvent"
        raise InvalidValue(problem, remedy="name it with lower-case letters and digits only")
    return "content-type" if attribute == "datacontenttype" else f"ce_{attribute}"


def _text(member: Raw, name: str) -> bytes:
    """An attribute's canonical string."""
    try:
        value: Any = [] if memoryview(member)[0] in b"[{" else read_json(member)
    except UNREADABLE:
        value = []
    if type(value) is str:
        return value.encode()
    if type(value) in (int, bool):
        return bytes(member)
    raise InvalidValue("expected a string, an integer or a boolean", name)


def _unquoted(value: bytes, name: str) -> bytes:
    """Only a value that is quoted as a whole loses its quotes: SDKs send those within one as they are."""
    if value[:1] == b'"' and (quoted := _QUOTED.fullmatch(value)):
        value = re.sub(rb"\\(.)", rb"\1", quoted[1])
    return _checked_text(unquote_to_bytes(value) if b"%" in value else value, name)


def _checked_text(value: bytes, name: str) -> bytes:
    try:
        value.decode()
    except UnicodeDecodeError:
        raise InvalidValue(f"the header {quote(name)} is not UTF-8") from None
    return value


def _check_attributes(attributes: dict[str, bytes]) -> None:
    for header in ("ce_specversion", "ce_id", "ce_source", "ce_type"):
        if not attributes.get(header):
            raise InvalidValue(f"the CloudEvent has no {header[3:]}")
    if len(attributes.get("content-type", b"")) > _MAX_TYPE_BYTES:
        raise InvalidValue(f"expected at most {_MAX_TYPE_BYTES} bytes", "datacontenttype")
    if attributes["ce_specversion"] != b"1.0":
        raise expected('"1.0"', attributes["ce_specversion"].decode()).under("specversion")
    if (time := attributes.get("ce_time")) is not None and not _is_time(time):
        raise expected("a time such as 2027-03-04T12:00:00Z", time.decode()).under("time")


def _is_time(text: bytes) -> bool:
    try:
        return bool((found := _TIME.fullmatch(text)) and date.fromisoformat(found[1].decode()))
    except ValueError:
        return False
