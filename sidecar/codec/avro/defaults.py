"""What is written for a missing field. Defaults follow the specification, not the rules for requests."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from sidecar.codec import scalars
from sidecar.codec.avro.decoder import read_big_decimal
from sidecar.codec.avro.errors import FatalValueError
from sidecar.codec.avro.integers import refuse_unlikely_time
from sidecar.codec.avro.leaves import (
    MAX_DECIMAL_DIGITS,
    code_points,
    integer_range,
    is_decimal_text,
    pack_double,
    pack_float,
)
from sidecar.codec.avro.model import MISSING, Field, Node
from sidecar.codec.times import LIFT_CHECK
from sidecar.codec.values import UNREADABLE, expected
from sidecar.errors import BadSchema, InvalidValue, quote
from sidecar.varints import with_length, write_long

MAX_DEFAULT_BYTES = 8 * 2**20  # of all a schema's defaults together
_MAX_STEPS = 1_000_000
# How people and Kafka Connect spell a decimal's default, where Avro wants one character for each byte.
_is_text_or_base64 = re.compile(
    r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?|([\w+/]{4})*[\w+/]{2}([\w+/]{2}|[\w+/]=|==)", re.A
).fullmatch


class Defaults:
    def __init__(self, check_times: bool) -> None:
        self._check_times = check_times
        self._written: dict[Field, bytes | None] = {}
        self._misread: dict[Field, tuple[str, str]] = {}  # the problem and the remedy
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
            except FatalValueError as error:
                self._misread[field] = error.problem, error.remedy
            except (InvalidValue, *UNREADABLE):
                return None
        return self._written[field]

    def refusal(self, field: Field) -> Callable[[], InvalidValue]:
        """Makes the error for a record that lacks a field whose default is not usable."""
        if field not in self._misread:
            problem = "missing, and its default in the schema does not fit its type"
            return partial(InvalidValue, problem, remedy="send the field")
        problem, remedy = self._misread[field]
        problem = f"missing, and its default in the schema would be misread: {problem}"
        return partial(FatalValueError, problem, remedy=f"send the field or mend the schema{remedy}")

    def _write(self, node: Node, value: Any) -> bytes:
        self._spend(0)
        match node.kind, value:
            case "null", None:
                return b""
            case "boolean", bool():
                return b"\x01" if value else b"\x00"
            case "int" | "long", int() | Decimal():
                number = scalars.read_integer(value, node.kind, *integer_range(node))
                if self._check_times:
                    try:
                        refuse_unlikely_time(node, number)
                    except FatalValueError as error:
                        raise FatalValueError(error.problem, remedy=f", {LIFT_CHECK}") from None
                return write_long(number)
            case "float" | "double", str() if is_decimal_text(value):  # Java's parser takes these
                return self._write(node, Decimal(value))
            case "float", _:
                return pack_float(scalars.read_float(value))
            case "double", _:
                return pack_double(scalars.read_double(value))
            case "string", str():
                return with_length(value.encode())
            case "bytes", str() if value or node.logical is None:
                return with_length(_content(node, value))
            case "fixed", str() if len(value) == node.size:
                return _content(node, value)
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
                    except FatalValueError:
                        raise
                    except InvalidValue:
                        continue
        raise expected(node.kind, value)

    def _member(self, field: Field, value: dict[str, Any]) -> bytes:
        if field.name in value:
            return self._write(field.type, value[field.name])
        self._spend(0)
        written = self.of(field)
        if field in self._misread:
            problem, remedy = self._misread[field]
            raise FatalValueError(problem, remedy=remedy)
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


def _content(node: Node, default: str) -> bytes:
    content = code_points(default, node.kind)
    if node.logical in ("decimal", "big-decimal") and _is_text_or_base64(default):
        raise FatalValueError(
            f"Avro takes each character of {quote(default)} for a byte of the decimal, not as text or base64"
        )
    if node.logical == "big-decimal" and read_big_decimal(content) is None:
        raise expected("a big-decimal", default)
    digits = min(node.precision, MAX_DECIMAL_DIGITS)
    if node.logical == "decimal" and abs(int.from_bytes(content, signed=True)) >= 10**digits:
        raise expected("a decimal", default)
    return content
