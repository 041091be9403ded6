"""Scalars and member names as the proto3 JSON mapping spells them. The readers raise InvalidValue.

Generated code takes the usual spelling of each value itself, and calls these readers for other spellings.
"""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from struct import Struct

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from sidecar.codec import scalars
from sidecar.codec.protobuf.descriptors import listed
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue, quote, suggest

NULL_VALUE = "google.protobuf.NullValue"
INT32 = -(2**31), 2**31 - 1

_EXACT_IN_A_DOUBLE = 2**53
_FLOAT = Struct("<f")
_NUMBER_TEXT = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,9})?").fullmatch
# One spelling for each number, so that two members of an object cannot name one entry.
_INTEGER_KEY = re.compile(r"0|-?[1-9][0-9]{0,19}").fullmatch


class Reread(Exception):
    """The first reading of an item lost what is needed to judge it: a number's digits, or a member's name."""


def read_integer(value: object, what: str, low: int, high: int) -> int:
    if type(value) is float:
        raise Reread
    if type(value) is str and (number := _NUMBER_TEXT(value)) and number.lastindex:
        value = Decimal(value)
    return scalars.read_integer(value, what, low, high, quoted=True)


def read_double(value: object, what: str = "a double") -> float:
    if type(value) is float:
        return value
    if type(value) is int and -_EXACT_IN_A_DOUBLE <= value <= _EXACT_IN_A_DOUBLE:
        return float(value)
    if type(value) is str and value not in scalars.NON_FINITE:
        if not _NUMBER_TEXT(value):
            raise expected(what, value, 'a string must hold a number, "NaN", "Infinity" or "-Infinity"')
        value = Decimal(value)
    return scalars.read_double(value, what)


def read_float(value: object) -> float:
    """Rounded by way of a double, as Protobuf's own libraries round it."""
    try:
        nearest: float = _FLOAT.unpack(_FLOAT.pack(read_double(value, "a float")))[0]
    except OverflowError:
        raise expected("a float", value, "it is too large for the type") from None
    return nearest


def read_enum(value: object, enum: EnumDescriptor) -> int:
    """Reads any enum value but a known name, which generated code looks up itself."""
    if value is None and enum.full_name == NULL_VALUE:
        return 0
    if type(value) in (int, float, Decimal):
        number = read_integer(value, f"a name or number of {enum.full_name}", *INT32)
        if not enum.is_closed or number in enum.values_by_number:
            return number
    names = [known.name for known in enum.values]
    nearest = suggest(value, names) if type(value) is str else ""
    raise expected(f"one of {listed(names)}", value, nearest)


def read_integer_key(key: str) -> int:
    if not _INTEGER_KEY(key):
        raise expected("an integer as this map's key", key, 'write it like "12" or "-4"')
    return int(key)


def read_bool_key(key: str) -> bool:
    if key not in ("true", "false"):
        raise expected('"true" or "false" as this map\'s key', key)
    return key == "true"


def not_a_string(value: object) -> InvalidValue:
    return expected("a string", value, "put it in quotes" if type(value) in (int, float, Decimal) else "")


def not_a_bool(value: object) -> InvalidValue:
    return expected("true or false", value, "remove the quotes" if value in ("true", "false") else "")


def second_of_oneof(oneof: str, first: str) -> InvalidValue:
    problem = f"the oneof {quote(oneof)} holds one field, and {quote(first)} is set too"
    return InvalidValue(problem, remedy="remove one")


class Members:
    """A message's fields in wire order, with the member names that stand for each."""

    def __init__(self, message: Descriptor, ignore_unknown: bool = False) -> None:
        self._message_name = message.full_name
        self._ignore_unknown = ignore_unknown
        # A legacy option lets names clash. A JSON name that only one field has then beats a declared name.
        uses = Counter(field.json_name for field in message.fields)
        self._fields = {field.name: field for field in message.fields}
        self._fields |= {field.json_name: field for field in message.fields if uses[field.json_name] == 1}
        # A MessageSet has a wire format of its own, which we do not write.
        if message.extension_ranges and not message.GetOptions().message_set_wire_format:
            extensions = message.file.pool.FindAllExtensions(message)
            self._fields |= {f"[{field.full_name}]": field for field in extensions}

        self.spellings: dict[FieldDescriptor, list[str]] = {}  # the JSON name first
        by_number = sorted(self._fields.items(), key=lambda pair: (pair[1].number, pair[0] == pair[1].name))
        for name, field in by_number:
            self.spellings.setdefault(field, []).append(name)

    def check_rest(self, rest: Mapping[str, object]) -> None:
        """Judges the members that are left once each field has taken one."""
        for name in rest:
            if name in self._fields:
                other = self.spellings[self._fields[name]][0]
                raise InvalidValue(
                    f"the same field is also given as {quote(other)}", name, remedy="remove one"
                )
            if not self._ignore_unknown:
                known = [names[0] for names in self.spellings.values()]
                advice = suggest(name, self._fields) or f"it has {listed(known) or 'none'}"
                raise InvalidValue(f"{self._message_name} has no such field", name, remedy=advice)

    def missing(self, name: str, rest: Mapping[str, object]) -> InvalidValue:
        unknown = [member[:100] for member in rest if member not in self._fields]
        near = get_close_matches(name, unknown[:100], n=1)
        advice = f"is {quote(near[0])} meant to be it?" if near else "give it a value"
        return InvalidValue(
            f"{self._message_name} requires this field, but it is missing or null", remedy=advice
        )
