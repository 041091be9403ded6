"""Numbers that a double cannot hold. jsonschema-rs compares them exactly, at up to 4 ms each."""

import re
from itertools import accumulate

from sidecar.errors import Cause, InvalidValue

MAX_LONG_DIGITS = 100_000  # in one value
_LONG = 350  # digits, which is more than any double has when written out
_NEVER_EXPANDED = 100_000  # the library does not write out a number with such an exponent
_DIGITS_OF_A_DOUBLE = 15
_MAYBE_LONG = re.compile(r"(?<![^ ])(?:[^ ]{250,}+|[^ e]++e[+-]?+[0-9]{3,}+)")


def refuse_long_numbers(fractions: list[str]) -> None:
    joined = " ".join(fractions).lower()
    if "e" not in joined and len(joined) <= MAX_LONG_DIGITS:
        return
    digits = (_digits(found[0]) for found in _MAYBE_LONG.finditer(joined))
    if any(total > MAX_LONG_DIGITS for total in accumulate(count for count in digits if count > _LONG)):
        raise InvalidValue(
            f"written out in full, its numbers of over {_LONG} digits have over {MAX_LONG_DIGITS} in all",
            remedy="round them",
            cause=Cause.TOO_LARGE,
        )


def may_round_alike(fractions: list[str]) -> bool:
    """Whether different numbers could be read as one double."""
    return any(_digits(text) > _DIGITS_OF_A_DOUBLE for text in fractions)


def _digits(text: str) -> int:
    mantissa, _, exponent = text.lower().partition("e")
    size = int(exponent.lstrip("+-0")[:9] or 0)
    return len(mantissa) + (size if size < _NEVER_EXPANDED else _LONG)
