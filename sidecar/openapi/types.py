"""What the types of every schema format are built from.

Each type is written for two readers. Code generators read `type`, `properties`, `enum` and the like, and copy
their text into source files with little escaping, so only plain words go there. Validators also read `if`,
which generators pass over: it holds the patterns, the odd names, and whatever would give a useless class.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from sidecar.errors import Cause, Refused

Type = dict[str, Any]

MAX_TYPE_BYTES = 2 * 2**20  # of JSON, for all the types of a document
MAX_NAME_LENGTH = 100  # a name becomes a file's
_BYTES_PER_USE = 30

dump = msgspec.json.Encoder(decimal_format="number").encode
_is_plain = re.compile(r"(?!\$ref$)[\w$@][\w$@.:/ +-]{0,199}").fullmatch
_words = re.compile("[A-Za-z0-9]+").findall


class Names:
    """Gives out names that are identifiers in any language, and differ by more than letter case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.lower(): 1 for name in taken}  # with the last number that was tried after each

    def claim(self, wanted: str) -> str:
        stem = "".join(word[0].upper() + word[1:] for word in _words(wanted))[:MAX_NAME_LENGTH]
        name = stem = stem if stem[:1].isalpha() else f"Topic{stem}"
        while name.lower() in self._taken:
            self._taken[stem.lower()] += 1
            name = f"{stem}{self._taken[stem.lower()]}"
        self._taken[name.lower()] = 1
        return name


class Components:
    """A document's named types. Each is written after the one that uses it, so types may hold themselves."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._written: dict[str, Type] = {}
        self._taken = Names(taken)
        self._names: dict[Hashable, str] = {}
        self._pending: deque[tuple[str, Callable[[], Type]]] = deque()
        self._constants: set[str] = set()
        self._bytes_left = MAX_TYPE_BYTES

    def define(self, key: Hashable, wanted: str, write: Callable[[], Type]) -> Type:
        """A reference to the type, which is written once for each key."""
        if key not in self._names:
            self._names[key] = self._taken.claim(wanted)
            self._pending.append((self._names[key], write))
        self.spend(_BYTES_PER_USE)
        return refer(self._names[key])

    def spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Refused(
                f"the types would take over {MAX_TYPE_BYTES} bytes to describe",
                Cause.TOO_LARGE,
                remedy="ask for fewer topics at a time, or send to this one by the general document",
            )

    def written(self) -> dict[str, Type]:
        """Writes what is defined, and forgets the keys."""
        while self._pending:
            name, write = self._pending.popleft()
            self._written[name] = self._with_constants(name, write())
            self.spend(len(name) + len(dump(self._written[name])))
        self._names.clear()
        return self._written

    def resolved(self, type: Type) -> Type:
        """What a type that has been written refers to."""
        while (name := type.get("$ref", "").rpartition("/")[2]) in self._written:
            type = self._written[name]
        return type

    def _with_constants(self, name: str, type: Type) -> Type:
        """Go has one namespace for the constants of all enums, so a repeat is named after its enum too."""
        symbols = type.get("enum", [])
        constants: list[str] = []
        for symbol in symbols:
            constant = "_".join(_words(symbol)).upper()
            if not constant[:1].isalpha() or constant in self._constants:
                constant = f"{name}_{constant}"
            while constant in self._constants:
                constant += f"_{len(constants)}"
            self._constants.add(constant)
            constants.append(constant)
        return type | {"x-enum-varnames": constants} if symbols else type


def is_plain(text: object) -> bool:
    """Whether it can end no string, comment or struct tag, and start no template."""
    return isinstance(text, str) and bool(_is_plain(text))


def refer(name: str) -> Type:
    return {"$ref": f"#/components/schemas/{name}"}


def checked(type: Type, rules: Type) -> Type:
    """The type, with rules that only validators see."""
    if not rules:
        return type
    return type | {"if": {"allOf": [type["if"], rules]} if "if" in type else rules, "else": False}


def untyped(rules: Type | None = None) -> Type:
    """Given a bare `{}` for a member, Java's clients send null when it is left unset."""
    return checked({"allOf": [refer("AnyJson")]}, rules or {})


def nullable(type: Type) -> Type:
    if type == untyped():
        return {"anyOf": [refer("AnyJson"), {"type": "null"}]}
    either = {"anyOf": [type, {"type": "null"}]}
    return untyped(either) if type.get("allOf") == untyped()["allOf"] else either


def omissible(type: Type) -> Type:
    """Unless told this, Java's clients send an unset array or map as empty, in place of its default."""
    is_collection = type.get("type") in ("array", "object") and "properties" not in type
    return type | {"x-nullable": True} if is_collection else type


def object_of(
    members: Mapping[str, Type], required: Collection[str] = (), others: Type | None = None
) -> Type:
    """`others` has the keywords for members that are not listed. By default there may be none."""
    others = {"additionalProperties": False} if others is None else others
    shown = {
        name: type if name in required else omissible(type)
        for name, type in members.items()
        if is_plain(name)
    }
    result: Type = {"type": "object", "properties": shown} if shown else {"type": "object"}
    if names := [name for name in required if name in shown]:
        result["required"] = names
    rules: Type = {}
    if names := [name for name in required if name not in shown]:
        rules["required"] = names
    if len(shown) == len(members) and others in ({}, {"additionalProperties": False}):
        result |= others
    else:
        rules |= {"properties": {**members, **dict.fromkeys(shown, True)}, **others}
    return checked(result, rules)


def array_of(items: Type) -> Type:
    return {"type": "array", "items": items}


def map_of(values: Type) -> Type:
    return {"type": "object", "additionalProperties": values}


def one_of_names(names: Sequence[str]) -> Type:
    if names and all(map(is_plain, names)):
        return {"type": "string", "enum": list(names)}
    return checked({"type": "string"}, {"enum": list(names)})
