"""Records from a user's file: JSON lines, an array or a ProduceRequest. They stay text, digits intact."""

import json
from pathlib import Path

import msgspec
from msgspec import Raw

from sidecar.bench.bodies import encode
from sidecar.dialects.light4j import Record
from sidecar.errors import Refused

MAX_FILE_BYTES = 128 * 1024 * 1024

_Located = list[tuple[str, Raw]]  # each item, after where it is in the file


def read_records(file: Path, *, bare_values: bool) -> tuple[dict[str, Raw] | None, list[Raw]]:
    """A ProduceRequest's other fields, or None if the file is not one, and the records."""
    try:
        fields, items = _items(_text(file), bare_values)
        records = [Raw(encode({"value": item})) if bare_values else _record(at, item) for at, item in items]
    except RecursionError:
        raise Refused(f"{file}: the JSON is nested too deeply") from None
    except OSError as error:
        raise Refused(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise Refused(f"{file}: {error}") from None
    if not records:
        raise Refused(f"{file}: it holds no records")
    return fields, records


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError("it is over 128 MiB; a sample will do, since records are sent again in turn")
    try:
        return content.decode(json.detect_encoding(content))  # Windows tools write a BOM, or UTF-16
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None


def _items(text: str, bare_values: bool) -> tuple[dict[str, Raw] | None, _Located]:
    try:
        whole = _compact(text)
    except msgspec.DecodeError as error:
        return None, _lines(text, error)
    if whole.startswith(b"{") and not bare_values:
        fields = msgspec.json.decode(whole, type=dict[str, Raw])
        if "records" in fields:
            return fields, _array(fields.pop("records"), "records")
    return None, _array(whole, "") if whole.startswith(b"[") else [("line 1", Raw(whole))]


def _array(text: bytes | Raw, name: str) -> _Located:
    try:
        return [(f"{name}[{at}]", item) for at, item in enumerate(msgspec.json.decode(text, type=list[Raw]))]
    except msgspec.ValidationError:
        raise ValueError(f"{name} must be an array") from None


def _lines(text: str, whole_error: Exception) -> _Located:
    items: _Located = []
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                items.append((f"line {number}", Raw(_compact(line))))
        except msgspec.DecodeError as error:
            # If not even the first line is JSON, the file was meant as one document.
            raise ValueError(f"line {number}: {error}" if items else str(whole_error)) from None
    return items


def _compact(text: str) -> bytes:
    return msgspec.json.format(text.encode(), indent=-1)


def _record(where: str, item: Raw) -> Raw:
    try:
        msgspec.json.decode(item, type=Record)
    except msgspec.ValidationError as error:
        raise ValueError(
            f'{where} is not a record such as {{"key": "a", "value": {{...}}}}: {error}; '
            "if the file holds only values, add --values"
        ) from None
    return item
