"""Reads a pattern as JavaScript or Java does, into parts that jsonschema-rs and `regex` both understand.

Where both languages take a spelling, JavaScript's meaning is the standard's. The exceptions are Java's
escapes, such as \\A and \\p{Alpha}, and its nested classes, which nobody writes to mean plain characters.
"""

import re
from typing import NamedTuple

from sidecar.codec.json_schema import pattern_classes as classes

MAX_GROUP_DEPTH = 50

_FLAGS = re.compile(r"\(\?([dimsux]*)(?:-([dimsux]*))?([:)])")
_GROUP = re.compile(r"\((?:\?(?:<?[=!]|>|P?<(?P<name>[\w$]+)>)|(?!\?))")
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,10})(,([0-9]{1,10})?)?\})([?+]?)")
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_BLANKS = re.compile(r"(?:\s|#.*)*", re.ASCII)
_BACKREFERENCE = re.compile(r"\\(?:([1-9][0-9]?)|k<([\w$]+)>)")
_PROPERTY = re.compile(r"\\([pP])(?:\{([\w =-]+)\}|([A-Z]))", re.ASCII)
_CODE = re.compile(
    r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|\\(?P<hex>[xu]\{[0-9a-fA-F]{1,6}\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
    r"|\\(?P<octal>0?[0-3]?[0-7]{1,2})|\\c(?P<control>[A-Za-z])"
)
_JAVA_BRACKET = re.compile(r"\][^\[\]]*\]")  # as in [^]] or []a], where JavaScript would see an empty class


class Characters(NamedTuple):
    """Matches one character."""

    text: str


class Special(NamedTuple):
    """An anchor, a backreference or the like."""

    text: str


class Group(NamedTuple):
    opening: str  # such as ( or (?!
    branches: list[list["Part"]]


class Repeat(NamedTuple):
    part: "Part"
    least: int
    most: int | None
    mode: str  # ? for lazy, + for possessive


Part = Characters | Special | Group | Repeat
START = Special(r"\A")


def parse(pattern: str) -> Group:
    """Raises ValueError."""
    try:
        return _Parser(pattern, nested_classes=True).whole()
    except ValueError:
        return _Parser(pattern, nested_classes=False).whole()


def write(part: Part) -> str:
    match part:
        case Group(opening, branches):
            return f"{opening}{'|'.join(''.join(map(write, branch)) for branch in branches)})"
        case Repeat(inner, least, most, mode):
            text = f"{write(inner)}{{{least},{'' if most is None else most}}}"
            return f"(?>{text})" if mode == "+" else text + mode
    return part.text


def _unquote(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else "".join(f"\\x{{{ord(character):x}}}" for character in found[1])


class _Parser:
    def __init__(self, pattern: str, *, nested_classes: bool) -> None:
        self._text = _QUOTED.sub(_unquote, pattern)
        self._at = 0
        self._nested_classes = nested_classes
        self._flags: set[str] = set()
        self._group_names: list[str | None] = []

    def whole(self) -> Group:
        group = self._group("(?:", 0)
        if self._at < len(self._text):
            raise ValueError("a ) closes nothing")
        return group

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._text, self._at):
            self._at = found.end()
        return found

    def _skip(self, text: str) -> bool:
        found = self._text.startswith(text, self._at)
        self._at += len(text) * found
        return found

    def _group(self, opening: str, depth: int, flags: set[str] | None = None) -> Group:
        if depth > MAX_GROUP_DEPTH:
            raise ValueError(f"groups nest more than {MAX_GROUP_DEPTH} deep")
        outer, self._flags = self._flags, self._flags if flags is None else flags
        branches: list[list[Part]] = [[]]
        while True:
            if "x" in self._flags:
                self._take(_BLANKS)
            if self._text[self._at : self._at + 1] in ("", ")"):
                break
            if self._skip("|"):
                branches.append([])
            elif count := self._take(_QUANTIFIER):
                if branches[-1]:
                    branches[-1].append(_repeat(branches[-1].pop(), count))
                elif count[1]:  # Java passes over a count in braces
                    raise ValueError(f"{count[0]} has nothing to repeat")
            elif change := self._take(_FLAGS):
                changed = (self._flags | set(change[1])) - set(change[2] or "")
                if change[3] == ":":
                    branches[-1].append(self._group("(?:", depth + 1, changed))
                else:
                    self._flags = changed
            else:
                branches[-1].append(self._atom(depth))
        if depth and not self._skip(")"):
            raise ValueError("a ( is never closed")
        self._flags = outer
        return Group(opening, branches)

    def _atom(self, depth: int) -> Part:
        if group := self._take(_GROUP):
            opening = "(" if group["name"] else group[0]
            if opening == "(":
                self._group_names.append(group["name"])
            return self._group(opening, depth + 1)
        if self._skip("("):
            raise ValueError("a group of a kind that is not supported")
        if self._skip("^"):
            return Special("(?m:^)") if "m" in self._flags else START
        if self._skip("$"):
            return Special("(?m:$)" if "m" in self._flags else r"\z")
        if self._skip("."):
            return Characters(classes.ANY if "s" in self._flags else classes.NOT_LINE_END)
        if (escape := self._text[self._at : self._at + 2]) in classes.SPECIALS:
            self._at += 2
            return Special(classes.SPECIALS[escape])
        if reference := _BACKREFERENCE.match(self._text, self._at):
            if reference[2] and reference[2] not in self._group_names:
                raise ValueError(f"{reference[0]} names no earlier group")
            number = int(reference[1] or self._group_names.index(reference[2]) + 1)
            if number <= len(self._group_names):  # or else JavaScript reads an octal code
                self._at = reference.end()
                return Special(self._cased(f"(?:\\{number})"))
        member = self._class(depth) if self._skip("[") else self._member()
        return Characters(self._cased(member if isinstance(member, str) else classes.literal(member)))

    def _cased(self, text: str) -> str:
        return f"(?i:{text})" if "i" in self._flags else text

    def _class(self, depth: int) -> str:
        if depth > MAX_GROUP_DEPTH:
            raise ValueError(f"classes nest more than {MAX_GROUP_DEPTH} deep")
        negation = "^" * self._skip("^")
        operands = [""]
        takes_bracket = self._nested_classes and bool(_JAVA_BRACKET.match(self._text, self._at))
        while takes_bracket or not self._skip("]"):
            takes_bracket = False
            if self._nested_classes and self._skip("["):
                operands[-1] += self._class(depth + 1)
            elif self._nested_classes and operands[-1] and self._skip("&&"):
                operands.append("")
            else:
                operands[-1] += self._range()
        if len(operands) > 1 and not operands[-1]:
            raise ValueError("&& lacks a class to its right")
        members = "&&".join(f"[{operand}]" for operand in operands) if len(operands) > 1 else operands[0]
        return f"[{negation}{members or classes.NOTHING}]"

    def _range(self) -> str:
        first = self._member()
        ends = ("-]", "-[") if self._nested_classes else ("-]",)
        # A hyphen beside a class such as \w is only a hyphen.
        if isinstance(first, str) or self._text.startswith(ends, self._at) or not self._skip("-"):
            return first if isinstance(first, str) else classes.span(first, first)
        last = self._member()
        if isinstance(last, str):
            return classes.span(first, first) + classes.literal(ord("-")) + last
        if last < first:
            raise ValueError("a range of characters is out of order")
        return classes.span(first, last)

    def _member(self) -> int | str:
        """One character's code, or a class."""
        if code := self._take(_CODE):
            if code["high"]:
                return ord(bytes.fromhex(code["high"] + code["low"]).decode("utf-16-be"))
            if code["control"]:
                return ord(code["control"]) % 32
            return int(code["octal"], 8) if code["octal"] else int(code["hex"][1:].strip("{}"), 16)
        if named := self._take(_PROPERTY):
            return f"[{'^' * (named[1] == 'P')}{classes.unicode_property(named[2] or named[3])}]"
        escaped = self._skip("\\")
        if self._at == len(self._text):
            raise ValueError("it ends in a backslash" if escaped else "a [ is never closed")
        character = self._text[self._at]
        self._at += 1
        return classes.ESCAPES.get(character, ord(character)) if escaped else ord(character)


def _repeat(part: Part, count: re.Match[str]) -> Part:
    sign, low, comma, high, mode = count.groups()
    least, most = _COUNTS[sign] if sign else (int(low), int(high) if high else None if comma else int(low))
    if most is not None and most < least:
        raise ValueError(f"the counts in {count[0]} are out of order")
    if isinstance(part, Group) and not any(part.branches):  # which the library will not repeat
        return part
    return Repeat(part if isinstance(part, Characters | Group) else Group("(?:", [[part]]), least, most, mode)
