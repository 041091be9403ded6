"""Requests inside the default limits that cost far more memory or time than their size suggests."""

import json
from collections.abc import Callable
from typing import NamedTuple


class Shape(NamedTuple):
    name: str
    body: Callable[[], bytes]
    at_once: int = 1
    schema: tuple[str, str] | None = None  # its text and its type
    ordinary: bool = False  # must be served, not only survived


def dump(content: object) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def avro_record(fields: list[dict[str, object]], name: str = "R") -> dict[str, object]:
    return {"type": "record", "name": name, "fields": fields}


def optional_fields(count: int) -> list[dict[str, object]]:
    return [{"name": f"f{n}", "type": ["null", "string"], "default": None} for n in range(count)]


def with_headers(headers: int) -> bytes:
    record = {"value": "v" * 200, "headers": {f"h{n}": "0123456789" for n in range(headers)}}
    return dump({"valueFormat": "string", "records": [record] * 10_000})


def _values(value: object, count: int = 1, **envelope: object) -> bytes:
    return dump({**envelope, "records": [{"value": value}] * count})


def _avro(type: object, **field: object) -> tuple[str, str]:
    return json.dumps(avro_record([{"name": "a", "type": type, **field}])), "AVRO"


def _json_schema(**keywords: object) -> tuple[str, str]:
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **keywords}), "JSON"


_WIDE_ITEMS = _avro({"type": "array", "items": avro_record(optional_fields(200), "Item")})
_MAPS = _avro({"type": "array", "items": {"type": "map", "values": "int"}})
_ROWS = 'syntax="proto3"; message R { repeated I a = 1; } message I { int32 k = 1; }', "PROTOBUF"

SHAPES = [
    Shape(
        "10,000 records of 1.6 KB", lambda: _values("é" * 800, 10_000, valueFormat="string"), ordinary=True
    ),
    Shape("16 Avro values of 1 MB", lambda: _values({"a": "x" * 10**6}, 16), 1, _avro("string"), True),
    Shape("10,000 records with 20 headers", lambda: with_headers(20), ordinary=True),
    Shape("4 x 10,000 records with 20 headers", lambda: with_headers(20), 4),
    Shape("4 x 10,000 records with 50 headers", lambda: with_headers(50), 4),
    Shape(
        "A 3 MB uniqueItems array with one repeat",
        lambda: _values([{"a": n} for n in range(240_000)] + [{"a": 5}]),
        schema=_json_schema(type="array", uniqueItems=True),
    ),
    Shape("0.7 MB of {} for 200 optional fields", lambda: _values({"a": [{}] * 240_000}), 1, _WIDE_ITEMS),
    Shape("0.3 MB of the same", lambda: _values({"a": [{}] * 100_000}), 1, _WIDE_ITEMS),
    Shape("4 x 30 MB of defaults", lambda: _values({}, 10_000), 4, _avro("string", default="x" * 3000)),
    Shape("2 x 15 MB of one-entry Avro maps", lambda: _values({"a": [{"k": 1}] * 240_000}, 8), 2, _MAPS),
    Shape("2 x 15 MB of one-field messages", lambda: _values({"a": [{"k": 1}] * 240_000}, 8), 2, _ROWS),
    Shape(
        "2 x 16 MB of text and an emoji", lambda: _values({"a": "a" * 16 * 10**6 + "😀"}), 2, _avro("string")
    ),
    Shape(
        "4.8 MB under a look-ahead",
        lambda: _values("a" * 4000 + "A1", 1200),
        schema=_json_schema(type="string", pattern="(?=.*[0-9])[A-Z]"),
        ordinary=True,
    ),
]
