"""Keywords of our own, for checks whose cost jsonschema-rs does not bound. They run under a time limit.

The library takes any exception from a keyword as "does not fit", which under `not` would let a value pass.
So a keyword that gives up also leaves its refusal in `check`, for the codec to raise.
"""

from contextlib import suppress
from threading import local
from typing import Any

import msgspec
from jsonschema_rs import FancyRegexOptions, JsonTextValidator

from sidecar.codec.time_limit import TimeLimit
from sidecar.errors import Cause, InvalidValue

LONG_ARRAY = 15  # items; the library copies a longer array, and is quadratic in numbers that round alike
MAX_BACKTRACKED_STRING = 250_000  # characters; `regex` may scan a string 256 times between looks at the time
MAX_BACKTRACKED_NAME = 1024  # characters
PATTERN_OPTIONS = FancyRegexOptions(backtrack_limit=10_000, syntax="engine")

_EXACT_IN_A_DOUBLE = 2**53
_write_sorted = msgspec.json.Encoder(order="sorted").encode

time_limit = TimeLimit(0.2, "checking it against the schema's uniqueItems or backtracking patterns")


class _Check(local):
    """What the keywords know of the value at hand."""

    def __init__(self) -> None:
        self.refusal: InvalidValue | None = None
        self.saw_equal_items = self.saw_equal_numbers = False
        # Of the array at hand. Texts, because a sender can choose numbers whose Python hashes collide.
        self.items: set[bytes] = set()
        self.large_integers: set[float] = set()
        self.large_doubles: set[float] = set()

    def start(self) -> None:
        self.refusal, self.saw_equal_items, self.saw_equal_numbers = None, False, False
        time_limit.start()

    def finish(self) -> None:
        """Raises the refusal of a keyword that gave up."""
        self.forget_array()
        refusal, self.refusal = self.refusal, None
        if refusal:
            raise refusal

    def forget_array(self) -> None:
        self.items, self.large_integers, self.large_doubles = set(), set(), set()


check = _Check()


class _Keyword:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        try:
            fits = check.refusal is None and self.fits(instance)
        except InvalidValue as refusal:
            check.refusal, fits = refusal.with_traceback(None), False
        if not fits:
            raise ValueError

    def fits(self, instance: Any) -> bool:
        raise NotImplementedError


class _FirstItem(_Keyword):
    def fits(self, instance: Any) -> bool:
        check.forget_array()
        return True


class _NewItem(_Keyword):
    """Items come one by one, so that the array is never copied. Integers are exact, but fractions rounded."""

    def fits(self, instance: Any) -> bool:
        time_limit.check()
        text, seen = _write_sorted(instance), check.items
        # Only a text with a point, an exponent or 16 digits can hold a number that has two spellings.
        if type(instance) is not str and (len(text) > 15 or b"." in text or b"e" in text):
            text = _write_sorted(_level(instance))
        if text in seen or not check.large_integers.isdisjoint(check.large_doubles):
            check.saw_equal_items = True
            check.saw_equal_numbers |= type(instance) is not str
            return False
        seen.add(text)
        return True


def _level(value: object) -> object:
    """Makes 1 and 1.0 alike."""
    if type(value) is float:
        if abs(value) < _EXACT_IN_A_DOUBLE:
            return int(value) if value.is_integer() else value
        check.large_doubles.add(value)
    elif type(value) is int:
        if abs(value) >= _EXACT_IN_A_DOUBLE:
            check.large_integers.add(float(str(value)))  # through text, which gives infinity and not an error
    elif type(value) is list:
        time_limit.check()
        value[:] = map(_level, value)
    elif type(value) is dict:
        time_limit.check()
        for name, member in value.items():
            value[name] = _level(member)
    return value


class _BacktrackingPattern(_Keyword):
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        import regex

        self._search = regex.compile(value, regex.V1, cache_pattern=False).search

    def fits(self, instance: Any) -> bool:
        if len(instance) > MAX_BACKTRACKED_STRING:
            raise _too_long("a string", len(instance), MAX_BACKTRACKED_STRING)
        while True:  # the engine's timeout also counts time in which other threads ran
            with suppress(TimeoutError):
                return self._search(instance, timeout=time_limit.check(), concurrent=False) is not None


class _BacktrackedName(_Keyword):
    """Tries a pattern of patternProperties before the library does, which takes giving up for no match."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        schema = {"pattern": rf"{value}|\z"}  # which matches unless the engine gives up
        self._finishes = JsonTextValidator(schema, offline=True, pattern_options=PATTERN_OPTIONS).is_valid

    def fits(self, instance: Any) -> bool:
        time_limit.check()
        if len(instance) > MAX_BACKTRACKED_NAME:
            raise _too_long("a member's name", len(instance), MAX_BACKTRACKED_NAME)
        if not self._finishes(_write_sorted(instance)):
            raise InvalidValue(
                "a pattern under patternProperties needs too much backtracking on a member's name",
                remedy="simplify the pattern",
                cause=Cause.TOO_LARGE,
            )
        return True


def _too_long(what: str, length: int, limit: int) -> InvalidValue:
    return InvalidValue(
        f"{what} has {length} characters, and a pattern that needs backtracking takes at most {limit}",
        remedy="shorten it, or keep the pattern's look-aheads to its start, right after ^",
        cause=Cause.TOO_LARGE,
    )


KEYWORDS: dict[str, Any] = {
    "firstItem": _FirstItem,
    "newItem": _NewItem,
    "backtrackingPattern": _BacktrackingPattern,
    "backtrackedName": _BacktrackedName,
}
# The double negation keeps these keywords from counting for unevaluatedItems.
UNIQUE_ITEMS = {
    "if": {"maxItems": LONG_ARRAY},
    "then": {"uniqueItems": True},
    "else": {
        "not": {"not": {"allOf": [{"prefixItems": [{"firstItem": True}]}, {"items": {"newItem": True}}]}}
    },
}
