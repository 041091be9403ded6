"""Made-up strings that match a simple pattern."""

import string
from functools import lru_cache
from random import Random

import regex

from sidecar.codec.json_schema.pattern_syntax import Characters, Group, Part, Repeat, parse

_MAX_PATTERN_STEPS = 20_000
_LOOK_AROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_PLAIN_CHARACTERS = string.ascii_letters + string.digits + "-_"
_OTHER_CHARACTERS = string.punctuation + " \t\néñαяאع中かカ한"

_parse = lru_cache(maxsize=256)(parse)


def sample_matching(pattern: str, least_length: int, random: Random) -> str | None:
    """A string that probably matches, or None if it would be too long. Look-arounds are ignored."""
    steps = 0

    def write(part: Part) -> str:
        nonlocal steps
        if (steps := steps + 1) > _MAX_PATTERN_STEPS:
            raise OverflowError
        match part:
            case Characters(text):
                return random.choice(_members(text))
            case Group(opening, branches) if opening not in _LOOK_AROUNDS:
                return "".join(map(write, random.choice(branches)))
            case Repeat(inner, least, most):
                most = max(least, least_length) + 5 if most is None else most
                least = min(max(least, least_length), most)
                return "".join(write(inner) for _ in range(random.randint(least, min(most, least + 5))))
        return ""

    try:
        return write(_parse(pattern))
    except (OverflowError, RecursionError):
        return None


@lru_cache(maxsize=1024)
def _members(characters: str) -> list[str]:
    """Some of the characters in a class: plain ones if it has any, else others, else those that it names."""
    find = regex.compile(characters, regex.V1).findall
    named = "".join(chr(int(code, 16)) for code in regex.findall(r"\\U([0-9a-f]{8})", characters))
    return find(_PLAIN_CHARACTERS) or find(_OTHER_CHARACTERS) or find(named) or ["?"]
