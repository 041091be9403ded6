"""Avro bytes to Python values.

fastavro stops at 66 levels of a recursive type and at times that Python cannot hold, both of which we
write, and it takes a negative branch or symbol number as one from the end.
"""

import struct
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

from sidecar.codec.avro.leaves import EXACT, MAX_DECIMAL_DIGITS, NANOS_PER_UNIT, integer_range
from sidecar.codec.avro.model import Node
from sidecar.errors import InvalidValue
from sidecar.varints import with_length

# Nulls and records take no bytes of their own, so a payload's size does not bound their number.
_FREE_VALUES = 2_000_000
_VALUES_PER_BYTE = 16
_BATCH_ITEMS = 64
_TOO_MANY_VALUES = "they count more values than they hold"
_WRONG_LENGTH = "they end too soon, or hold a wrong length"
_EPOCH = datetime(1970, 1, 1)
_unpack_float, _unpack_double = struct.Struct("<f").unpack_from, struct.Struct("<d").unpack_from


def decode(root: Node, bare_bytes: bool, payload: bytes) -> object:
    reader = Reader(with_length(payload) if bare_bytes and root.kind == "bytes" else payload)
    try:
        value = reader.by_kind[root.kind](reader, root)
        reader.finish()
        return value
    except RecursionError:
        reason = "they are nested too deeply"
    except (IndexError, OverflowError, struct.error):
        reason = _WRONG_LENGTH
    except ValueError as error:
        reason = "a string is not UTF-8" if isinstance(error, UnicodeError) else str(error)
    raise ValueError(f"the bytes do not fit the Avro schema: {reason}")


class Reader:
    """Reads a value by `by_kind[node.kind](reader, node)`. A subclass can make other values than Python's.

    Reading past the end raises IndexError or struct.error, or else `finish` tells.
    """

    def __init__(self, payload: bytes, free_values: int = _FREE_VALUES) -> None:
        self._payload = payload
        self._position = 0
        self._values_left = free_values + _VALUES_PER_BYTE * len(payload)

    def finish(self) -> None:
        if left := len(self._payload) - self._position:
            raise ValueError(f"{left} are left over" if left > 0 else _WRONG_LENGTH)

    def record(self, node: Node) -> object:
        self._values_left -= len(node.fields)
        if self._values_left < 0:
            raise ValueError(_TOO_MANY_VALUES)
        record, by_kind = {}, self.by_kind
        try:
            for field in node.fields:
                inner = field.type
                record[field.name] = by_kind[inner.kind](self, inner)
        except InvalidValue as error:
            raise error.under(field.name) from None
        return record

    def batches(self, node: Node) -> Iterator[Any]:
        """An array as short lists, or a map as small dicts."""
        is_map, inner, done = node.kind == "map", node.children[0], 0
        read = self.by_kind[inner.kind]
        while left := self.integer():
            if left < 0:  # the block's size in bytes follows
                left = -left
                self.integer()
            self._values_left -= left
            if self._values_left < 0:
                raise ValueError(_TOO_MANY_VALUES)
            while left:
                count = left if left < _BATCH_ITEMS else _BATCH_ITEMS
                batch: Any = {} if is_map else []
                try:
                    for _ in range(count):
                        if is_map:
                            key = self.string(node)
                            batch[key] = read(self, inner)
                        else:
                            batch.append(read(self, inner))
                except InvalidValue as error:
                    raise error.under(key if is_map else done + len(batch)) from None
                yield batch
                done, left = done + count, left - count

    def union(self, node: Node) -> object:
        branch = node.children[self._index(len(node.children))]
        return self.by_kind[branch.kind](self, branch)

    def string(self, node: Node) -> Any:
        text = self.content().decode()
        return self.logical(node, text) if node.logical else text

    def whole_number(self, node: Node) -> object:
        number = self.integer(32 if node.kind == "int" else 64)
        return self.logical(node, number) if node.logical else number

    def real(self, node: Node) -> float:
        at, is_double = self._position, node.kind == "double"
        self._position = at + (8 if is_double else 4)
        number: float = (_unpack_double if is_double else _unpack_float)(self._payload, at)[0]
        return number

    def binary(self, node: Node) -> object:
        if node.kind == "fixed":
            self._position += node.size
            content = self._payload[self._position - node.size : self._position]
        else:
            content = self.content()
        return content if node.logical in (None, "duration") else self.logical(node, content)

    def logical(self, node: Node, value: Any) -> object:
        return _convert(node, value)

    by_kind: ClassVar[dict[str, Callable[[Any, Node], object]]] = {
        "null": lambda self, node: None,
        "boolean": lambda self, node: self.integer(1) != 0,
        "int": whole_number,
        "long": whole_number,
        "float": real,
        "double": real,
        "string": string,
        "bytes": binary,
        "fixed": binary,
        "enum": lambda self, node: node.symbols[self._index(len(node.symbols))],
        "array": lambda self, node: [item for batch in self.batches(node) for item in batch],
        "map": lambda self, node: {key: batch[key] for batch in self.batches(node) for key in batch},
        "record": record,
        "union": union,
    }

    def content(self) -> bytes:
        """The bytes that follow their length."""
        start = self._position + 1
        byte = self._payload[start - 1]
        if byte & 0b1000_0001:  # negative, or longer than one byte
            size, start = self.integer(), self._position
            if size < 0:
                raise ValueError(_WRONG_LENGTH)
        else:
            size = byte >> 1
        self._position = end = start + size
        return self._payload[start:end]

    def integer(self, width: int = 64) -> int:
        payload, at = self._payload, self._position
        byte = bits = payload[at]
        shift = 0
        while byte > 127 and shift < width:
            at += 1
            shift += 7
            byte = payload[at]
            bits += byte - 1 << shift  # less the bit which said that this byte would follow
        if bits >> width:
            raise ValueError("a number is too large for its type")
        self._position = at + 1
        return ~(bits >> 1) if bits & 1 else bits >> 1

    def _index(self, count: int) -> int:
        index = self.integer()
        if not 0 <= index < count:
            raise ValueError("they name a branch or a symbol that it lacks")
        return index


def read_big_decimal(content: bytes) -> Decimal | None:
    """None unless the content is an unscaled number as Avro bytes, then its scale as an Avro int."""
    reader = Reader(content)
    try:
        unscaled, scale = reader.content(), reader.integer(32)
        reader.finish()
    except (ValueError, IndexError):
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
