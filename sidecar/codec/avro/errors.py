"""The errors that unions treat specially, and the wording of errors about fields, symbols and collections."""

from collections.abc import Callable, Sequence

from sidecar.codec.avro.model import Node
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue, quote, suggest

_MOST_LISTED = 20


class FatalValueError(InvalidValue):
    """Ends a union's search for a branch: for a value with two readings, another branch would be a guess."""


class UnknownName(InvalidValue):
    """Finding the nearest known name is slow, so `hint` is called only once no branch of a union fits."""

    hint: Callable[[], str]


def with_hint(error: InvalidValue, hint: Callable[[], str]) -> UnknownName:
    result = UnknownName(error.problem, *error.path, remedy=error.remedy)
    result.hint = hint
    return result


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(quote, names[:_MOST_LISTED])) + more


def not_a_symbol(enum: Node, value: object) -> InvalidValue:
    error = expected(f"one of {listing(enum.symbols)}", value)
    return with_hint(error, lambda: suggest(value, enum.symbols) if isinstance(value, str) else "")


def not_a_container(node: Node, value: object) -> InvalidValue:
    what = {"array": "an array", "map": "an object"}.get(node.kind) or f"an object for {quote(node.name)}"
    if value is None and node.kind != "record":
        empty = "[]" if node.kind == "array" else "{}"
        advice = f"send {empty}, or set null_collections: empty for the topic"
        return expected(what, value, f"Go sends null for an empty slice or map: {advice}")
    quoted = isinstance(value, str) and value.lstrip().startswith("[" if node.kind == "array" else "{")
    return expected(what, value, "send the JSON itself, not a string that holds it" if quoted else "")


def wrong_members(record: Node, value: object, ignore_unknown: bool) -> InvalidValue:
    """Why a value is not this record. An unknown field comes first, as it often explains a missing one."""
    if not isinstance(value, dict):
        return not_a_container(record, value)
    names = [field.name for field in record.fields]
    known = set(names)
    unknown = [key for key in value if key not in known]
    if unknown and not ignore_unknown:
        absent = [name for name in names if name not in value]
        way_out = f"remove it, or use one of {listing(names)}" if names else "remove it"
        return with_hint(
            InvalidValue(f"{quote(record.name)} has no such field", unknown[0]),
            lambda: suggest(unknown[0], absent) or way_out,
        )
    field = next(field for field in record.fields if field.required and field.name not in value)
    what = field.type.logical or field.type.tag
    return InvalidValue(
        "missing", field.name, remedy=f"{quote(record.name)} needs this field, of type {quote(what)}"
    )


def position(items: list[object], item: object) -> int:
    """Where a refused item is, found afterwards so that loops need not count."""
    return next(index for index, candidate in enumerate(items) if candidate is item)
