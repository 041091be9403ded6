"""Tells when the number for a time was most likely counted in another unit than the one it is stored in."""

from datetime import date
from typing import Literal

from sidecar.errors import InvalidValue

Unit = Literal["millis", "micros", "nanos"]

PER_SECOND = {"seconds": 1, "millis": 10**3, "micros": 10**6, "nanos": 10**9}
LIFT_CHECK = "or set check_times: false for the topic"

_EPOCH = date(1970, 1, 1)
# The years 2001 to 2128, in seconds. They span less than a factor of 1,000, so no two units overlap.
LIKELY_SECONDS = range((date(2001, 1, 1) - _EPOCH).days * 86_400, (date(2129, 1, 1) - _EPOCH).days * 86_400)
UNIT_NAMES = {
    "seconds": "seconds",
    "millis": "milliseconds",
    "micros": "microseconds",
    "nanos": "nanoseconds",
}
_LIKELY_MILLIS = range(LIKELY_SECONDS.start * 1000, LIKELY_SECONDS.stop * 1000)


def likely_unit(number: int) -> str | None:
    """The unit in which a count since 1970 falls in the years 2001 to 2128."""
    for unit, per_second in PER_SECOND.items():
        if LIKELY_SECONDS.start <= number // per_second < LIKELY_SECONDS.stop:
            return unit
    return None


def refuse_other_unit(number: int, unit: Unit, *, may_be_1970: bool) -> None:
    """Raises InvalidValue for a timestamp that is a date from 2001 to 2128 in some other unit."""
    if unit == "millis" and _LIKELY_MILLIS.start <= number < _LIKELY_MILLIS.stop:
        return
    likely = likely_unit(number)
    if likely is None or likely == unit:
        return
    if may_be_1970 and PER_SECOND[likely] < PER_SECOND[unit] and number % (60 * PER_SECOND[unit]) == 0:
        return  # a whole minute may be a real date in 1970
    raise InvalidValue(
        f"expected {UNIT_NAMES[unit]} since 1970, got {number}, which looks like {UNIT_NAMES[likely]}",
        remedy=f"send {UNIT_NAMES[unit]}, {LIFT_CHECK}",
    )
