"""For each scalar type, the source that checks a JSON value in the variable `x` and gives its wire bytes."""

import math
from functools import cache
from struct import calcsize, pack
from typing import NamedTuple

from google.protobuf.descriptor import FieldDescriptor as Field

from sidecar.codec.protobuf import readers
from sidecar.codec.protobuf.large_items import RUN
from sidecar.codec.values import read_base64
from sidecar.varints import LAST, varint

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)


class Scalar(NamedTuple):
    checks: tuple[str, ...]  # lines that leave the checked value in `x`
    number: str | None = "x"  # the number to write; None where `x` holds bytes
    fixed: str = ""  # the number's `struct` code; empty for a varint
    is_set: str = "x"  # false for the default, which a field without presence leaves out

    @property
    def wire_type(self) -> int:
        if self.fixed:
            return FIXED64 if calcsize(f"<{self.fixed}") == 8 else FIXED32
        return VARINT if self.number else DELIMITED


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


@cache
def short_heads(tag: bytes) -> tuple[bytes, ...]:
    """The tag with each length or number that takes one byte."""
    return tuple(tag + length for length in LAST[:128])


def delimited(number: int, payload: bytes) -> bytes:
    return tag(number, DELIMITED) + varint(len(payload)) + payload


def packed(numbers: list[int], fixed: str) -> bytes:
    if fixed:
        return pack(f"<{len(numbers)}{fixed}", *numbers)
    if len(numbers) > RUN:
        return b"".join([packed(numbers[start : start + RUN], "") for start in range(0, len(numbers), RUN)])
    return b"".join([LAST[number] if number < 16384 else varint(number) for number in numbers])


def _integer(what: str, bounds: tuple[int, int], number: str = "x", fixed: str = "") -> Scalar:
    low, high = bounds
    outside = f"x < {low} or x > {high}"
    if high < 2**32:  # mostly small, and Python compares integers under 2**30 fastest
        outside = f"(x < 0 or x > {2**30 - 1}) and ({outside})"
    check = f"if type(x) is not int or {outside}: x = read_integer(x, {what!r}, {low}, {high})"
    return Scalar((check,), number, fixed)


_INT64 = -(2**63), 2**63 - 1
_UINT32 = 0, 2**32 - 1
_UINT64 = 0, 2**64 - 1
TWOS_COMPLEMENT = f"x if x >= 0 else x + {2**64}"
_ZIGZAG = "x + x if x >= 0 else ~(x + x)"
_NOT_PLUS_ZERO = "x or copysign(1.0, x) < 0.0"
_CHECK_DOUBLE = "if type(x) is not float: x = read_double(x)"
# Outside these bounds a float may overflow, or round to the zero that is left out.
_CHECK_FLOAT = "if type(x) is not float or not (2e-38 < x < 3e38 or -3e38 < x < -2e-38): x = read_float(x)"
_CHECK_STRING = "try: x = x.encode()", "except AttributeError: raise not_a_string(x) from None"

SCALARS = {
    Field.TYPE_INT32: _integer("an int32", readers.INT32, TWOS_COMPLEMENT),
    Field.TYPE_INT64: _integer("an int64", _INT64, TWOS_COMPLEMENT),
    Field.TYPE_UINT32: _integer("a uint32", _UINT32),
    Field.TYPE_UINT64: _integer("a uint64", _UINT64),
    Field.TYPE_SINT32: _integer("a sint32", readers.INT32, _ZIGZAG),
    Field.TYPE_SINT64: _integer("a sint64", _INT64, _ZIGZAG),
    Field.TYPE_FIXED32: _integer("a fixed32", _UINT32, fixed="I"),
    Field.TYPE_FIXED64: _integer("a fixed64", _UINT64, fixed="Q"),
    Field.TYPE_SFIXED32: _integer("an sfixed32", readers.INT32, fixed="i"),
    Field.TYPE_SFIXED64: _integer("an sfixed64", _INT64, fixed="q"),
    Field.TYPE_DOUBLE: Scalar((_CHECK_DOUBLE,), fixed="d", is_set=_NOT_PLUS_ZERO),
    Field.TYPE_FLOAT: Scalar((_CHECK_FLOAT,), fixed="f", is_set=_NOT_PLUS_ZERO),
    Field.TYPE_BOOL: Scalar(("if x is not True and x is not False: raise not_a_bool(x)",)),
    Field.TYPE_STRING: Scalar(_CHECK_STRING, None),
    Field.TYPE_BYTES: Scalar(("x = read_base64(x)",), None),
}

# What the source above calls by name.
HELPERS = {
    "copysign": math.copysign,
    "not_a_bool": readers.not_a_bool,
    "not_a_string": readers.not_a_string,
    "read_base64": read_base64,
    "read_double": readers.read_double,
    "read_float": readers.read_float,
    "read_integer": readers.read_integer,
}
