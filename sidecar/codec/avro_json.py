"""Pulsar's JSON type: a value that fits an Avro schema, written as the plain JSON that its consumers read.

The Avro encoder checks the value and fills its defaults. What it wrote is read back, with no need for checks,
and spelled as Pulsar's Java client reads it: unions without tags, bytes in base64, times as ISO 8601 text.
"""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from sidecar.codec.avro.decoder import Reader
from sidecar.codec.avro.encoder import AvroCodec
from sidecar.codec.avro.leaves import pack_float
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.times import PER_SECOND
from sidecar.codec.values import UNREADABLE, encode_each, read_exact_json, too_large
from sidecar.core import Codec, Rules, Schema
from sidecar.errors import InvalidValue

_Text = TypeVar("_Text", bytes, bytearray)
_DAYS_IN_400_YEARS = 146_097
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_encoder = msgspec.json.Encoder(decimal_format="number")
_dump, _dump_into = _encoder.encode, _encoder.encode_into


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return _AvroJsonCodec(parse(schema), rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...] = ()) -> Callable[[bytes], object]:
    return _decode


class _AvroJsonCodec:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        self._root = root
        self._limit = rules.max_encoded_bytes
        self._avro = AvroCodec(root, rules)
        self.name = self._avro.name

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        reader = _JsonReader(self._root, prefix, self._limit)
        return encode_each(self._avro.encode(items, b""), reader.respell)


class _JsonReader(Reader):
    """Turns each record and collection into JSON text at once, as objects would take many times its size."""

    def __init__(self, root: Node, prefix: bytes, limit: int) -> None:
        self._root, self._prefix, self._limit = root, prefix, limit
        self._read_root = Reader.record if root.kind == "record" else self.by_kind[root.kind]
        self._made = 0  # bytes of JSON, in this call of `encode`

    def respell(self, payload: bytes | None) -> bytes | None:
        if payload is None:
            return None
        Reader.__init__(self, payload, sys.maxsize)  # the limit on bytes already bounds the values
        before = self._made
        return self._counted(before, self._prefix + _dump(self._read_root(self, self._root)))

    def _counted(self, before: int, text: _Text) -> _Text:
        self._made = before + len(text)
        if self._made > self._limit:
            raise too_large(self._limit)
        return text

    def _record(self, node: Node) -> Raw:
        return Raw(self._counted(self._made, _dump(self.record(node))))

    def _collection(self, node: Node) -> Raw:
        before, text = self._made, None
        for batch in self.batches(node):
            if text is None:
                text = bytearray(_dump(batch))
            else:
                end = len(text) - 1
                _dump_into(batch, text, end)
                text[end] = ord(",")  # where one batch's closing bracket and the next one's opening met
            self._counted(before, text)
        return Raw(text or (b"{}" if node.kind == "map" else b"[]"))

    def _real(self, node: Node) -> float:
        number = self.real(node)
        if not math.isfinite(number):  # Java's consumer reads only a quoted NaN, and Python's only a bare one
            raise InvalidValue("expected a finite number", remedy="a JSON topic cannot carry NaN or Infinity")
        if node.kind == "float":  # what was sent as 0.1 must not come out as 0.10000000149011612
            for digits in range(6, 10):
                with suppress(OverflowError):
                    if pack_float(short := float(f"{number:.{digits}g}")) == pack_float(number):
                        return short
        return number

    def logical(self, node: Node, value: Any) -> object:
        if type(value) is int:
            return _time_text(node.logical or "", value)
        return value if type(value) is str else super().logical(node, value)

    by_kind = Reader.by_kind | {
        "record": _record,
        "array": _collection,
        "map": _collection,
        "float": _real,
        "double": _real,
    }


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
