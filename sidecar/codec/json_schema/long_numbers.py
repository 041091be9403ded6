"""Numbers that are long when written out. jsonschema-rs compares them exactly, at up to 4 ms each."""

import json
import re

from sidecar.errors import Cause, InvalidValue

MAX_LONG_DIGITS = 2_000_000  # in one value, which the library compares in about 0.2 s
_LONG = 50  # digits
_DIGITS_COUNTING_DOUBLE = 2500  # the library's time grows faster than a number's length
_MAX_EXPANDED_EXPONENT = 10_000  # past it, the library does not write a number out
_DIGITS_OF_A_DOUBLE = 15
_MAYBE_LONG = re.compile(r"(?<![^ ])(?:[^ ]{45,}+|[^ e]++e[+-]?+0*+(?:[3-9][0-9]|[0-9]{3})[0-9]*+)")
_FEW_DIGITS = 50_000  # which cannot reach the limit without an exponent
_MANY_DIGITS_BYTES = 512 * 1024  # the integers of a shorter text cannot reach the limit
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def refuse_long_numbers(text: bytes, fractions: str) -> None:
    """`fractions` are the text's numbers that have a point or an exponent, with spaces between them."""
    if len(text) > _MANY_DIGITS_BYTES and b"0" * _LONG in text.translate(_DIGITS_TO_ZERO):
        numbers: list[str] = []
        json.loads(text, parse_int=numbers.append, parse_float=numbers.append, object_pairs_hook=len)
        fractions = " ".join(numbers)
    if "e" not in fractions and "E" not in fractions and len(fractions) <= _FEW_DIGITS:
        return
    total = 0
    for number in _MAYBE_LONG.finditer(fractions.lower()):
        if (digits := _digits(number[0])) > _LONG:
            total += digits + digits * digits // _DIGITS_COUNTING_DOUBLE
        if total > MAX_LONG_DIGITS:
            raise InvalidValue(
                f"written out in full, its numbers of over {_LONG} digits are past the limit of "
                f"{MAX_LONG_DIGITS} digits in all, where the longest count several times",
                remedy="round them, or split the value up",
                cause=Cause.TOO_LARGE,
            )


def may_round_alike(fractions: str) -> bool:
    """Whether different numbers could be read as one double."""
    return any(_digits(text) > _DIGITS_OF_A_DOUBLE for text in fractions.split())


def _digits(text: str) -> int:
    mantissa, _, exponent = text.lower().partition("e")
    size = int(exponent.lstrip("+-0")[:9] or 0)
    return len(mantissa) + (size if size <= _MAX_EXPANDED_EXPONENT else _LONG)
