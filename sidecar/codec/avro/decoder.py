"""Avro bytes to Python values.

fastavro stops at 66 levels of a recursive type and at times that Python cannot hold, both of which we
write, and it takes a negative branch or symbol number as one from the end.
"""

import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from sidecar.codec.avro.leaves import EXACT, MAX_DECIMAL_DIGITS, NANOS_PER_UNIT, integer_range
from sidecar.codec.avro.model import Node
from sidecar.varints import with_length

# Nulls and records take no bytes of their own, so a payload's size does not bound their number.
_FREE_VALUES = 2_000_000
_VALUES_PER_BYTE = 16
_EPOCH = datetime(1970, 1, 1)
_Choice = TypeVar("_Choice")


def decode(root: Node, bare_bytes: bool, payload: bytes) -> object:
    reader = _Reader(with_length(payload) if bare_bytes and root.kind == "bytes" else payload)
    try:
        value = reader.read(root)
        reader.finish()
    except RecursionError:
        raise ValueError("the bytes do not fit the Avro schema: they are nested too deeply") from None
    except ValueError as error:
        reason = "a string is not UTF-8" if isinstance(error, UnicodeError) else error
        raise ValueError(f"the bytes do not fit the Avro schema: {reason}") from None
    return value


class _Reader:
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
        value: Any = None
        match node.kind:
            case "record":
                value = {field.name: self.read(field.type) for field in node.fields}
            case "string":
                value = self._text()
            case "int" | "long":
                value = self.integer(32 if node.kind == "int" else 64)
            case "double":
                [value] = struct.unpack("<d", self.take(8))
            case "float":
                [value] = struct.unpack("<f", self.take(4))
            case "boolean":
                value = self.integer(1) != 0
            case "enum":
                value = self._choose(node.symbols)
            case "bytes" | "fixed":
                value = self.take(node.size if node.kind == "fixed" else self.integer())
            case "array":
                value = []
                while count := self._block():
                    value += [self.read(node.children[0]) for _ in range(count)]
            case "map":
                value = {}
                while count := self._block():
                    value |= {self._text(): self.read(node.children[0]) for _ in range(count)}
        return value if node.logical in (None, "duration") else _convert(node, value)

    def take(self, size: int) -> bytes:
        start, end = self._position, self._position + size
        if not start <= end <= len(self._payload):
            raise ValueError("they end too soon, or hold a wrong length")
        self._position = end
        return self._payload[start:end]

    def integer(self, width: int = 64) -> int:
        bits = 0
        for shift in range(0, width, 7):
            [byte] = self.take(1)
            bits |= (byte & 127) << shift
            if byte < 128 and not bits >> width:
                return bits >> 1 ^ -(bits & 1)
        raise ValueError("a number is too large for its type")

    def _text(self) -> str:
        return self.take(self.integer()).decode()

    def _choose(self, choices: tuple[_Choice, ...]) -> _Choice:
        index = self.integer()
        if not 0 <= index < len(choices):
            raise ValueError("they name a branch or a symbol that it lacks")
        return choices[index]

    def _block(self) -> int:
        count = self.integer()
        if count < 0:  # the block's size in bytes follows
            self.integer()
        return abs(count)


def read_big_decimal(content: bytes) -> Decimal | None:
    """None unless the content is an unscaled number as Avro bytes, then its scale as an Avro int."""
    reader = _Reader(content)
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
