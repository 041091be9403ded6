"""Avro bytes to Python values, through fastavro."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro

# The compiled reader recurses on the C stack, so deeply nested bytes would end the process.
from fastavro._read_py import schemaless_reader as read_in_python
from fastavro.read import LOGICAL_READERS

from sidecar.codec.avro.leaves import EXACT, MAX_DECIMAL_DIGITS, NANOS_PER_UNIT, integer_range
from sidecar.codec.avro.model import Field, Node
from sidecar.codec.avro.text import spell
from sidecar.codec.avro.varints import with_length

MAX_EMPTY_VALUES = 2_000_000  # that take no bytes, so that a payload's size does not bound them

_EPOCH = datetime(1970, 1, 1)


def _read_logical(value: Any, writer_schema: Any, reader_schema: Any) -> Any:
    return writer_schema["convert"](value)


# fastavro's own readers fail on values that Python's types cannot hold, so ours go under a name of their own.
for _kind in ("null", "int", "long", "bytes", "string", "fixed", "record"):
    LOGICAL_READERS[f"{_kind}-sidecar"] = _read_logical


class Decoder:
    def __init__(self, root: Node, bare_bytes: bool) -> None:
        self._lacks_length = bare_bytes and root.kind == "bytes"
        self._empty: set[Node] = set()
        self._finished: set[Node] = set()
        self._read: Any = fastavro.schemaless_reader
        self._empty_values = 0
        self._schema = fastavro.parse_schema(spell(root, self._attributes, name=self._name))

    def __call__(self, payload: bytes) -> object:
        stream = BytesIO(with_length(payload) if self._lacks_length else payload)
        self._empty_values = 0
        try:
            value = self._read(stream, self._schema)
        except Exception as error:  # fastavro raises whatever the bytes lead it into
            raise ValueError(
                f"the bytes are not a value of this Avro schema ({type(error).__name__})"
            ) from None
        if left := len(stream.read()):
            raise ValueError(f"{left} bytes are left after a value of this Avro schema")
        return value

    def _name(self, node: Node) -> str:
        """A name of our own, since fastavro cannot resolve every one that Java can."""
        return f"type{id(node)}"

    def _attributes(self, part: Node | Field) -> dict[str, Any]:
        """Called for each part once all that it holds, short of itself, has been spelled."""
        if isinstance(part, Field):
            self._note_uses(part.type)
            return {}
        for child in part.children:
            self._note_uses(child)
        self._finished.add(part)
        convert: Callable[[Any], object]
        holds_nothing = part.kind in ("null", "fixed", "record") and not part.size
        if holds_nothing and all(field.type in self._empty for field in part.fields):
            convert = self._count
            self._empty.add(part)
        elif part.logical not in (None, "duration"):
            convert = partial(_convert, part)
        else:
            return {}
        return {"logicalType": "sidecar", "convert": convert}

    def _note_uses(self, node: Node) -> None:
        branches = node.children if node.kind == "union" else (node,)
        if not self._finished.issuperset(branches):  # a record that holds itself
            self._read = read_in_python

    def _count(self, value: object) -> object:
        self._empty_values += 1
        if self._empty_values > MAX_EMPTY_VALUES:
            raise OverflowError
        return value


def _convert(node: Node, value: Any) -> object:
    """A logical type's Python value, or the underlying value if Python's type cannot hold it exactly."""
    logical = node.logical or ""
    try:
        if logical == "decimal":
            too_long = len(value.lstrip(b"\x00\xff")) > MAX_DECIMAL_DIGITS
            return (
                value if too_long else Decimal(int.from_bytes(value, signed=True)).scaleb(-node.scale, EXACT)
            )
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
