"""JSON without its whitespace, and otherwise as it was sent. One array of many items is the cheapest way."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from sidecar.core import NULL

_join = msgspec.json.Encoder().encode
_split = msgspec.json.Decoder(list[Raw]).decode


def compact_array(items: Sequence[Raw]) -> bytes:
    return msgspec.json.format(_join(items), indent=-1)


def split_array(array: bytes, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
    """Each item of their compact array after the prefix, and None for null."""
    had_whitespace = len(array) != sum(map(len, items)) + len(items) + 1
    return [None if text == NULL else prefix + text for text in (_split(array) if had_whitespace else items)]
