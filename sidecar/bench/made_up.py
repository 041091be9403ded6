"""Varied records for a topic, from what GET /producers/<topic> says of its schemas."""

import base64
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

from msgspec import Raw

from sidecar import codec
from sidecar.bench.bodies import encode, pinned_fields
from sidecar.core import SCHEMALESS, Format, Rules, Schema, Side
from sidecar.errors import InvalidValue, Refused
from sidecar.samples import compile_sampler

_RECORDS = 5_000
_BYTES = 8 * 1024 * 1024
_ATTEMPTS = 200
_AVRO = (Format.AVRO, Format.AVRO_JSON)

Sampler = Callable[[Random], object]


def made_up_records(description: Mapping[str, Any], seed: int) -> tuple[dict[str, object], list[Raw]]:
    """The request's other fields, and records to send in turn."""
    fields = pinned_fields(description)
    if any(description[side] and description[side]["format"] in _AVRO for side in ("key", "value")):
        fields["bytesEncoding"] = "base64"
    key = _sampler(description["key"], "key") if description["key"] else _text
    if description["value"]:
        value = _sampler(description["value"], "value")
    else:
        value = _SCHEMALESS[Format(str(fields["valueFormat"]).upper())]
    random = Random(seed)
    records: list[Raw] = []
    size = 0
    while len(records) < _RECORDS and size < _BYTES:
        records.append(Raw(encode({"key": key(random), "value": value(random)})))
        size += len(records[-1])
    return fields, records


def _sampler(shown: Mapping[str, Any], side: Side) -> Sampler:
    format = Format(shown["format"])
    if format in SCHEMALESS:
        return _SCHEMALESS[format]
    references = tuple((to["name"], Schema(format, to["schema"])) for to in shown.get("references", ()))
    schema, rules = Schema(format, shown["schema"], references), Rules(bytes_encoding="base64")
    guess = compile_sampler(schema, rules)
    checker = codec.for_format(format).compile_codec(schema, rules)

    def sample(random: Random) -> Raw:
        for _ in range(_ATTEMPTS):
            text = Raw(encode(guess(random)))
            try:
                if checker.encode([text], b"") != [None]:  # a null value would delete its key
                    return text
            except InvalidValue:
                continue
        raise Refused(f"could not make up a {side} that fits the topic's schema; give records with --file")

    return sample


def _text(random: Random) -> str:
    return f"bench-{random.randrange(10**9)}"


_SCHEMALESS: dict[Format, Sampler] = {
    Format.JSON: lambda random: {"id": _text(random), "count": random.randrange(1000)},
    Format.STRING: _text,
    Format.BINARY: lambda random: base64.b64encode(random.randbytes(100)).decode(),
}
