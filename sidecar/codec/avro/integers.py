"""Writers for int and long, and for the dates and times that they hold."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, cast

from sidecar.codec import scalars, times
from sidecar.codec.avro.errors import FatalValueError
from sidecar.codec.avro.leaves import NANOS_PER_UNIT, Leaf, exact, integer_range
from sidecar.codec.avro.model import Node
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue
from sidecar.varints import write_long

_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
# A year, or a date such as 20270304 with perhaps a time, which must not pass for a count since 1970.
_is_compact_date = re.compile(
    r"(19|20|21)\d\d((0[1-9]|1[0-2])([0-3]\d([0-2]\d[0-5]\d([0-5]\d(\d{3})?)?)?)?)?"
).fullmatch


def integer_writer(node: Node, check_times: bool) -> Leaf:
    low, high = integer_range(node)
    logical = node.logical or ""
    what = f"a {logical}" if logical else "an int" if node.kind == "int" else "a long"
    unit = NANOS_PER_UNIT.get(logical.rpartition("-")[2], 1)
    is_timestamp = "timestamp" in logical
    checked = check_times and (is_timestamp or logical == "date")
    read_text: Callable[[object, str], int] = scalars.read_date if logical == "date" else scalars.read_time
    if is_timestamp:
        read_text = partial(scalars.read_timestamp, local=logical.startswith("local"))

    def write(value: Any) -> bytes:
        if type(value) is int and low <= value <= high:
            number = value
        elif logical and type(value) is str and not (is_timestamp and _is_quoted_epoch(value)):
            number = read_text(value, what) // unit
            if not low <= number <= high:
                raise expected(what, value, "the type only holds the years 1678 to 2261")
            return write_long(number)
        else:
            sent = exact(value)
            if checked and type(sent) is Decimal and 0 < sent < high:
                # Seconds with a fraction, as Jackson writes an Instant.
                refuse_unlikely_time(node, int(sent), has_fraction=True)
            number = scalars.read_integer(sent, what, low, high, quoted=node.kind == "long")
        if checked:
            refuse_unlikely_time(node, number)
        return write_long(number)

    return write


def unchecked_range(node: Node, check_times: bool) -> tuple[int, int]:
    """The range around a type's usual values in which `refuse_unlikely_time` refuses nothing."""
    low, high = integer_range(node)
    if check_times and node.logical == "date":
        return _FIRST_DAY, _LAST_DAY
    if check_times and (unit := _timestamp_unit(node)):
        per_second, likely = times.PER_SECOND[unit], times.LIKELY_SECONDS
        return likely.stop * per_second // 1000, min(high, likely.start * per_second * 1000 - 1)
    return low, high


def refuse_unlikely_time(node: Node, number: int, *, has_fraction: bool = False) -> None:
    if node.logical == "date" and not _FIRST_DAY <= number <= _LAST_DAY:
        guess = "seconds" if times.likely_unit(number) else ""
        guess = "a date in digits" if _is_compact_date(str(number)) else guess
        raise FatalValueError(
            f"expected days since 1970, got {number}, which is outside the years 1 to 9999"
            + (guess and f" and looks like {guess}"),
            remedy=f'send days or text like "2027-03-04", {times.LIFT_CHECK}',
        )
    if unit := _timestamp_unit(node):
        try:
            times.refuse_other_unit(number, unit, may_be_1970=not has_fraction)
        except InvalidValue as error:
            raise FatalValueError(error.problem, remedy=error.remedy) from None


def _timestamp_unit(node: Node) -> times.Unit | None:
    return cast(times.Unit, (node.logical or "").partition("timestamp-")[2]) or None


def _is_quoted_epoch(text: str) -> bool:
    return text.removeprefix("-").isdigit() and not _is_compact_date(text)
