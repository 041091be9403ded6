"""Writers for `decimal`, whose scale is in the schema, and `big-decimal`, whose scale is in each value."""

from decimal import Decimal
from typing import Any

from sidecar.codec.avro.decoder import read_big_decimal
from sidecar.codec.avro.leaves import (
    EXACT,
    MAX_DECIMAL_DIGITS,
    Leaf,
    code_points,
    is_decimal_text,
    needs_encoding,
)
from sidecar.codec.avro.model import Node
from sidecar.codec.values import expected
from sidecar.core import BytesEncoding
from sidecar.errors import BadSchema, quote
from sidecar.varints import SMALL, with_length, write_long

_SEND_A_NUMBER = "a string is read as the stored bytes; send a number"


def decimal_writer(node: Node, encoding: BytesEncoding | None) -> Leaf:
    scale, size, fixed = node.scale, node.size, node.kind == "fixed"
    if size > MAX_DECIMAL_DIGITS:  # each short number would be padded to this size
        raise BadSchema(
            f"the Avro schema's decimal {quote(node.name)} is over {MAX_DECIMAL_DIGITS} bytes long"
        )
    digits = min(node.precision, MAX_DECIMAL_DIGITS)
    limit, whole_digits = 10**digits, digits - scale
    what = f"a decimal of at most {digits} digits, {scale} of them after the point"

    def write(value: Any) -> bytes:
        number = Decimal(value.decode()) if type(value) is bytes else _read(value, what, encoding)
        if isinstance(number, bytes):
            unscaled = int.from_bytes(number, signed=True)
            if not number or (fixed and len(number) != size) or not -limit < unscaled < limit:
                raise expected(what, value, _SEND_A_NUMBER)
        elif number.adjusted() >= whole_digits:  # first, since a huge exponent takes seconds to expand
            if number:
                raise expected(what, value, "it has too many digits before the point")
            unscaled = 0
        elif (unscaled := int(scaled := number.scaleb(scale, EXACT))) != scaled:
            raise expected(what, value, "round it first")
        return unscaled.to_bytes(size, signed=True) if fixed else _in_fewest_bytes(unscaled)

    return write


def big_decimal_writer(encoding: BytesEncoding | None) -> Leaf:
    what = f"a big-decimal of at most {MAX_DECIMAL_DIGITS} digits on each side of the point"

    def write(value: Any) -> bytes:
        number = _read(value, what, encoding)
        if isinstance(number, bytes):
            if read_big_decimal(number) is None:
                raise expected(what, value, _SEND_A_NUMBER)
            return with_length(number)
        # Zero times a number has that number's exponent, and none of its digits to copy.
        scale = -EXACT.multiply(number, 0).adjusted()
        if number.adjusted() >= MAX_DECIMAL_DIGITS or scale > MAX_DECIMAL_DIGITS:
            raise expected(what, value)
        return with_length(_in_fewest_bytes(int(number.scaleb(scale, EXACT))) + write_long(scale))

    return write


def _read(value: Any, what: str, encoding: BytesEncoding | None) -> Decimal | bytes:
    """The number that was sent, or the bytes to store if a string spells those."""
    if type(value) is bytes:
        return Decimal(value.decode())
    if type(value) is int:
        return Decimal(value)
    if type(value) is not str:
        raise expected(what, value)
    if encoding == "avro":
        return code_points(value, what)
    if encoding != "base64":
        raise needs_encoding(
            what, value, 'send a number, or {} to "base64" for decimal text or "avro" for bytes'
        )
    if not is_decimal_text(value):
        raise expected(what, value, 'write it like "12.5"')
    return Decimal(value)


def _in_fewest_bytes(unscaled: int) -> bytes:
    size = (unscaled if unscaled >= 0 else ~unscaled).bit_length() // 8 + 1
    return SMALL[size] + unscaled.to_bytes(size, signed=True)
