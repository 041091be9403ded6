"""Pulsar's JSON type: a value that fits an Avro schema, written as the plain JSON that its consumers read.

The Avro encoder checks the value and fills its defaults. What it wrote is read back, with no need for checks,
and spelled as Pulsar's Java client reads it: unions without tags, bytes in base64, times as ISO 8601 text.
"""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Raw

from sidecar.codec.avro.decoder import read_big_decimal
from sidecar.codec.avro.encoder import AvroCodec
from sidecar.codec.avro.leaves import EXACT, pack_float
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.times import PER_SECOND
from sidecar.codec.values import UNREADABLE, read_exact_json
from sidecar.core import Codec, Rules, Schema
from sidecar.errors import InvalidValue

# A default of a few bytes can stand for any number of records, and JSON spells out each one's field names.
MAX_NAME_BYTES = 64 * 2**20

_DAYS_IN_400_YEARS = 146_097
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

_Read = Callable[[bytes, int], tuple[Any, int]]  # gives the value at a position, and the next position

_dump = msgspec.json.Encoder(decimal_format="number").encode
_unpack_float = struct.Struct("<f").unpack_from
_unpack_double = struct.Struct("<d").unpack_from


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return _AvroJsonCodec(parse(schema), rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...] = ()) -> Callable[[bytes], object]:
    return _decode


class _AvroJsonCodec:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        self._avro = AvroCodec(root, rules)
        self.name = self._avro.name
        self._name_bytes_left = 0
        self._records: dict[Node, _Read] = {}
        self._unfinished: list[tuple[Node, list[tuple[str, _Read]]]] = []
        self._read = self._reader(root)
        while self._unfinished:
            node, fields = self._unfinished.pop()
            fields += [(field.name, self._reader(field.type)) for field in node.fields]

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        written = self._avro.encode(items, b"")
        self._name_bytes_left = MAX_NAME_BYTES
        encoded: list[bytes | None] = []
        try:
            for data in written:
                encoded.append(None if data is None else prefix + _dump(self._read(data, 0)[0]))
        except InvalidValue as misfit:
            misfit.index = len(encoded)
            raise
        return encoded

    def _reader(self, node: Node) -> _Read:
        match node.kind:
            case "record":
                return self._records.get(node) or self._records.setdefault(node, self._record_reader(node))
            case "union":
                return partial(_read_union, [self._reader(branch) for branch in node.children])
            case "array" | "map":
                return partial(_read_items, node.kind == "map", self._reader(node.children[0]))
            case "enum":
                return partial(_read_symbol, node.symbols)
            case "bytes" | "fixed":
                return partial(_read_bytes, node)
            case "int" | "long" if node.logical:
                return partial(_read_time, node.logical)
        return _SCALARS[node.kind]

    def _record_reader(self, node: Node) -> _Read:
        fields: list[tuple[str, _Read]] = []  # filled later, as a record can hold itself
        self._unfinished.append((node, fields))
        name_bytes = sum(len(field.name) + 8 for field in node.fields)

        def read_record(data: bytes, at: int) -> tuple[object, int]:
            self._name_bytes_left -= name_bytes
            if self._name_bytes_left < 0:
                raise InvalidValue(
                    f"with defaults filled in, the records are over {MAX_NAME_BYTES} bytes of JSON"
                )
            record = {}
            try:
                for name, read in fields:
                    record[name], at = read(data, at)
            except InvalidValue as misfit:
                raise misfit.under(name) from None
            return record, at

        return read_record


def _read_long(data: bytes, at: int) -> tuple[int, int]:
    bits = shift = 0
    while (byte := data[at]) > 127:
        bits |= (byte & 127) << shift
        shift += 7
        at += 1
    bits |= byte << shift
    return bits >> 1 ^ -(bits & 1), at + 1


def _read_time(logical: str, data: bytes, at: int) -> tuple[str, int]:
    number, at = _read_long(data, at)
    return _time_text(logical, number), at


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


def _read_string(data: bytes, at: int) -> tuple[str, int]:
    size, at = _read_long(data, at)
    return data[at : at + size].decode(), at + size


def _read_double(data: bytes, at: int) -> tuple[float, int]:
    return _finite(*_unpack_double(data, at)), at + 8


def _read_float(data: bytes, at: int) -> tuple[float, int]:
    """In few digits: what was sent as 0.1 must not come out as 0.10000000149011612."""
    number = _finite(*_unpack_float(data, at))
    for digits in range(6, 10):
        with suppress(OverflowError):
            if pack_float(short := float(f"{number:.{digits}g}")) == data[at : at + 4]:
                return short, at + 4
    return number, at + 4


def _finite(number: float) -> float:
    if not math.isfinite(number):  # Java's consumer reads only a quoted NaN, and Python's only a bare one
        raise InvalidValue("expected a finite number; a JSON topic cannot carry NaN or Infinity")
    return number


def _read_bytes(node: Node, data: bytes, at: int) -> tuple[object, int]:
    size, at = (node.size, at) if node.kind == "fixed" else _read_long(data, at)
    content = data[at : at + size]
    if node.logical == "big-decimal":
        return read_big_decimal(content), at + size
    if node.logical == "decimal":
        return Decimal(int.from_bytes(content, signed=True)).scaleb(-node.scale, EXACT), at + size
    return UUID(bytes=content) if node.logical == "uuid" else content, at + size


def _read_symbol(symbols: tuple[str, ...], data: bytes, at: int) -> tuple[str, int]:
    index, at = _read_long(data, at)
    return symbols[index], at


def _read_union(branches: list[_Read], data: bytes, at: int) -> tuple[object, int]:
    index, at = _read_long(data, at)
    return branches[index](data, at)


def _read_items(keyed: bool, read: _Read, data: bytes, at: int) -> tuple[object, int]:
    """Our encoder writes an array or a map as one block."""
    count, at = _read_long(data, at)
    items: dict[str | int, object] = {}
    step: str | int
    for step in range(count):
        if keyed:
            step, at = _read_string(data, at)
        try:
            items[step], at = read(data, at)
        except InvalidValue as misfit:
            raise misfit.under(step) from None
    return items if keyed else list(items.values()), at + bool(count)


_SCALARS: dict[str, _Read] = {
    "null": lambda data, at: (None, at),
    "boolean": lambda data, at: (data[at] == 1, at + 1),
    "int": _read_long,
    "long": _read_long,
    "float": _read_float,
    "double": _read_double,
    "string": _read_string,
}


def _decode(payload: bytes) -> object:
    try:
        return read_exact_json(payload)
    except (*UNREADABLE, UnicodeDecodeError):
        raise ValueError("the payload is not readable JSON") from None
