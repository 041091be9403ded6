"""An estimate of the memory that a schema takes once compiled, from its text alone.

Much of it is in native libraries, where Python cannot count. `python -m benchmarks.schema_memory` sets these
weights beside measurements.
"""

import json
import re
from contextlib import suppress

from sidecar.core import Format, Schema
from sidecar.schemas.memory import text_bytes, texts_of

_BASE_BYTES = 12_000
# Bytes for each such mark outside strings: they count the fields, types and branches.
_AVRO = {"{": 2300, "[": 2500, ",": 300}
_WEIGHTS = {
    Format.AVRO: _AVRO,
    Format.AVRO_JSON: _AVRO,
    Format.JSONSCHEMA: {"{": 2300, "[": 2000, ":": 300, ",": 400},
    Format.PROTOBUF: {"=": 2400, "<": 3200, "{": 6000, "import": 110_000},
    Format.PROTOBUF_NATIVE: {},
}
_DESCRIPTOR_BYTES = 100  # for each character of a Protobuf descriptor in base64

# A pattern becomes an automaton with a copy of each part for every counted repeat.
_PATTERN_BYTES = 18_000
_ASCII_BYTES, _ANY_CHARACTER_BYTES, _UNICODE_CLASS_BYTES = 350, 3600, 160_000
_MAX_PATTERN_BYTES = 30_000_000  # the library refuses a larger one

# Closing marks are optional, so that no text makes these go back.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRINGS = re.compile(_STRING, re.S)
_MEMBERS = re.compile(rf"({_STRING})(?:\s*+(:)\s*+({_STRING})?)?", re.S)
_PATTERN_PARTS = re.compile(r"\{(?:\d*+,)?(\d{1,9}),?\}|\\[pP]\{[^}]*+\}?|\\.|\[(?:\\.|[^\]\\])*+\]?|.", re.S)
_IS_PATTERN = re.compile(r"[\^\\\[{*+]")
_ANY_CHARACTER = re.compile(r"^\.|^\[\^|\\[DSWs]")


def compiled_bytes(schema: Schema) -> int:
    total = _BASE_BYTES + 2 * text_bytes(schema)
    for text in texts_of(schema):
        marks = _STRINGS.sub("", text)
        if schema.format is Format.PROTOBUF_NATIVE or (schema.format is Format.PROTOBUF and "{" not in marks):
            total += _DESCRIPTOR_BYTES * len(text)
        total += sum(weight * marks.count(mark) for mark, weight in _WEIGHTS[schema.format].items())
        if schema.format is Format.JSONSCHEMA:
            total += sum(map(_pattern_bytes, _patterns(text)))
    return total


def _patterns(text: str) -> set[str]:
    """The values of `pattern`, and the names under `patternProperties`."""
    found = set()
    for name, colon, value in _MEMBERS.findall(text):
        with suppress(ValueError):
            if colon and _IS_PATTERN.search(name := json.loads(name) if "\\" in name else name[1:-1]):
                found.add(name)
            elif name == "pattern":
                found.add(json.loads(value))
    return found


def _pattern_bytes(pattern: str) -> int:
    groups, last = [0], 0
    for part in _PATTERN_PARTS.finditer(pattern):
        if part[0] == "(":
            groups.append(0)
            continue
        if part[1]:
            last = min(last * max(int(part[1]) - 1, 0), _MAX_PATTERN_BYTES)
        elif part[0] == ")" and len(groups) > 1:
            last = groups.pop()
        elif "\\p" in part[0].lower():
            last = _UNICODE_CLASS_BYTES
        else:
            last = _ANY_CHARACTER_BYTES if _ANY_CHARACTER.search(part[0]) else _ASCII_BYTES
        groups[-1] += last
    return min(_PATTERN_BYTES + sum(groups), _MAX_PATTERN_BYTES)
