"""JSON Pointers (RFC 6901), followed through JSON text without building the values that they pass."""

import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.core import ABSENT

_POINTER = re.compile(r'(?:/(?:[^/~"\\\x00-\x1f]|~[01])+)+')  # msgspec cannot seek a name with the others
_INDEX = re.compile(r"0|[1-9][0-9]{0,2}")  # each element before it takes a field of a struct

_found = attrgetter("found")


def is_pointer(text: str) -> bool:
    return _POINTER.fullmatch(text) is not None


def follow(pointer: str, values: list[Raw]) -> list[Raw]:
    """The member that the pointer names in each value, or ABSENT."""
    for step in _steps(pointer):
        members: list[Raw] = []
        unread = iter(values)
        while len(members) < len(values):
            try:
                members += map(_found, map(step, unread))
            except (msgspec.DecodeError, RecursionError):  # it is not an object, or is ABSENT already
                members.append(ABSENT)
        values = members
    return values


@cache
def _steps(pointer: str) -> list[Callable[[Raw], Any]]:
    return [_step(name.replace("~1", "/").replace("~0", "~")) for name in pointer.split("/")[1:]]


def _step(name: str) -> Callable[[Raw], Any]:
    found = ("found", Raw, ABSENT)
    member = msgspec.defstruct("Member", [found], rename={"found": name}, gc=False)
    in_object = msgspec.json.Decoder(member).decode
    if not _INDEX.fullmatch(name):
        return in_object
    before = [(f"before{index}", Raw, ABSENT) for index in range(int(name))]
    in_array = msgspec.json.Decoder(msgspec.defstruct("Element", [*before, found], array_like=True)).decode
    return lambda value: (in_array if bytes(memoryview(value)[:1]) == b"[" else in_object)(value)
