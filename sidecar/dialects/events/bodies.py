"""From a body to values. One that cannot be read stays as it was sent, for the sake of its dead letter."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import cached_property
from io import BytesIO
from itertools import filterfalse, islice
from types import GenericAlias
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from sidecar.codec.values import unreadable
from sidecar.core import Batch
from sidecar.dialects.envelope import SURVEYED_BYTES, checked_utf8, explain_broken_json, too_many_records
from sidecar.dialects.events.media import BYTES, JSON, LEGACY_TEXT, Kind
from sidecar.errors import Cause, InvalidValue, Refused

_read_raw = msgspec.json.Decoder(Raw).decode
_read_elements = msgspec.json.Decoder(list[Raw]).decode
_NOT_JSON = (msgspec.DecodeError, RecursionError)
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_BLANK_LINES = re.compile(rb"\n\s+")
_NOTHING_FITS = Annotated[int, Meta(gt=0, lt=0)]


class BodyReader:
    def __init__(self, max_records: int) -> None:
        self._max_records = max_records

    def read_one(self, body: bytes, kind: Kind, batch: Batch) -> None:
        try:
            batch.values = [read_value(body, kind)]
        except InvalidValue as invalid:
            _refuse_if_empty(body)
            batch.values = [Raw(body)]
            refuse_record(batch, 0, invalid)

    def read_array(self, body: bytes, batch: Batch) -> None:
        """A sender that batches may leave the brackets off a lone value."""
        elements = self._elements(body) if _ARRAY.match(body) else None
        if elements is None:  # if it is broken, reading it whole says how
            self.read_one(body, JSON, batch)
        else:
            batch.values = elements

    def read_lines(self, body: bytes, batch: Batch) -> None:
        read: Callable[[bytes], Raw] = _read_raw
        try:
            body = body if body.isascii() else checked_utf8(body)
        except Refused:  # the other lines may be good
            body, read = body.removeprefix(BOM_UTF8), _read_line
        lines, values = self._lines(body), batch.values
        unread = iter(lines)
        while len(values) < len(lines):
            try:
                values += map(read, unread)
            except (InvalidValue, *_NOT_JSON) as error:
                line = lines[len(values)].rstrip(b"\n")
                refuse_record(batch, len(values), _explained(error, line, "the line"))
                values.append(Raw(line))

    def _lines(self, body: bytes) -> list[bytes]:
        most = self._max_records
        body = body.replace(b"\r", b"\n")
        if len(body) > SURVEYED_BYTES and body.count(b"\n") > 4 * most:  # blank lines cost time too
            body = _BLANK_LINES.sub(b"\n", body, most + 1)
        lines = list(islice(filterfalse(bytes.isspace, BytesIO(body)), most + 1))
        if len(lines) > most:
            raise too_many_records(most)
        if not lines:
            _refuse_if_empty(body)
        return lines

    def _elements(self, array: bytes) -> list[Raw] | None:
        try:
            array = array if array.isascii() else checked_utf8(array)
            elements = None if self._overflows(array) else _read_elements(array)
        except (Refused, *_NOT_JSON):
            return None
        if elements is None or len(elements) > self._max_records:
            raise too_many_records(self._max_records)
        return elements

    def _overflows(self, array: bytes) -> bool:
        """Stops at the limit, where decoding would first build millions of elements."""
        if len(array) > SURVEYED_BYTES and array.count(b",") > 10 * self._max_records:
            try:
                self._read_past_limit(array)
            except msgspec.ValidationError as error:
                return str(error).endswith(f"`$[{self._max_records}]`")
        return False

    @cached_property
    def _read_past_limit(self) -> Callable[[bytes], object]:
        """Fails at the first element too many, or else for the array's length."""
        return msgspec.json.Decoder(GenericAlias(tuple, (*[Raw] * self._max_records, _NOTHING_FITS))).decode


def read_value(content: bytes, kind: Kind, whole: str = "the body") -> Raw:
    """Raises InvalidValue."""
    if kind is not BYTES and not content.isascii():
        if kind is LEGACY_TEXT:
            problem = f"{whole} is not ASCII, and its charset is not UTF-8"
            raise InvalidValue(problem, remedy="send UTF-8", cause=Cause.WRONG_MEDIA_TYPE)
        try:
            content = checked_utf8(content, whole, "JSON" if kind is JSON else "text")
        except Refused as error:
            raise InvalidValue(error.problem, remedy=error.remedy, cause=error.cause) from None
    if kind is not JSON:
        return Raw(content)
    try:
        return _read_raw(content)
    except _NOT_JSON as error:
        raise _explained(error, content, whole) from None


def refuse_record(batch: Batch, index: int, invalid: InvalidValue) -> None:
    """A record's first fault is the one that is told."""
    batch.unreadable = batch.unreadable or {}
    batch.unreadable.setdefault(index, invalid.in_record(index))


def _read_line(line: bytes) -> Raw:
    return read_value(line, JSON, "the line")


def _explained(error: Exception, text: bytes, whole: str) -> InvalidValue:
    if isinstance(error, InvalidValue):
        return error
    if isinstance(error, RecursionError):
        return unreadable(error)
    problem, remedy = explain_broken_json(text, str(error), whole)
    if not remedy and "trailing characters" in problem:
        remedy = "put several values each on its own line, with Content-Type: application/x-ndjson"
    elif not remedy and whole == "the line" and text.strip() in (b"{", b"["):
        remedy = "keep each value on one line, or send an array as application/json with ?split=true"
    elif not remedy and whole == "the body" and text.lstrip()[:1] not in b'{["':
        remedy = "if it is not meant to be JSON, say so in Content-Type, such as text/plain"
    return InvalidValue(problem, remedy=remedy, cause=Cause.BAD_JSON)


def _refuse_if_empty(body: bytes) -> None:
    if not body.removeprefix(BOM_UTF8).strip():
        raise Refused("the body is empty", Cause.BAD_JSON, remedy="send the record's value as the body")
