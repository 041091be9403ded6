"""Checks a payload that its sender encoded, keeping none of what it reads."""

import struct
from typing import Any

from sidecar.codec.avro.decoder import Reader, read_big_decimal
from sidecar.codec.avro.integers import refuse_unlikely_time
from sidecar.codec.avro.leaves import MAX_DECIMAL_DIGITS, integer_range, is_uuid, not_a_uuid
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.ready import too_many_elements
from sidecar.codec.values import expected
from sidecar.core import Rules, Schema
from sidecar.errors import InvalidValue
from sidecar.varints import without_length

_FREE_VALUES = 256  # that take no bytes, such as nulls in an array


class AvroCheck:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, schema: Schema, rules: Rules, max_elements: int) -> None:
        self._root = root = parse(schema)
        self.name = root.name if root.kind == "record" else None
        self._check_times, self._max_elements = rules.check_times, max_elements

    def framed(self, payload: bytes, prefix: bytes) -> bytes:
        reader = _Checker(payload, self._check_times, self._max_elements)
        try:
            reader.by_kind[self._root.kind](reader, self._root)
            reader.finish()
        except (ValueError, IndexError, OverflowError, struct.error, RecursionError) as error:
            raise InvalidValue(
                f"the bytes do not fit the Avro schema: {_reason(error)}",
                remedy="send one value in Avro's binary encoding, with no schema id or file header before it",
            ) from None
        if self._root.kind == "bytes" and prefix.startswith(b"\x00"):  # as Confluent's serializers write it
            return prefix + without_length(payload)
        return prefix + payload


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "they are nested too deeply"
    if isinstance(error, UnicodeError):
        return "a string is not UTF-8"
    return str(error) if isinstance(error, ValueError) else "they end too soon, or hold a wrong length"


class _Checker(Reader):
    def __init__(self, payload: bytes, check_times: bool, max_elements: int) -> None:
        super().__init__(payload, _FREE_VALUES)
        self._check_times = check_times
        self._max_elements = max_elements
        self._elements = 0

    def _count(self, values: int) -> None:
        self._elements += values
        if self._elements > self._values_left:
            raise ValueError("they count more values than they hold")
        if self._elements > self._max_elements:
            raise too_many_elements(self._max_elements)

    def _record(self, node: Node) -> None:
        self._count(len(node.fields))
        by_kind = self.by_kind
        try:
            for field in node.fields:
                by_kind[field.type.kind](self, field.type)
        except InvalidValue as error:
            raise error.under(field.name) from None

    def _collection(self, node: Node) -> None:
        is_map, inner, done = node.kind == "map", node.children[0], 0
        read = self.by_kind[inner.kind]
        while count := self.integer():
            size = self.integer() if count < 0 else None
            start, key = self._position, ""
            self._count(abs(count))
            for index in range(done, done := done + abs(count)):
                try:
                    key = self.content().decode() if is_map else ""
                    read(self, inner)
                except InvalidValue as error:
                    raise error.under(key if is_map else index) from None
            if size not in (None, self._position - start):  # a reader that skips the block goes by its size
                raise ValueError("a block states a wrong size")

    def logical(self, node: Node, value: Any) -> None:
        if type(value) is int:
            low, high = integer_range(node)
            if not low <= value <= high:
                raise expected(f"a {node.logical} within one day", value)
            if self._check_times:
                refuse_unlikely_time(node, value)
        elif type(value) is str:
            if not is_uuid(value):
                raise not_a_uuid(value)
        elif node.logical == "decimal":
            digits = min(node.precision, MAX_DECIMAL_DIGITS)
            if not value or abs(int.from_bytes(value, signed=True)) >= 10**digits:
                raise InvalidValue(f"expected a decimal of at most {digits} digits")
        elif node.logical == "big-decimal" and read_big_decimal(value) is None:
            raise InvalidValue("expected a big-decimal")

    by_kind = Reader.by_kind | {"record": _record, "array": _collection, "map": _collection}
