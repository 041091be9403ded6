"""Avro bytes to Python values.

fastavro stops at 66 levels of a recursive type and at times that Python cannot hold, both of which we
write, and it takes a negative branch or symbol number as one from the end.
"""

import struct
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from sidecar.codec.avro.leaves import EXACT, MAX_DECIMAL_DIGITS, NANOS_PER_UNIT, integer_range
from sidecar.codec.avro.model import Node
from sidecar.errors import InvalidValue
from sidecar.varints import with_length

# Nulls and records take no bytes of their own, so a payload's size does not bound their number.
_FREE_VALUES = 2_000_000
_VALUES_PER_BYTE = 16
_EPOCH = datetime(1970, 1, 1)
_Choice = TypeVar("_Choice")


def decode(root: Node, bare_bytes: bool, payload: bytes) -> object:
    reader = Reader(with_length(payload) if bare_bytes and root.kind == "bytes" else payload)
    try:
        value = reader.read(root)
        reader.finish()
    except RecursionError:
        raise ValueError("the bytes do not fit the Avro schema: they are nested too deeply") from None
    except ValueError as error:
        reason = "a string is not UTF-8" if isinstance(error, UnicodeError) else error
        raise ValueError(f"the bytes do not fit the Avro schema: {reason}") from None
    return value


class Reader:
    """Raises ValueError on bad bytes. A subclass can make other values than Python's own."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._position = 0
        self._values_left = _FREE_VALUES + _VALUES_PER_BYTE * len(payload)

    def finish(self) -> None:
        if left := len(self._payload) - self._position:
            raise ValueError(f"{left} are left over")

    def read(self, node: Node) -> object:
        self._values_left -= 1
        if self._values_left < 0:
            raise ValueError("they count more values than they hold")
        if node.kind == "union":
            node = self._choose(node.children)
        value: object
        match node.kind:
            case "string":
                value = self.take(self.integer()).decode()
            case "null":
                return None
            case "int" | "long":
                value = self.integer(32 if node.kind == "int" else 64)
            case "double" | "float":
                return self.real(self.take(8 if node.kind == "double" else 4))
            case "record":
                return self.record(node)
            case "boolean":
                return self.integer(1) != 0
            case "enum":
                return self._choose(node.symbols)
            case "array" | "map":
                return self.collection(node)
            case _:
                value = self.take(node.size if node.kind == "fixed" else self.integer())
        return value if node.logical in (None, "duration") else self.logical(node, value)

    def record(self, node: Node) -> object:
        record = {}
        try:
            for field in node.fields:
                record[field.name] = self.read(field.type)
        except InvalidValue as error:
            raise error.under(field.name) from None
        return record

    def collection(self, node: Node) -> object:
        return dict(self.entries(node)) if node.kind == "map" else [item for _, item in self.entries(node)]

    def entries(self, node: Node) -> Iterator[tuple[str | int, object]]:
        """A map's values with their keys, or an array's items with their indexes."""
        is_map, inner, start = node.kind == "map", node.children[0], 0
        while count := self.integer():
            if count < 0:  # the block's size in bytes follows
                self.integer()
            for index in range(start, start := start + abs(count)):
                step = self.take(self.integer()).decode() if is_map else index
                try:
                    yield step, self.read(inner)
                except InvalidValue as error:
                    raise error.under(step) from None

    def real(self, content: bytes) -> float:
        number: float = struct.unpack("<d" if len(content) == 8 else "<f", content)[0]
        return number

    def logical(self, node: Node, value: Any) -> object:
        return _convert(node, value)

    def take(self, size: int) -> bytes:
        start = self._position
        self._position = start + size
        content = self._payload[start : self._position]
        if len(content) != size:
            raise ValueError("they end too soon, or hold a wrong length")
        return content

    def integer(self, width: int = 64) -> int:
        payload, at = self._payload, self._position
        bits = shift = 0
        try:
            while (byte := payload[at]) > 127 and shift < width:
                bits |= (byte & 127) << shift
                shift += 7
                at += 1
        except IndexError:
            raise ValueError("they end too soon") from None
        bits |= byte << shift
        if bits >> width:
            raise ValueError("a number is too large for its type")
        self._position = at + 1
        return bits >> 1 ^ -(bits & 1)

    def _choose(self, choices: tuple[_Choice, ...]) -> _Choice:
        index = self.integer()
        if not 0 <= index < len(choices):
            raise ValueError("they name a branch or a symbol that it lacks")
        return choices[index]


def read_big_decimal(content: bytes) -> Decimal | None:
    """None unless the content is an unscaled number as Avro bytes, then its scale as an Avro int."""
    reader = Reader(content)
    try:
        unscaled, scale = reader.take(reader.integer()), reader.integer(32)
        reader.finish()
    except ValueError:
        return None
    return _decimal(unscaled, scale) if unscaled else None


def _decimal(unscaled: bytes, scale: int) -> Decimal | None:
    if len(unscaled.lstrip(b"\x00\xff")) > MAX_DECIMAL_DIGITS:
        return None
    return Decimal(int.from_bytes(unscaled, signed=True)).scaleb(-scale, EXACT)


def _convert(node: Node, value: Any) -> object:
    """A logical type's Python value, or the underlying value if Python's type cannot hold it exactly."""
    logical = node.logical or ""
    try:
        if logical.endswith("decimal"):
            number = _decimal(value, node.scale) if logical == "decimal" else read_big_decimal(value)
            return value if number is None else number
        if logical == "uuid":
            return UUID(value) if node.kind == "string" else UUID(bytes=value)
        if logical == "date":
            return date(1970, 1, 1) + timedelta(days=value)
        low, high = integer_range(node)
        if logical.endswith("nanos") or not low <= value <= high:
            return value
        moment = _EPOCH + timedelta(microseconds=value * NANOS_PER_UNIT[logical.rpartition("-")[2]] // 1000)
    except (ValueError, OverflowError):
        return value
    if logical.startswith("time-"):
        return moment.time()
    return moment if logical.startswith("local") else moment.replace(tzinfo=UTC)
