"""/events/<topic>, where the body is the value. The URL, the headers and the settings say the rest."""

from functools import partial

from msgspec import Raw

from sidecar.config import Settings, TopicSettings
from sidecar.core import ABSENT, NULL, Batch, Outcome, Reply, SchemaRef
from sidecar.dialects import Call, light4j
from sidecar.dialects.events import cloudevents
from sidecar.dialects.events.bodies import BodyReader, refuse_record
from sidecar.dialects.events.headers import CONTENT_TYPE, copied_headers
from sidecar.dialects.events.media import JSON, LINES, STRUCTURED, media_type, read_as
from sidecar.dialects.events.pointers import follow
from sidecar.dialects.events.query import NOTHING_ASKED, read_query
from sidecar.dialects.events.settings_check import check_event_settings
from sidecar.errors import Cause, InvalidValue, Option, Refused, quote

_PARAMETER_FOR = {
    Option.BYTES_ENCODING: "a request can choose too, with ?bytesEncoding=",
    Option.VALUE_ENCODING: "a schema takes the Content-Type application/json, or its own encoding's",
    Option.VALUE_FORMAT: "a request names it in its URL, as in ?format=json",
    Option.VALUE_VERSION: "a request names it with ?schemaVersion=",
}
_JSON_KEYS, _TEXT_KEYS = SchemaRef(), SchemaRef(raw=True)
_NO_RECORDS = Reply(200, b'{"offsets":[],"requestStatus":"OK"}')


class Events:
    reply_each = staticmethod(light4j.reply_each)
    refuse = staticmethod(partial(light4j.refusal, _PARAMETER_FOR))

    def __init__(self, settings: Settings) -> None:
        check_event_settings(settings)
        self._settings = settings
        self._bodies = BodyReader(settings.limits.max_records)

    def parse(self, call: Call) -> list[Batch]:
        topic, query, headers, body = call.params["topic"], call.query, call.headers, call.body
        own, key = self._settings.topic(topic), query.get("key")
        asked = read_query(query) if len(query) > (key is not None) else NOTHING_ASKED
        kind, ref = read_as(headers.get(CONTENT_TYPE, ""), asked, own.value_format)
        batch = Batch(topic, _JSON_KEYS, ref, [], [], len(body), needs_ids=True)
        is_event = kind in STRUCTURED or cloudevents.SPECVERSION in headers or cloudevents.ID in headers
        if is_event:
            cloudevents.read(call, kind, asked, own, self._bodies, batch)
        elif kind is LINES:
            self._bodies.read_lines(body, batch)
        elif not asked.split:
            self._bodies.read_one(body, kind, batch)
        elif kind is JSON:
            self._bodies.read_array(body, batch)
        else:
            raise Refused("split is for a JSON array, and this body is read as text or bytes")
        if not (count := len(batch.values)):
            return []
        if key is not None:
            batch.keys = [Raw(key)] * count
        if batch.keys:
            batch.key_ref = _TEXT_KEYS
        else:
            batch.keys = [NULL] * count
        if own.key_field is not None and key is None:
            _take_keys_from(own.key_field, batch)
        if NULL in batch.values and own.absent_value == "refuse":
            _refuse_tombstones(batch, is_event)
        if own.copy_headers:
            _copy_headers(call, own, batch, is_event)
        if asked is not NOTHING_ASKED:
            batch.bytes_encoding = asked.bytes_encoding
            batch.partitions = None if asked.partition is None else [asked.partition] * count
        return [batch]

    def reply(self, outcomes: list[Outcome]) -> Reply:
        return light4j.reply(outcomes) if outcomes else _NO_RECORDS


def identity(call: Call) -> object:
    """What decides the records beside the path and the body. A retry may change any other header."""
    media = media_type(call.headers.get(CONTENT_TYPE, ""))
    return media, sorted(call.query.items()), cloudevents.identity(call.headers)


def _take_keys_from(pointer: str, batch: Batch) -> None:
    """For each record that has no key yet."""
    is_json = not batch.value_ref.raw
    keys = follow(pointer, batch.values) if is_json else [ABSENT] * len(batch.values)
    if batch.key_ref.raw:  # some events have a partitionkey
        if all(key is not NULL for key in batch.keys):
            return
        keys = [
            found if key is NULL else cloudevents.as_json(key)
            for key, found in zip(batch.keys, keys, strict=True)
        ]
    batch.keys, batch.key_ref = keys, _JSON_KEYS
    if ABSENT in keys:
        lacks = "the value has no such member" if is_json else "the value is not sent as JSON"
        problem = f"the topic's key_field is {quote(pointer)}, but {lacks}"
        keyless = InvalidValue(problem, "key", remedy="send JSON that has it, or give ?key=")
        for index, key in enumerate(keys):
            if key == ABSENT:
                keys[index] = NULL
                refuse_record(batch, index, keyless)


def _refuse_tombstones(batch: Batch, is_event: bool) -> None:
    """An event may have no data, and deletes nothing unless it has a key."""
    problem = f"{'the event has no data' if is_event else 'it is null'}, which would make a tombstone"
    remedy = f"send a value, or set topics.{batch.topic}.absent_value: tombstone"
    tombstone = InvalidValue(problem, "value", remedy=remedy, cause=Cause.BAD_REQUEST)
    for index, value in enumerate(batch.values):
        is_null = value is NULL if batch.value_ref.raw else value == NULL
        if is_null and not (is_event and batch.keys[index] is NULL):
            refuse_record(batch, index, tombstone)


def _copy_headers(call: Call, own: TopicSettings, batch: Batch, is_event: bool) -> None:
    copied = copied_headers(call.headers, own.copy_headers)
    if is_event:
        copied = [header for header in copied if not cloudevents.is_attribute(header[0])]
    if copied:
        count = len(batch.values)
        # The broker's client holds a copy for each record, however small the body.
        call.require_memory(count * sum(len(value or b"") for _, value in copied))
        batch.headers = [copied + each for each in batch.headers] if batch.headers else [copied] * count
