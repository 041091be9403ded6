"""Made-up strings that match a simple pattern."""

import re
import string
from functools import lru_cache
from random import Random
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_CATEGORIES = {"DIGIT": string.digits, "WORD": string.ascii_letters + string.digits + "_", "SPACE": " "}
_PLAIN_CHARACTERS = string.ascii_lowercase + string.digits + "-_ "
_MAX_PATTERN_STEPS = 20_000


def sample_matching(pattern: str, least_length: int, random: Random) -> str | None:
    """A string that probably matches, or None if the pattern is beyond us. Look-arounds are ignored."""
    tree = _parse(pattern)
    steps = 0

    def write(parts: Any) -> str:
        nonlocal steps
        steps += len(parts) + 1
        if steps > _MAX_PATTERN_STEPS:
            raise OverflowError
        return "".join(write_part(str(kind), detail) for kind, detail in parts)

    def write_part(kind: str, detail: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(detail)
            case "ANY" | "NOT_LITERAL":
                return random.choice([letter for letter in string.ascii_lowercase if ord(letter) != detail])
            case "IN":
                return random.choice(_characters(detail) or "?")
            case "BRANCH":
                return write(random.choice(detail[1]))
            case "SUBPATTERN":
                return write(detail[3])
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, parts = detail
                least = min(max(least, least_length), most)
                return "".join(write(parts) for _ in range(random.randint(least, min(most, least + 5))))
        return ""

    try:
        return None if tree is None else write(tree)
    except (OverflowError, RecursionError):
        return None


@lru_cache(maxsize=256)
def _parse(pattern: str) -> Any:
    try:
        return _parser.parse(pattern)
    except (re.error, OverflowError, RecursionError):
        return None  # syntax that ECMAScript has and Python lacks


def _characters(members: Any) -> str:
    """Some of the characters in a class."""
    found = ""
    for kind, detail in members:
        match str(kind):
            case "LITERAL":
                found += chr(detail)
            case "RANGE":
                found += "".join(map(chr, range(detail[0], min(detail[1], detail[0] + 100) + 1)))
            case "CATEGORY":
                category = str(detail).removeprefix("CATEGORY_")
                inside = _CATEGORIES[category.removeprefix("NOT_")]
                found += _other_than(inside) if category.startswith("NOT_") else inside
    return _other_than(found) if str(members[0][0]) == "NEGATE" else "".join(filter(str.isprintable, found))


def _other_than(characters: str) -> str:
    return "".join(character for character in _PLAIN_CHARACTERS if character not in characters)
