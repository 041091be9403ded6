"""Pulsar's JSON type: a value that fits an Avro schema, written as the plain JSON that its consumers read.

The Avro encoder checks the value and fills its defaults. What it wrote is read back, with no need for checks,
and spelled as Pulsar's Java client reads it: unions without tags, bytes in base64, times as ISO 8601 text.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.codec.avro.decoder import Reader
from sidecar.codec.avro.encoder import AvroCodec
from sidecar.codec.avro.leaves import pack_float
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.times import PER_SECOND
from sidecar.codec.values import UNREADABLE, encode_each, read_exact_json
from sidecar.core import Codec, Rules, Schema
from sidecar.errors import InvalidValue

# A default of a few bytes can stand for any number of records, and JSON spells out each one's field names.
MAX_NAME_BYTES = 64 * 2**20

_DAYS_IN_400_YEARS = 146_097
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_dump = msgspec.json.Encoder(decimal_format="number").encode


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return _AvroJsonCodec(parse(schema), rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...] = ()) -> Callable[[bytes], object]:
    return _decode


class _AvroJsonCodec:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        self._root = root
        self._avro = AvroCodec(root, rules)
        self.name = self._avro.name

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        name_bytes = 0

        def respell(payload: bytes | None) -> bytes | None:
            nonlocal name_bytes
            if payload is None:
                return None
            reader = _JsonReader(payload)
            reader.name_bytes = name_bytes
            value = reader.read(self._root)
            name_bytes = reader.name_bytes
            return prefix + _dump(value)

        return encode_each(self._avro.encode(items, b""), respell)


class _JsonReader(Reader):
    name_bytes = 0

    def record(self, node: Node) -> object:
        self.name_bytes += sum(len(field.name) + 8 for field in node.fields)
        if self.name_bytes > MAX_NAME_BYTES:
            raise InvalidValue(
                f"with defaults filled in, the records are over {MAX_NAME_BYTES} bytes of JSON"
            )
        return super().record(node)

    def real(self, content: bytes) -> float:
        number = super().real(content)
        if not math.isfinite(number):  # Java's consumer reads only a quoted NaN, and Python's only a bare one
            raise InvalidValue("expected a finite number", remedy="a JSON topic cannot carry NaN or Infinity")
        if len(content) == 4:  # a float that was sent as 0.1 must not come out as 0.10000000149011612
            for digits in range(6, 10):
                with suppress(OverflowError):
                    if pack_float(short := float(f"{number:.{digits}g}")) == content:
                        return short
        return number

    def logical(self, node: Node, value: Any) -> object:
        if type(value) is int:
            return _time_text(node.logical or "", value)
        return value if type(value) is str else super().logical(node, value)


def _time_text(logical: str, number: int) -> str:
    """Java takes an integer for seconds in an Instant, and throws on one for a time or a local timestamp."""
    if logical == "date":
        return _date_text(number)
    per_second = PER_SECOND[logical.rpartition("-")[2]]
    seconds, fraction = divmod(number, per_second)
    days, seconds = divmod(seconds, 86_400)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if fraction:
        clock += f".{str(per_second + fraction)[1:]}"
    if logical.startswith("time-"):
        return clock
    return f"{_date_text(days)}T{clock}{'' if logical.startswith('local') else 'Z'}"


def _date_text(days: int) -> str:
    """The calendar repeats every 400 years, which reaches the years that Java has and Python lacks."""
    cycles, days = divmod(days, _DAYS_IN_400_YEARS)
    text = date.fromordinal(_EPOCH_ORDINAL + days).isoformat()
    if not cycles:
        return text
    year = int(text[:4]) + 400 * cycles
    return format(year, "04" if 0 <= year <= 9999 else "+05") + text[4:]


def _decode(payload: bytes) -> object:
    try:
        return read_exact_json(payload)
    except (*UNREADABLE, UnicodeDecodeError):
        raise ValueError("the payload is not readable JSON") from None
