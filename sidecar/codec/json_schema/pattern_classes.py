"""What the escapes of JavaScript's and Java's patterns stand for, in the syntax of our engines."""

import sys

_SURROGATES = range(0xD800, 0xE000)
_WORD = "[0-9A-Za-z_]"
_CLASSES = {
    "d": "[0-9]",
    "w": _WORD,
    "s": r"[\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]",
    "h": r"[\t \u00a0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000]",
}
_LINE_BREAKS = r"\n-\r\u0085\u2028\u2029"

ANY = r"[\u0000-\U0010ffff]"
NOTHING = r"[a&&b]"
NOT_LINE_END = r"[^\n\r\u2028\u2029]"
ESCAPES: dict[str, int | str] = {
    **_CLASSES,
    **{letter.upper(): f"[^{members[1:]}" for letter, members in _CLASSES.items()},
    **dict(zip("abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True)),
    "V": f"[^{_LINE_BREAKS}]",
}
SPECIALS = {
    r"\A": r"\A",
    r"\G": r"\A",
    r"\z": r"\z",
    r"\Z": r"(?=(?:\r\n|[\n\r\u0085\u2028\u2029])?\z)",
    r"\R": rf"(?:\r\n|[{_LINE_BREAKS}])",
    r"\X": r"\X",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_JAVA_PROPERTIES = {
    "Alnum": "0-9A-Za-z",
    "Alpha": "A-Za-z",
    "Blank": r"\t ",
    "Cntrl": r"\u0000-\u001f\u007f",
    "Digit": "0-9",
    "Graph": r"\u0021-\u007e",
    "Lower": "a-z",
    "Print": r"\u0020-\u007e",
    "Punct": r"\u0021-\u002f\u003a-\u0040\u005b-\u0060\u007b-\u007e",
    "Space": r"\t-\r ",
    "Upper": "A-Z",
    "XDigit": "0-9A-Fa-f",
    "L1": r"\u0000-\u00ff",
    "LD": r"\p{L}\p{Nd}",
    "all": ANY,
    "IsDigit": r"\p{Nd}",
    "IsTitlecase": r"\p{Lt}",
    "javaAlphabetic": r"\p{Alphabetic}",
    "javaDigit": r"\p{Nd}",
    "javaLetter": r"\p{L}",
    "javaLetterOrDigit": r"\p{L}\p{Nd}",
    "javaLowerCase": r"\p{Lowercase}",
    "javaUpperCase": r"\p{Uppercase}",
    "javaTitleCase": r"\p{Lt}",
    "javaIdeographic": r"\p{Ideographic}",
    "javaISOControl": r"\p{Cc}",
    "javaSpaceChar": r"\p{Z}",
    "javaWhitespace": r"\t-\r\u001c-\u001f[\p{Z}&&[^\u00a0\u2007\u202f]]",
}


def unicode_property(name: str) -> str:
    """Members for a class."""
    if name in _JAVA_PROPERTIES:
        return _JAVA_PROPERTIES[name]
    if name.startswith("In") and name != "Inherited" and not name.startswith("Initial"):
        return rf"\p{{Block={name[2:]}}}"
    return rf"\p{{{name.removeprefix('Is')}}}"


def literal(code: int) -> str:
    if code > sys.maxunicode:
        raise ValueError(f"there is no character U+{code:X}")
    if code in _SURROGATES:  # no JSON text that we take holds one alone
        return NOTHING
    return chr(code) if chr(code).isascii() and chr(code).isalnum() else f"\\U{code:08x}"


def span(first: int, last: int) -> str:
    """Members for a class."""
    first = _SURROGATES.stop if first in _SURROGATES else first
    last = _SURROGATES.start - 1 if last in _SURROGATES else last
    if first > last:
        return ""
    return literal(first) if first == last else f"{literal(first)}-{literal(last)}"
