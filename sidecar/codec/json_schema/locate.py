"""Narrows an invalid, large value down to the small part of it that is at fault.

An error from jsonschema-rs holds a copy of the part at fault, at a kilobyte for each object in it. So the
library is asked only yes or no until that part is small.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.codec.json_schema.keywords import check, time_limit
from sidecar.codec.json_schema.nodes import CHOICES, Node
from sidecar.codec.json_schema.validator import compile_part_validator
from sidecar.codec.json_schema.wording import equal_items, list_types, missing_member, wrong_size
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue

MAX_EXPLAINED_ELEMENTS = 20_000
_PARTS_PER_PROBE = 1000

_Parts = list[Raw] | dict[str, Raw]
_split = msgspec.json.Decoder(_Parts).decode


def is_large(text: bytes) -> bool:
    elements = text.count(b",") + text.count(b"[") + text.count(b"{")
    return elements > MAX_EXPLAINED_ELEMENTS and text[:1] in b"[{"


class Locator:
    def __init__(self, root: Node) -> None:
        self._all_fit = compile_part_validator(root)

    def step_into(self, node: Node, text: bytes) -> tuple[str | int, Node, bytes] | InvalidValue:
        """The first member or item at fault, with its subschema, or else the fault of the value itself."""
        parts = _split(text)
        nodes = _applying(node, "array" if isinstance(parts, list) else "object")
        for node in nodes:
            if fault := _own_fault(node, parts):
                return fault
        for child, steps in (pair for node in nodes for pair in _subschemas(node, parts)):
            if (step := self._first_at_fault(child, parts, steps)) is not None:
                if child.source is False:
                    what = "member" if isinstance(step, str) else "item"
                    return InvalidValue(f"the schema allows no such {what}", step)
                return step, child, bytes(parts[step])
        if check.saw_equal_items and any(node.keywords.get("uniqueItems") for node in nodes):
            return equal_items(long_array=True)
        return InvalidValue("does not fit the schema, and is too large for us to say why")

    def _first_at_fault(self, node: Node, parts: Any, steps: Any) -> Any:
        size = _PARTS_PER_PROBE if len(steps) > _PARTS_PER_PROBE else 1
        for start in range(0, len(steps), size):
            some = steps[start : start + size]
            time_limit.check()
            fit = self._all_fit(node, list(map(parts.__getitem__, some)))
            check.finish()
            if not fit:
                return some[0] if size == 1 else self._first_at_fault(node, parts, some)
        return None


def _types(node: Node) -> list[str]:
    names = node.keywords.get("type", [])
    return [names] if isinstance(names, str) else list(names)


def _applying(root: Node, type: str) -> list[Node]:
    """The nodes that a value of this type must fit, with each choice's branch if only one takes the type."""
    nodes = root.conjuncts()
    for node in nodes:
        for branches in map(node.each, CHOICES):
            open_ = [b for b in branches if all(type in (_types(part) or [type]) for part in b.conjuncts())]
            if len(open_) == 1:
                nodes += [part for part in open_[0].conjuncts() if part not in nodes]
    return nodes


def _own_fault(node: Node, parts: _Parts) -> InvalidValue | None:
    type, counted = ("array", "Items") if isinstance(parts, list) else ("object", "Properties")
    if node.source is False:
        return expected("nothing here", parts)
    if type not in (_types(node) or [type]):
        return expected(list_types(_types(node)), parts)
    if len(parts) < (least := node.keywords.get(f"min{counted}", 0)):
        return wrong_size(f"min{counted}", least, len(parts))
    if len(parts) > (most := node.keywords.get(f"max{counted}", len(parts))):
        return wrong_size(f"max{counted}", most, len(parts))
    required = node.keywords.get("required", ()) if isinstance(parts, dict) else ()
    return next((missing_member(name) for name in required if name not in parts), None)


def _subschemas(node: Node, parts: _Parts) -> Iterator[tuple[Node, range | list[Any]]]:
    """Each subschema, with the positions or names of the parts that must fit it."""
    if isinstance(parts, list):
        positional = node.each("prefixItems")
        yield from ((child, [position]) for position, child in enumerate(positional[: len(parts)]))
        yield from ((child, range(len(positional), len(parts))) for child in node.each("items"))
        return
    declared = node.subschemas.get("properties", {})
    yield from ((child, [name]) for name, child in declared.items() if name in parts)
    if "patternProperties" not in node.subschemas:
        for child in node.each("additionalProperties"):
            yield child, [name for name in parts if name not in declared]
