"""Keeps the time and memory of a large item in bounds, at almost no cost to the others."""

from collections.abc import Iterable, Iterator
from itertools import islice
from threading import get_ident
from typing import TypeVar

from sidecar.codec.time_limit import TimeLimit
from sidecar.errors import InvalidValue

LARGE_BYTES = 64 * 1024
RUN = 1024  # pieces to join at once, since bytes.join takes 80 bytes for each

_Element = TypeVar("_Element")


class OutOfTime(Exception):
    """Carries a refusal of the whole item past the handlers that would add a field's path to it."""


large_threads: set[int] = set()  # that are writing a large item; quicker to test than a thread-local flag
time_limit = TimeLimit(0.3, "encoding it")


def paced(elements: Iterable[_Element], out: list[bytes]) -> Iterator[_Element]:
    """The elements of a repeated field or a map. Between runs of them, joins what they added to `out`."""
    remaining = iter(elements)
    while run := list(islice(remaining, RUN)):
        try:
            if get_ident() in large_threads:
                time_limit.check()
        except InvalidValue as refusal:
            raise OutOfTime(refusal) from None
        start = len(out)
        yield from run
        out[start:] = [b"".join(out[start:])]
