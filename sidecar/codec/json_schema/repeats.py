"""Finds a member name that comes twice in one object. The validator would see only the last."""

import json
import re

import msgspec

from sidecar.errors import InvalidValue, quote

_BACKSLASH = ord("\\")
_escaped_colons = re.compile(rb"\\u003[aA]").findall
_write_json = msgspec.json.Encoder().encode


def scan(text: bytes) -> tuple[bool, list[str]]:
    """Whether a name may be repeated, and the text of each number that has a point or an exponent.

    Each member has a colon, and reading drops a repeated member. That test errs only on an escaped backslash
    before "u003a". Raises what `values.UNREADABLE` lists.
    """
    colons = text.count(b":")
    if _BACKSLASH in text:
        colons += len(_escaped_colons(text))
    fractions: list[str] = []
    kept = _write_json(msgspec.json.Decoder(float_hook=fractions.append).decode(text)).count(b":")
    return kept != colons, fractions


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
