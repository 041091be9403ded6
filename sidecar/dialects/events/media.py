"""How a body is read, and which schema is sought for it, by its media type."""

import re
from enum import Enum, auto
from functools import lru_cache

from msgspec.structs import replace

from sidecar.core import Format, SchemaRef
from sidecar.dialects.events.query import Asked
from sidecar.errors import Cause, Refused, quote


class Kind(Enum):
    JSON = auto()
    LINES = auto()
    TEXT = auto()
    LEGACY_TEXT = auto()  # in a charset that agrees with UTF-8 only as far as ASCII goes
    BYTES = auto()
    EVENT = auto()
    EVENT_BATCH = auto()


# Looking up a member of an Enum is slow.
JSON, LINES, TEXT, LEGACY_TEXT, BYTES, EVENT, EVENT_BATCH = Kind
STRUCTURED = EVENT, EVENT_BATCH

UNSTATED = "", "application/x-www-form-urlencoded"  # the second is what curl and urllib send unless told
_EVENT_FORMATS = {"application/cloudevents+json": EVENT, "application/cloudevents-batch+json": EVENT_BATCH}
_LINES = re.compile(r".+[/+](x-)?(ndjson|ldjson|jsonl|json-?lines|json-stream|stream\+json)")
_JSON = re.compile(r".+[/+](x-)?json")
_ENCODED = {
    Format.AVRO: re.compile(r"avro/binary|application/(.+\+)?(x-|vnd\.apache\.)?avro(\+binary)?"),
    Format.PROTOBUF: re.compile(r"application/(.+\+)?(x-|x-google-|vnd\.google\.)?protobuf"),
}
_CHARSET = re.compile(r';\s*charset\s*=\s*"?([^\s";]+)', re.I)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(content_type: str) -> bool:
    return _JSON.fullmatch(media_type(content_type)) is not None


@lru_cache(128)
def read_as(content_type: str, asked: Asked, topic_format: str | None) -> tuple[Kind, SchemaRef]:
    """The query's format beats the media type, which beats the topic's format."""
    media, ref = media_type(content_type), asked.ref
    if media.startswith("application/cloudevents"):
        if media not in _EVENT_FORMATS:
            raise _unsupported(f"the event format {quote(media)}", "send events as JSON, or in binary mode")
        return _EVENT_FORMATS[media], ref
    if _LINES.fullmatch(media):
        return LINES, ref
    stated = next((format for format, pattern in _ENCODED.items() if pattern.fullmatch(media)), None)
    if stated and ref.format not in (None, stated, Format.BINARY):
        raise Refused(f"the body is sent as {quote(media)}, but the format is {ref.format}")
    format = ref.format or stated
    says_json, says_text = is_json(media), media.startswith("text/")
    if format is None and not (says_json or ref != SchemaRef()):
        if media not in UNSTATED:
            format = Format.STRING if says_text else Format.BINARY
        elif topic_format in ("string", "binary"):
            format = Format(topic_format.upper())
    if format is Format.STRING:
        return _text_in(content_type), replace(ref, format=format, raw=True)
    if format is Format.BINARY or (format in _ENCODED and not (says_json or says_text or media in UNSTATED)):
        return BYTES, replace(ref, format=format, raw=True)
    return JSON, ref


def _text_in(content_type: str) -> Kind:
    charset = found[1].lower() if (found := _CHARSET.search(content_type)) else "utf-8"
    if charset in ("utf-8", "utf8"):
        return TEXT
    if charset.startswith(("us-ascii", "iso-8859-", "windows-125")):  # Java's clients name one unasked
        return LEGACY_TEXT
    raise _unsupported(f"the charset {quote(charset)}", "send UTF-8, or keep the bytes with ?format=binary")


def _unsupported(what: str, remedy: str) -> Refused:
    return Refused(f"{what} is not supported", Cause.WRONG_MEDIA_TYPE, remedy=remedy)
