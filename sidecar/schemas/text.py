"""Telling whether two schema texts differ only in layout."""

import re
from decimal import Decimal
from hashlib import sha256

import msgspec

from sidecar.codec.values import without_comments
from sidecar.core import Format

_PROTO_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""", re.S
)
_read_exact = msgspec.json.Decoder(float_hook=Decimal).decode
_write_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def same_text(format: Format, one: str, other: str) -> bool:
    return one == other or digest(format, one) == digest(format, other)


def digest(format: Format, text: str) -> bytes:
    """The same for every layout of a text."""
    if format is Format.PROTOBUF:
        content = _write_sorted(list(filter(None, _PROTO_TOKEN.findall(text))))
    else:
        try:
            content = _write_sorted(_read_exact(without_comments(text)))
        except (msgspec.DecodeError, ArithmeticError, RecursionError):
            content = text.encode()
    return format.encode() + sha256(content).digest()
