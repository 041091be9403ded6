"""The one way to write a key as JSON. A key's bytes pick its partition, so it is Jackson's way.

That is what the Java proxies write: compact UTF-8, a repeated member's last value in its first place,
upper-case escapes, and fractions as Java prints a double. Where a double would round a number, we keep
its digits.
"""

import re
from decimal import Decimal
from functools import partial

import msgspec
from msgspec import Raw

from sidecar.codec.json_text import map_pieces

_BACKSLASH = ord("\\")
# An escaped backslash matches only so that it cannot be taken for the start of an escape.
_SPELLED_OTHERWISE = re.compile(rb"\\\\|\\u00[01][a-f]|(?:[\xf0-\xf4]...)+")
_write_json = msgspec.json.Encoder().encode


def _spell_fraction(text: str) -> Raw:
    """A number with a point or an exponent, laid out as by Java's Double.toString."""
    number = Decimal(text)
    sign = "-" if number.is_signed() else ""
    if not number:
        return Raw(f"{sign}0.0")
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    power = number.adjusted()
    if -3 <= power < 0:
        return Raw(f"{sign}0.{'0' * (-power - 1)}{digits}")
    if 0 <= power < 7:
        return Raw(f"{sign}{digits[: power + 1].ljust(power + 1, '0')}.{digits[power + 1 :] or 0}")
    return Raw(f"{sign}{digits[0]}.{digits[1:] or 0}E{power}")


def _respell(match: re.Match[bytes]) -> bytes:
    found = match[0]
    if found[0] == _BACKSLASH:
        return found[:2] + found[2:].upper()
    units = found.decode().encode("utf-16-be").hex(" ", 2).upper()
    return f" {units}".replace(" ", "\\u").encode()


_respell_all = partial(_SPELLED_OTHERWISE.sub, _respell)
read_key = msgspec.json.Decoder(float_hook=_spell_fraction).decode


def write_key(key: object) -> bytes:
    """Writes what `read_key` returned."""
    text = _write_json(key)
    if text.isascii() and _BACKSLASH not in text:
        return text
    return map_pieces(text, _respell_all)


def spell_key(item: Raw | bytes) -> bytes:
    """JSON text in the key spelling. Raises what `values.UNREADABLE` lists."""
    return write_key(read_key(item))
