"""Refusals that a union must treat with care, and the wording of those about names."""

from collections.abc import Callable, Sequence

from sidecar.codec.avro.model import Node
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue, quote, suggest

_MOST_LISTED = 20


class FatalValueError(InvalidValue):
    """Such as a value with two readings: a union that went on to another branch would be guessing."""


class Misspelt(InvalidValue):
    """Looking for the nearest name is slow, so it waits until no other branch of a union has fitted."""

    hint: Callable[[], str]


def misspelt(misfit: InvalidValue, hint: Callable[[], str]) -> Misspelt:
    result = Misspelt(misfit.problem, *misfit.path, remedy=misfit.remedy)
    result.hint = hint
    return result


def finished(misfit: InvalidValue, index: int) -> InvalidValue:
    hint = misfit.hint() if isinstance(misfit, Misspelt) else ""
    result = InvalidValue(
        misfit.problem, *misfit.path, remedy=hint or misfit.remedy, option=misfit.option, cause=misfit.cause
    )
    result.index = index
    return result


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(quote, names[:_MOST_LISTED])) + more


def not_a_symbol(enum: Node, value: object) -> InvalidValue:
    misfit = expected(f"one of {listing(enum.symbols)}", value)
    return misspelt(misfit, lambda: suggest(value, enum.symbols) if isinstance(value, str) else "")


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
        return misspelt(
            InvalidValue(f"{quote(record.name)} has no such field", unknown[0]),
            lambda: suggest(unknown[0], absent) or way_out,
        )
    field = next(field for field in record.fields if field.required and field.name not in value)
    what = field.type.logical or field.type.tag
    return InvalidValue(f"missing; {quote(record.name)} needs this field, of type {quote(what)}", field.name)


def position(items: list[object], item: object) -> int:
    """Where a refused item is, found afterwards so that loops need not count."""
    return next(index for index, candidate in enumerate(items) if candidate is item)
