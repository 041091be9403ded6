"""Finds a member name that comes twice in one object. The validator would see only the last."""

import json
import re
from threading import local

import msgspec

from sidecar.errors import InvalidValue, quote

_escaped_colons = re.compile(rb"\\u003[aA]").findall
_write_json = msgspec.json.Encoder().encode


class _Reader(local):
    """Reads each number that has a point or an exponent as null, and keeps its text."""

    def __init__(self) -> None:
        fractions: list[str] = []
        self.tools = fractions, msgspec.json.Decoder(float_hook=fractions.append).decode


_reader = _Reader()


def scan(text: bytes) -> tuple[bool, str]:
    """Whether compact JSON may repeat a name, and its numbers that have a point or an exponent, spaced.

    Reading drops a repeated member. The answer errs only on an escaped backslash before "u003a". Raises what
    `values.UNREADABLE` lists.
    """
    found, read = _reader.tools
    try:
        rewritten = _write_json(read(text))
        fractions, count = " ".join(found), len(found)
    finally:
        found.clear()
    # Nothing but a fraction is ever rewritten longer, so if the rest is as long, no member was dropped.
    if len(rewritten) - 4 * count == len(text) - (count and len(fractions) - count + 1):
        return False, fractions
    # An escape may have been rewritten shorter. Each member has a colon, however.
    return rewritten.count(b":") != text.count(b":") + len(_escaped_colons(text)), fractions


def refuse_repeats(text: bytes) -> None:
    _visit(json.loads(text, object_pairs_hook=tuple, parse_float=len, parse_int=len))


def _visit(value: object) -> None:
    """Objects are tuples of pairs here."""
    if not isinstance(value, tuple | list):
        return
    seen = set()
    for step, part in value if isinstance(value, tuple) else enumerate(value):
        if step in seen:
            raise InvalidValue(f"the member {quote(str(step))} is repeated", remedy="send it once")
        if type(step) is str:
            seen.add(step)
        try:
            _visit(part)
        except InvalidValue as error:
            raise error.under(step) from None
