"""The library's errors in our words: what was expected, and what came."""

from collections.abc import Sequence
from typing import Any

import msgspec
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from sidecar.codec.json_schema.keywords import LONG_ARRAY
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue, quote, suggest

_OPTIONS_SHOWN = 10
_TYPES = {"null": "null", "integer": "an integer", "object": "an object", "array": "an array"}
_NUMBER_LIMITS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "more than",
    "exclusiveMaximum": "less than",
    "multipleOf": "a multiple of",
}
_SIZE_LIMITS = {"Length": "characters", "Items": "items", "Properties": "members"}
_FORMAT_REMEDY = "correct it, or give the topic the setting check_formats: false"
FORMAT_EXAMPLES = {
    "date-time": "2027-01-31T09:30:00Z",
    "date": "2027-01-31",
    "time": "09:30:00Z",
    "duration": "P1DT12H",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}

write_exact_json = msgspec.json.Encoder(decimal_format="number").encode


def word_error(error: ValidationError, value: Any, declared: set[str]) -> InvalidValue:
    name = error.kind.name
    if name in _NUMBER_LIMITS:
        return expected(f"{_NUMBER_LIMITS[name]} {_show(error.kind.value)}", value)
    if name[3:] in _SIZE_LIMITS:
        return wrong_size(name, error.kind.value, len(value))
    match error.kind:
        case Kind.Type(types):
            return expected(list_types(types), value, _quoting_advice(types, value))
        case Kind.Enum(options):
            return expected(list_options(options), value)
        case Kind.Constant(option):
            return expected(list_options([option]), value)
        case Kind.Format(format):
            example = f", such as {quote(FORMAT_EXAMPLES[format])}" if format in FORMAT_EXAMPLES else ""
            return expected(f"a string in the {format} format{example}", value, _FORMAT_REMEDY)
        case Kind.Required(member):
            return missing_member(member)
        case Kind.AdditionalProperties(members) | Kind.UnevaluatedProperties(members):
            advice = suggest(members[0], sorted(declared - value.keys()))
            return InvalidValue("the schema allows no such member", members[0], remedy=advice)
        case Kind.UnevaluatedItems(items):
            return InvalidValue(f"expected only the items that the schema describes, got {len(items)} more")
        case Kind.Contains():
            return InvalidValue("expected an item that fits the schema under contains, got none")
        case Kind.MinContains(limit):
            return InvalidValue(
                f"expected at least {limit} items that fit the schema under contains, got fewer"
            )
        case Kind.MaxContains(limit):
            return InvalidValue(
                f"expected at most {limit} items that fit the schema under contains, got more"
            )
        case Kind.Not():
            return expected("a value other than those that the schema under not describes", value)
        case Kind.FalseSchema():
            return expected("nothing here", value)
    return expected(f"a value that fits the schema's {name}", value)


def wrong_size(keyword: str, limit: object, size: int) -> InvalidValue:
    bound = "at least" if keyword.startswith("min") else "at most"
    return InvalidValue(f"expected {bound} {limit} {_SIZE_LIMITS[keyword[3:]]}, got {size}")


def missing_member(name: str) -> InvalidValue:
    return InvalidValue(f"the required member {quote(name)} is missing")


def equal_items(*, long_array: bool) -> InvalidValue:
    note = f" (past {LONG_ARRAY} items, fractions are compared as doubles)" if long_array else ""
    return InvalidValue(f"expected unique items, got two that are equal{note}")


def list_types(types: Sequence[str]) -> str:
    names = sorted(dict.fromkeys(types), key=lambda name: name == "null")
    return " or ".join(_TYPES.get(name, f"a {name}") for name in names)


def list_options(options: Sequence[object]) -> str:
    if len(options) <= 1:
        return _show(options[0]) if options else "nothing here"
    more = f" and {len(options) - _OPTIONS_SHOWN} more" if len(options) > _OPTIONS_SHOWN else ""
    return f"one of {', '.join(map(_show, options[:_OPTIONS_SHOWN]))}{more}"


def _show(constant: object) -> str:
    text = write_exact_json(constant).decode()
    return text if len(text) <= 60 else f"{text[:60]}..."


def _quoting_advice(types: Sequence[str], value: object) -> str:
    if isinstance(value, str):
        is_number = value.removeprefix("-").replace(".", "", "number" in types).isdigit()
        if (is_number and {"integer", "number"} & {*types}) or (
            value in ("true", "false") and "boolean" in types
        ):
            return "remove the quotes"
    elif "string" in types and value is not None and not isinstance(value, list | dict):
        return "put it in quotes"
    return ""
