"""For each scalar type, the source that checks a JSON value in the variable `x` and gives its wire bytes."""

import math
from functools import cache
from struct import Struct
from typing import NamedTuple

from google.protobuf.descriptor import FieldDescriptor as Field

from sidecar.codec.protobuf import readers
from sidecar.codec.scalars import varint
from sidecar.codec.values import read_base64

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)


class Scalar(NamedTuple):
    wire_type: int
    checks: tuple[str, ...]  # lines that leave the checked value in `x`
    payload: str = "x"  # for VARINT a number that is not negative, else bytes
    is_set: str = "x"  # false for the default, which a field without presence leaves out


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


@cache
def short_varints(head: bytes) -> tuple[bytes, ...]:
    """Each varint of one byte, after `head`."""
    return tuple(head + varint(number) for number in range(128))


def delimited(number: int, payload: bytes) -> bytes:
    return tag(number, DELIMITED) + varint(len(payload)) + payload


def _integer(what: str, bounds: tuple[int, int], wire_type: int, payload: str) -> Scalar:
    low, high = bounds
    check = f"if type(x) is not int or not {low} <= x <= {high}: x = read_integer(x, {what!r}, {low}, {high})"
    return Scalar(wire_type, (check,), payload)


_INT64 = -(2**63), 2**63 - 1
_UINT32 = 0, 2**32 - 1
_UINT64 = 0, 2**64 - 1
TWOS_COMPLEMENT = f"x if x >= 0 else x + {2**64}"
_ZIGZAG = "x + x if x >= 0 else ~(x + x)"
_NOT_PLUS_ZERO = "x or copysign(1.0, x) < 0.0"
# Veltkamp's splitting rounds x to 25 bits and to 24. Kept only by the first, x is midway between two floats.
_HALFWAY = f"(y := x * {2.0**28 + 1}) - (y - x) == x != (y := x * {2.0**29 + 1}) - (y - x)"

SCALARS = {
    Field.TYPE_INT32: _integer("an int32", readers.INT32, VARINT, TWOS_COMPLEMENT),
    Field.TYPE_INT64: _integer("an int64", _INT64, VARINT, TWOS_COMPLEMENT),
    Field.TYPE_UINT32: _integer("a uint32", _UINT32, VARINT, "x"),
    Field.TYPE_UINT64: _integer("a uint64", _UINT64, VARINT, "x"),
    Field.TYPE_SINT32: _integer("a sint32", readers.INT32, VARINT, _ZIGZAG),
    Field.TYPE_SINT64: _integer("a sint64", _INT64, VARINT, _ZIGZAG),
    Field.TYPE_FIXED32: _integer("a fixed32", _UINT32, FIXED32, "pack_fixed32(x)"),
    Field.TYPE_FIXED64: _integer("a fixed64", _UINT64, FIXED64, "pack_fixed64(x)"),
    Field.TYPE_SFIXED32: _integer("an sfixed32", readers.INT32, FIXED32, "pack_sfixed32(x)"),
    Field.TYPE_SFIXED64: _integer("an sfixed64", _INT64, FIXED64, "pack_sfixed64(x)"),
    Field.TYPE_DOUBLE: Scalar(
        FIXED64, ("if type(x) is not float: x = read_double(x)",), "pack_double(x)", _NOT_PLUS_ZERO
    ),
    Field.TYPE_FLOAT: Scalar(
        FIXED32,
        (f"if type(x) is not float or not 2e-38 < abs(x) < 3e38 or {_HALFWAY}: x = read_float(x)",),
        "pack_float(x)",
        _NOT_PLUS_ZERO,
    ),
    Field.TYPE_BOOL: Scalar(VARINT, ("if type(x) is not bool: raise not_a_bool(x)", "x = 1 if x else 0")),
    Field.TYPE_STRING: Scalar(DELIMITED, ("if type(x) is not str: raise not_a_string(x)", "x = x.encode()")),
    Field.TYPE_BYTES: Scalar(DELIMITED, ("x = read_base64(x)",)),
}

# What the source above calls by name.
HELPERS = {
    "copysign": math.copysign,
    "not_a_bool": readers.not_a_bool,
    "not_a_string": readers.not_a_string,
    "pack_double": Struct("<d").pack,
    "pack_fixed32": Struct("<I").pack,
    "pack_fixed64": Struct("<Q").pack,
    "pack_float": Struct("<f").pack,
    "pack_sfixed32": Struct("<i").pack,
    "pack_sfixed64": Struct("<q").pack,
    "read_base64": read_base64,
    "read_double": readers.read_double,
    "read_float": readers.read_float,
    "read_integer": readers.read_integer,
}
