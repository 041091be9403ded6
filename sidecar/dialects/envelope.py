"""Reading a request's JSON envelope, the same way for every dialect."""

import re
from codecs import BOM_UTF8, utf_8_decode
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, inspect

from sidecar.codec.times import UNIT_NAMES, likely_unit
from sidecar.codec.values import read_base64
from sidecar.core import NULL, BytesEncoding, Format
from sidecar.errors import Cause, InvalidValue, Path, Refused, RefusedRecord, quote, suggest
from sidecar.framing import RESERVED_HEADERS

T = TypeVar("T")

Int31 = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Version = Annotated[int, Meta(ge=-1, le=2**31 - 1)]  # -1 is the latest
Name = Annotated[str, Meta(min_length=1, max_length=1000)]

MAX_TIMESTAMP = 253_402_300_799_999  # the end of the year 9999
_REQUEST_FORMATS = (
    Format.BINARY,
    Format.JSON,
    Format.AVRO,
    Format.JSONSCHEMA,
    Format.PROTOBUF,
    Format.STRING,
)
_FORMATS: dict[str | int | None, Format | None] = {None: None}
for _number, _format in enumerate(_REQUEST_FORMATS):
    _FORMATS |= dict.fromkeys((_number, str(_number), _format.value, _format.lower()), _format)
_BYTES_ENCODINGS: dict[str, BytesEncoding] = {"base64": "base64", "avro": "avro"}

_WHERE = re.compile(r"(.*) - at `\$\.?(.*)`", re.S)
_STEP = re.compile(r"\[(\d{1,9})\]|(\w+)")
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.S)
_BYTE = re.compile(r"\(byte (\d+)\)")
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)", re.I | re.S)
_TYPE_NAMES = {
    "int": "an integer",
    "float": "a fraction",
    "str": "a string",
    "bool": "a boolean",
    "object": "an object",
    "array": "an array",
}
SURVEYED_BYTES = 256 * 1024  # whatever a smaller body holds fits in what the process keeps spare
PARSED_HEADER_BYTES = 230
_UNSURVEYED_COMMAS = 100_000
_CHECKED_PIECE_BYTES = 256 * 1024


class Unprocessable(Refused):
    """Well-formed JSON that Confluent tells from other bad input, with a 422 and this code."""

    def __init__(self, problem: str, code: int = 422, *, remedy: str = "", path: Path = ()) -> None:
        super().__init__(problem, remedy=remedy, path=path)
        self.code = code


class EnvelopeReader(Generic[T]):
    """Keys and values stay unparsed, since a number's type depends on the schema."""

    def __init__(self, envelope: type[T], max_records: int, whole: str = "the request") -> None:
        self.max_records = max_records
        self._whole = whole
        # A stream can make the same mistake in every record, and finding the nearest name is slow.
        self._advice = lru_cache(64)(partial(_advice, inspect.type_info(envelope)))
        self._decode = msgspec.json.Decoder(envelope, strict=False).decode

    def read(self, body: bytes, require_memory: Callable[[int], None]) -> T:
        if not body.isascii():
            body = checked_utf8(body)
        try:
            if len(body) > SURVEYED_BYTES:
                self._survey(body, require_memory)
            return self._decode(body)
        except msgspec.ValidationError as error:
            raise self._refusal(str(error)) from None
        except msgspec.DecodeError as error:
            problem, remedy = explain_broken_json(body, str(error))
            raise Refused(problem, Cause.BAD_JSON, remedy=remedy) from None
        except RecursionError:
            raise Refused("the JSON is nested too deeply", Cause.BAD_JSON) from None

    def check_count(self, records: int) -> None:
        if not records:
            raise Unprocessable("there are none", remedy="send at least one", path=("records",))
        if records > self.max_records:
            raise too_many_records(self.max_records)

    def _survey(self, body: bytes, require_memory: Callable[[int], None]) -> None:
        """Stops at a limit, where decoding would first build millions of empty records or headers."""
        # Each of those needs a comma, and counting commas costs far less than what follows.
        # `replace` skips from one to the next, several times as fast as `count`.
        if (most := len(body) - len(body.replace(b",", b"", _UNSURVEYED_COMMAS))) < _UNSURVEYED_COMMAS:
            with suppress(Refused):
                require_memory(most * PARSED_HEADER_BYTES)
                return
        may_have_headers = b'"headers"' in body or b"\\u006" in body or b"\\u007" in body  # or in escapes
        if not may_have_headers and body.count(b"{") <= 10 * self.max_records:
            return
        objects = headers = 0

        def count(part: Any) -> None:
            nonlocal objects, headers
            objects += 1
            self.check_count(objects // 2 + 1)
            if part.headers is not NULL:
                headers += _count_headers(part.headers)

        def struct(*fields: Any) -> Any:
            members = [("headers", Raw, NULL), *fields]
            return msgspec.defstruct("Surveyed", members, namespace={"__post_init__": count})

        record = struct()
        records = ("records", list[record] | None, None)  # type: ignore[valid-type]
        batch = struct(records)
        envelope = struct(records, ("entries", *records[1:]), ("batches", list[batch], None))  # type: ignore[valid-type]
        with suppress(msgspec.ValidationError):  # the real reading says what is wrong
            msgspec.json.decode(body, type=envelope, strict=False)
        require_memory(headers * PARSED_HEADER_BYTES)

    def _refusal(self, message: str) -> Refused:
        located = _WHERE.fullmatch(message)
        problem, where = located.groups() if located else (message, "")
        path = tuple(int(index) if index else name for index, name in _STEP.findall(where))
        subject = "" if path else f"{self._whole}: "
        if unknown := _UNKNOWN_FIELD.fullmatch(problem):
            advice = self._advice(where, unknown[1][:100])
            return Unprocessable(f"{subject}unknown field {quote(unknown[1])}", remedy=advice, path=path)
        problem = re.sub(r"`([a-z| ]+)`", _spell_types, problem[:200]).replace("Object missing", "missing")
        each = " as a value" if where.endswith("[...]") else ""
        return Refused(f"{subject}{problem[0].lower()}{problem[1:]}{each}", path=path)


def too_many_records(most: int) -> Refused:
    problem = f"there are over {most} records (limits.max_records)"
    return Refused(problem, Cause.TOO_LARGE, remedy="send fewer in each request")


def _count_headers(headers: Raw) -> int:
    """At least their number, as an object or as a list."""
    return bytes(headers).count(b",") + 1


def read_format(name: str | int | None, *path: str) -> Format | None:
    if name in _FORMATS:
        return _FORMATS[name]
    if isinstance(name, str) and name.lower() in _FORMATS:
        return _FORMATS[name.lower()]
    raise Refused(f"expected one of {', '.join(_REQUEST_FORMATS)}, got {quote(str(name))}", path=path)


def read_bytes_encoding(name: str | None) -> BytesEncoding | None:
    if name is not None and name.lower() not in _BYTES_ENCODINGS:
        raise Refused(f"expected base64 or avro, got {quote(name)}", path=("bytesEncoding",))
    return None if name is None else _BYTES_ENCODINGS[name.lower()]


def read_schema_text(raw: msgspec.Raw) -> str | None:
    """A schema is meant to come as a string, but the schema's own JSON can mean nothing else."""
    content = bytes(raw)
    return msgspec.json.decode(content, type=str | None) if content[:1] in b'"n' else content.decode()


def checked_header_name(name: str, index: int) -> str:
    if "\0" in name:  # librdkafka would cut the name there
        raise RefusedRecord(
            index, f"the name {quote(name)} holds a NUL", Cause.BAD_REQUEST, path=("headers",)
        )
    if name.lower() in RESERVED_HEADERS:
        raise RefusedRecord(
            index,
            f"{quote(name)} is reserved for naming a record's schema",
            Cause.BAD_REQUEST,
            path=("headers",),
        )
    return name


def base64_header(name: str, value: str | None, index: int) -> tuple[str, bytes | None]:
    try:
        return checked_header_name(name, index), None if value is None else read_base64(value)
    except InvalidValue as invalid:
        raise invalid.in_record(index, "headers", name) from None


def checked_timestamps(timestamps: list[int | None]) -> list[int | None]:
    """0 and -1 are what clients send for "none"."""
    for index, timestamp in enumerate(timestamps):
        if timestamp is not None and not 0 < timestamp <= MAX_TIMESTAMP:
            if timestamp not in (0, -1):
                unit = likely_unit(timestamp)
                raise RefusedRecord(
                    index,
                    f"expected milliseconds since 1970, up to the year 9999, got {str(timestamp)[:30]}"
                    + (f", which looks like {UNIT_NAMES[unit]}" if unit else ""),
                    Cause.BAD_REQUEST,
                    path=("timestamp",),
                )
            timestamps[index] = None
    return timestamps


def checked_utf8(body: bytes, whole: str = "the body", content: str = "JSON") -> bytes:
    """msgspec does not check the text that it passes over. Decoded whole, it could grow fourfold."""
    done = 0
    try:
        while done < len(body):
            end = done + _CHECKED_PIECE_BYTES
            done += utf_8_decode(body[done:end], "strict", end >= len(body))[1]
    except UnicodeDecodeError as error:
        raise Refused(
            f"{whole} is not UTF-8 (at byte {done + error.start})",
            Cause.BAD_JSON,
            remedy=f"send {content} as UTF-8, with Content-Encoding if it is compressed",
        ) from None
    return body.removeprefix(BOM_UTF8)


def explain_broken_json(body: bytes, message: str, whole: str = "the body") -> tuple[str, str]:
    """The problem, and any remedy."""
    if not body.strip():
        return "the body is empty", 'send JSON such as {"records":[{"value":...}]}'
    if b"\0" in body[:2]:
        return f"{whole} looks like UTF-16 or UTF-32", "send JSON as UTF-8"
    if "surrogate" in message or "truncated" in message or "escape" in message:
        for escape in _ESCAPE.finditer(body):
            if escape[1]:
                half = escape[0].decode()
                return (
                    f"the JSON holds {half} at byte {escape.start()}, a lone surrogate: half a character",
                    "",
                )
    if not (at := _BYTE.search(message)):
        return f"{whole} is not valid JSON: it ends too soon", ""
    position = int(at[1])
    line = body.count(b"\n", 0, position) + 1
    where = f"byte {position}" if whole == "the line" else f"line {line}, byte {position}"
    near = quote(body[max(0, position - 20) : position + 20].decode(errors="replace"))
    problem = message[: at.start()].removeprefix("JSON is malformed: ").strip()
    return f"{whole} is not valid JSON: {problem} at {where}, near {near}", ""


def _spell_types(names: re.Match[str]) -> str:
    return " or ".join(_TYPE_NAMES.get(name, name) for name in names[1].split(" | "))


def _advice(envelope: inspect.Type, path: str, unknown: str) -> str:
    known = _fields_at(envelope, path)
    if not known:  # the field's own name held what reads as a path
        return ""
    return suggest(unknown, known) or f"the fields are {', '.join(known)}"


def _fields_at(kind: inspect.Type, path: str) -> list[str]:
    while not isinstance(kind, inspect.StructType):
        if isinstance(kind, inspect.UnionType):
            kind = next(member for member in kind.types if not isinstance(member, inspect.NoneType))
        elif isinstance(kind, inspect.ListType):
            kind = kind.item_type
        else:
            return []
    fields = {field.encode_name: field.type for field in kind.fields}
    step, _, rest = path.partition(".")
    return _fields_at(fields.get(step.partition("[")[0], inspect.AnyType()), rest) if step else list(fields)
