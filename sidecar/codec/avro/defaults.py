"""What is written for a missing field. Defaults follow the specification, not the rules for requests."""

from decimal import Decimal
from typing import Any

from sidecar.codec import scalars
from sidecar.codec.avro.leaves import code_points, is_decimal_text, pack_double, pack_float
from sidecar.codec.avro.model import MISSING, Field, Node
from sidecar.codec.values import UNREADABLE, expected
from sidecar.errors import BadSchema, InvalidValue
from sidecar.varints import with_length, write_long

MAX_DEFAULT_BYTES = 8 * 2**20  # of all a schema's defaults together
_MAX_STEPS = 1_000_000


class Defaults:
    def __init__(self) -> None:
        self._written: dict[Field, bytes | None] = {}
        self._bytes_left = MAX_DEFAULT_BYTES
        self._steps_left = _MAX_STEPS

    def of(self, field: Field) -> bytes | None:
        """None if the field has nothing usable. Registries hold such schemas, so they still compile."""
        if field not in self._written:
            self._written[field] = None  # what a default that needs itself finds
            try:
                self._written[field] = self._write(
                    field.type, None if field.default is MISSING else field.default
                )
            except (InvalidValue, *UNREADABLE):
                return None
        return self._written[field]

    def _write(self, node: Node, value: Any) -> bytes:
        self._spend(0)
        match node.kind, value:
            case "null", None:
                return b""
            case "boolean", bool():
                return b"\x01" if value else b"\x00"
            case "int" | "long", int() | Decimal():
                limit = 2**31 if node.kind == "int" else 2**63
                return write_long(scalars.read_integer(value, node.kind, -limit, limit - 1))
            case "float" | "double", str() if is_decimal_text(value):  # Java's parser takes these
                return self._write(node, Decimal(value))
            case "float", _:
                return pack_float(scalars.read_float(value))
            case "double", _:
                return pack_double(scalars.read_double(value))
            case "string", str():
                return with_length(value.encode())
            case "bytes", str() if value or node.logical is None:
                return with_length(code_points(value, node.kind))
            case "fixed", str() if len(value) == node.size:
                return code_points(value, node.kind)
            case "enum", str() if value in node.symbols:
                return write_long(node.symbols.index(value))
            case "array", list():
                return self._block([self._write(node.children[0], item) for item in value])
            case "map", dict():
                inner = node.children[0]
                return self._block(
                    [with_length(k.encode()) + self._write(inner, v) for k, v in value.items()]
                )
            case "record", dict():
                return self._join([self._member(field, value) for field in node.fields])
            case "union", _:
                for index, branch in enumerate(node.children):
                    try:
                        return self._join([write_long(index), self._write(branch, value)])
                    except InvalidValue:
                        continue
        raise expected(node.kind, value)

    def _member(self, field: Field, value: dict[str, Any]) -> bytes:
        if field.name in value:
            return self._write(field.type, value[field.name])
        self._spend(0)
        written = self.of(field)
        if written is None:
            raise InvalidValue("missing", field.name)
        return written

    def _block(self, items: list[bytes]) -> bytes:
        return self._join([write_long(len(items)), *items, b"\x00"]) if items else b"\x00"

    def _join(self, parts: list[bytes]) -> bytes:
        self._spend(sum(map(len, parts)))
        return b"".join(parts)

    def _spend(self, size: int) -> None:
        self._steps_left -= 1
        self._bytes_left -= size
        if self._steps_left < 0 or self._bytes_left < 0:
            raise BadSchema(
                f"the Avro schema's defaults are too large: they expand past {MAX_DEFAULT_BYTES} bytes "
                f"or {_MAX_STEPS} values"
            )
