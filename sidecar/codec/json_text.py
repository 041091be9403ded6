"""Work on JSON as text, where parsing it would lose something or take several times its size."""

import re
from collections.abc import Callable, Sequence
from io import BytesIO

from msgspec import Raw

# Up to 64 KiB that end neither within a character, nor within an escape or a pair of them.
_PIECE = re.compile(
    rb"(?:[^\\]{1,256}[\x80-\xbf]*|\\u[dD][89abAB]..\\u....|\\u....|\\.){1,256}", re.DOTALL
).finditer
_maybe_negative_zero = re.compile(rb"-0(?![^\s,\]}])").search
# Everything up to the end of the next -0 that is a whole number outside any string.
_up_to_negative_zero = re.compile(
    rb'(?:[^"eE-]++|"[^"\\]*+(?:\\.[^"\\]*+)*+"|[eE]-?+|-(?!0(?![.eE])))*+-0'
).match


def map_pieces(text: bytes | memoryview, change: Callable[[bytes], bytes]) -> bytes:
    """Applies `change` to long text a piece at a time, so that what it needs for its work stays small."""
    changed = BytesIO()  # which, unlike a join, hands over its bytes without a copy
    changed.writelines(change(piece[0]) for piece in _PIECE(text))
    return changed.getvalue()


def keep_negative_zeros(items: Sequence[Raw]) -> list[Raw] | None:
    """The items with -0, which msgspec reads as the integer 0, spelled -0e0. None if none has it."""
    if not _maybe_negative_zero(b",".join(items)):
        return None
    signed = list(map(_with_exponents, items))
    return None if signed == list(items) else signed


def _with_exponents(item: Raw) -> Raw:
    text, view, start = bytearray(), memoryview(item), 0
    while found := _up_to_negative_zero(view, start):
        text += found[0] + b"e0"
        start = found.end()
    return Raw(bytes(text + view[start:])) if start else item
