"""Writers for the types that hold no others, in every spelling that they accept.

A JSON number with a point or an exponent arrives as its text, in bytes, so no digit has been lost.
"""

import math
import re
import struct
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any

from sidecar.codec import scalars
from sidecar.codec.avro.errors import FatalValueError
from sidecar.codec.avro.model import Node
from sidecar.codec.values import expected, read_base64
from sidecar.core import BytesEncoding
from sidecar.errors import InvalidValue, Option
from sidecar.varints import with_length

Leaf = Callable[[Any], bytes]

MAX_DECIMAL_DIGITS = 1000  # whatever the precision, since conversion takes quadratic time
NANOS_PER_UNIT = {"millis": 10**6, "micros": 10**3, "nanos": 1}
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)

pack_double = struct.Struct("<d").pack
pack_float = struct.Struct("<f").pack
is_uuid = re.compile("-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12))).fullmatch
is_decimal_text = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?").fullmatch
_is_base64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}").fullmatch
_SET_ENCODING = "set bytes_encoding for the topic"


def exact(value: Any) -> Any:
    """The value as the readers in `scalars` take it."""
    return Decimal(value.decode()) if type(value) is bytes else value


def integer_range(node: Node) -> tuple[int, int]:
    if node.logical in ("time-millis", "time-micros"):
        return 0, scalars.NANOS_PER_DAY // NANOS_PER_UNIT[node.logical.removeprefix("time-")] - 1
    return (-(2**31), 2**31 - 1) if node.kind == "int" else (-(2**63), 2**63 - 1)


def write_double(value: Any) -> bytes:
    return pack_double(scalars.read_double(exact(value)))


def write_float(value: Any) -> bytes:
    if type(value) is bytes and (written := narrow(float(value))):
        return written
    return pack_float(scalars.read_float(exact(value)))


def narrow(number: float) -> bytes | None:
    """A double as a float, or None where only the digits that were sent can decide."""
    if not (1.2e-38 < math.fabs(number) < 3.4e38):
        return None if number else pack_float(number)
    # Veltkamp's split: a tie between two floats fits in 25 significant bits but not in 24.
    wide = number * 268435457.0
    if wide - (wide - number) == number:
        wide = number * 536870913.0
        if wide - (wide - number) != number:
            return None
    return pack_float(number)


def code_points(value: object, what: str) -> bytes:
    if type(value) is not str:
        raise expected(f"a string for {what}", value)
    try:
        return value.encode("latin-1")
    except UnicodeEncodeError:
        advice = f'each character stands for one byte, up to U+00FF; or {_SET_ENCODING} to "base64"'
        raise InvalidValue(
            expected(what, value).problem, remedy=advice, option=Option.BYTES_ENCODING
        ) from None


def needs_encoding(what: str, value: str, remedy: str) -> FatalValueError:
    """For a string with two readings. The remedy has {} where the setting is to be named."""
    return FatalValueError(
        expected(what, value).problem, remedy=remedy.format(_SET_ENCODING), option=Option.BYTES_ENCODING
    )


def bytes_writer(node: Node, encoding: BytesEncoding | None) -> Leaf:
    """For bytes and fixed, other than decimals."""
    if node.logical == "uuid":
        return partial(_write_fixed_uuid, encoding)
    fixed = node.kind == "fixed"
    what = f"{node.size} bytes" if fixed else "bytes"

    def write(value: Any) -> bytes:
        if encoding is None and type(value) is str and _could_be_base64(value):
            raise needs_encoding(
                what, value, 'it could be base64 or a byte for each character; {} to "base64" or "avro"'
            )
        content = read_base64(value) if encoding == "base64" else code_points(value, what)
        if not fixed:
            return with_length(content)
        if len(content) != node.size:
            raise expected(what, value, f"it holds {len(content)}")
        return content

    return write


def not_a_uuid(value: object) -> InvalidValue:
    return expected("a uuid", value, 'write it like "0f8e2c1a-5b7d-4c3e-9a10-abcdef012345"')


def _write_fixed_uuid(encoding: BytesEncoding | None, value: Any) -> bytes:
    if type(value) is str:
        if is_uuid(value):
            return bytes.fromhex(value.replace("-", ""))
        if encoding in ("avro", "assumed_avro") and len(value) == 16:
            return code_points(value, "a uuid")
    raise not_a_uuid(value)


def _could_be_base64(text: str) -> bool:
    if "\n" in text:  # MIME encoders wrap their lines, and always pad
        text = text.replace("\r\n", "").replace("\n", "")
        return len(text) % 4 == 0 and bool(_is_base64(text))
    if not _is_base64(text):
        return False
    try:
        read_base64(text)
    except InvalidValue:
        return False
    return True
