"""Telling whether two schema texts differ only in layout."""

import re

import orjson

from sidecar.core import Format

_PROTO_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""", re.S
)


def same_text(format: Format, one: str, other: str) -> bool:
    if one == other:
        return True
    if format is Format.PROTOBUF:
        return _proto_tokens(one) == _proto_tokens(other)
    try:
        return _sorted_json(one) == _sorted_json(other)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return False


def _proto_tokens(text: str) -> list[str]:
    return list(filter(None, _PROTO_TOKEN.findall(text)))


def _sorted_json(text: str) -> bytes:
    return orjson.dumps(orjson.loads(text), option=orjson.OPT_SORT_KEYS)
