"""Finds a member name that comes twice in one object. The validator would see only the last."""

import json
import re

import msgspec

from sidecar.errors import InvalidValue, quote

_BACKSLASH = ord("\\")
_escaped_colons = re.compile(rb"\\u003[aA]").findall
_read_shape = msgspec.json.Decoder(float_hook=len).decode  # what the numbers are does not matter here
_write_json = msgspec.json.Encoder().encode


def may_repeat(text: bytes) -> bool:
    """False only if no name is repeated: each member has a colon, and reading drops a repeated member.

    It errs only on an escaped backslash before "u003a". Raises what `values.UNREADABLE` lists.
    """
    colons = text.count(b":")
    if _BACKSLASH in text:
        colons += len(_escaped_colons(text))
    return _write_json(_read_shape(text)).count(b":") != colons


def refuse_repeats(text: bytes) -> None:
    _visit(json.loads(text, object_pairs_hook=tuple, parse_float=len, parse_int=len))


def _visit(value: object) -> None:
    """Objects are tuples of pairs here."""
    if not isinstance(value, tuple | list):
        return
    seen = set()
    for step, part in value if isinstance(value, tuple) else enumerate(value):
        if step in seen:
            raise InvalidValue(f"the member {quote(str(step))} is repeated; send it once")
        seen.add(step)
        try:
            _visit(part)
        except InvalidValue as misfit:
            raise misfit.under(step) from None
