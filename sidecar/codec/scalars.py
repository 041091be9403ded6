"""Numbers and times as JSON spells them, for every binary format.

The readers take values from `read_exact_json`, where a number with a point or an exponent is a Decimal.
They raise InvalidValue.
"""

import math
import re
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

from sidecar.codec.values import expected

NANOS_PER_SECOND = 10**9
NANOS_PER_DAY = 86_400 * NANOS_PER_SECOND
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

_EXACT_IN_A_DOUBLE = 2**53
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_QUOTED_INTEGER = re.compile(r"-?[0-9]{1,40}").fullmatch
# Python's own parsers take more spellings than these, and stop at microseconds: the first group is the rest.
_DATE = r"[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.,][0-9]{1,6}+([0-9]*+)|)|)"
_OFFSET = r"([Zz]|[+-](?:[01][0-9]|2[0-3])(?::?[0-5][0-9]|)|)"
_DATE_TEXT = re.compile(_DATE).fullmatch
_TIME_TEXT = re.compile(_TIME + _OFFSET).fullmatch
_TIMESTAMP_TEXT = re.compile(f"{_DATE}[Tt ]{_TIME}{_OFFSET}").fullmatch
_FLOAT = struct.Struct("<f")


def read_integer(value: object, what: str, low: int, high: int, *, quoted: bool = False) -> int:
    """An integer from `low` to `high`, also spelled as `2.0` or `1e3`, or in quotes if `quoted`."""
    number: int | Decimal
    if type(value) is int or type(value) is Decimal:
        number = value
    elif type(value) is str and _QUOTED_INTEGER(value):
        if not quoted:
            raise expected(what, value, "remove the quotes")
        number = int(value)
    else:
        raise expected(what, value)
    if not low <= number <= high:  # first, since a huge exponent takes seconds to expand
        raise expected(f"{what} from {low} to {high}", value)
    if type(number) is Decimal:
        if number != number.to_integral_value():
            raise expected(what, value, "it must be a whole number")
        if not -_EXACT_IN_A_DOUBLE <= number <= _EXACT_IN_A_DOUBLE:
            raise expected(what, value, "past 2^53 it may have been rounded; send plain digits")
    return int(number)


def read_double(value: object, what: str = "a double") -> float:
    """The nearest double to a number, or one of the three words in NON_FINITE."""
    if type(value) is int or type(value) is Decimal:
        number = float(Decimal(value))
        if math.isinf(number):
            raise expected(what, value, "it is too large for the type")
        return number
    if type(value) is str and value in NON_FINITE:
        return NON_FINITE[value]
    advice = 'the only strings allowed are "NaN", "Infinity" and "-Infinity"' if type(value) is str else ""
    raise expected(what, value, advice)


def read_float(value: object, what: str = "a float") -> float:
    """The nearest 32-bit float to a number, rounded once and not by way of the nearest double."""
    number = read_double(value, what)
    if isinstance(value, int | Decimal) and is_float_tie(number) and value != (tie := Decimal(number)):
        number = math.nextafter(number, math.inf if value > tie else -math.inf)
    try:
        nearest: float = _FLOAT.unpack(_FLOAT.pack(number))[0]
    except OverflowError:
        raise expected(what, value, "it is too large for the type") from None
    return nearest


def is_float_tie(number: float) -> bool:
    """Whether a double lies exactly between two 32-bit floats, so that the digits it lost would decide."""
    exponent = max(math.frexp(number)[1], -125)
    return math.ldexp(number, 25 - exponent) % 2 == 1


def read_date(value: object, what: str) -> int:
    """Days since 1970 of text such as 2027-03-04."""
    if type(value) is not str or not _DATE_TEXT(value):
        raise expected(what, value, 'write it like "2027-03-04"')
    try:
        return date.fromisoformat(value).toordinal() - _EPOCH_ORDINAL
    except ValueError:
        raise expected(what, value, "there is no such date") from None


def read_time(value: object, what: str) -> int:
    """Nanoseconds since midnight of text such as 08:30:00.25. Finer digits are cut."""
    if type(value) is not str or not (match := _TIME_TEXT(value)):
        raise expected(what, value, 'write it like "08:30:00.25"')
    finer, offset = match.groups()
    if offset:
        raise expected(what, value, "a time of day has no offset; remove it")
    clock = time.fromisoformat(value)
    nanos = (
        clock.hour * 3600 + clock.minute * 60 + clock.second
    ) * NANOS_PER_SECOND + clock.microsecond * 1000
    return nanos + int(finer[:3].ljust(3, "0")) if finer else nanos


def read_timestamp(value: object, what: str, *, local: bool = False) -> int:
    """Nanoseconds since 1970 of ISO 8601 text, which has no offset if `local`. Finer digits are cut."""
    if type(value) is not str or not (match := _TIMESTAMP_TEXT(value)):
        raise expected(what, value, f'write it like "2027-03-04T12:00:00{"" if local else "Z"}"')
    finer, offset = match.groups()
    if local and offset:
        raise expected(what, value, "a local timestamp has no offset; remove it")
    if not local and not offset:
        raise expected(what, value, 'it has no offset; add "Z" for UTC, or one such as "+02:00"')
    try:
        moment = datetime.fromisoformat(value.upper() if offset == "z" else value)
    except ValueError:
        raise expected(what, value, "there is no such date") from None
    since = moment - (_LOCAL_EPOCH if local else _EPOCH)
    nanos = (since.days * 86_400 + since.seconds) * NANOS_PER_SECOND + since.microseconds * 1000
    return nanos + int(finer[:3].ljust(3, "0")) if finer else nanos
