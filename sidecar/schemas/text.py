"""Telling whether two schema texts differ only in layout."""

import re
from decimal import Decimal

import msgspec

from sidecar.core import Format

_PROTO_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""", re.S
)
_read_exact = msgspec.json.Decoder(float_hook=Decimal).decode
_write_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def same_text(format: Format, one: str, other: str) -> bool:
    if one == other:
        return True
    if format is Format.PROTOBUF:
        return _proto_tokens(one) == _proto_tokens(other)
    try:
        return _sorted_json(one) == _sorted_json(other)
    except (msgspec.DecodeError, ArithmeticError, RecursionError):
        return False


def _proto_tokens(text: str) -> list[str]:
    return list(filter(None, _PROTO_TOKEN.findall(text)))


def _sorted_json(text: str) -> bytes:
    return _write_sorted(_read_exact(text))
