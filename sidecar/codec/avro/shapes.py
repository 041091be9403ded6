"""The types into which msgspec reads a schema's usual JSON, so that it checks and unpacks it in C.

Where a part has no shape, its value is read as plain dicts and lists.
"""

from functools import cache
from typing import Any, Literal, NamedTuple

from msgspec import defstruct

from sidecar.codec.avro.defaults import Defaults
from sidecar.codec.avro.model import MISSING, Field, Node
from sidecar.codec.avro.unions import only_branch, tags_of
from sidecar.core import Rules

MAX_FIELDS = 256  # msgspec looks for a member that is out of order by a linear search
_MAX_RECORDS = 64
_MAX_DEPTH = 12


class Shape(NamedTuple):
    type: Any
    inner: tuple["Shape | None", ...] = ()  # of the fields, of the items, or of the branch that is not null
    tagged: Any = None  # for an optional scalar, the struct that holds it when it comes with its tag


_SCALARS = {
    kind: Shape(type)
    for kind, type in {
        "string": str,
        "boolean": bool,
        "int": int,
        "float": float,
        "double": float,
    }.items()
}
_INTEGER_OR_TEXT = Shape(int | str)  # a long may be quoted, and a date or time may be text


@cache
def _optional_scalar(kind: str, scalar: Shape) -> Shape:
    members = [("content", scalar.type)]
    tagged: Any = defstruct("Tagged", members, rename={"content": kind}, forbid_unknown_fields=True, gc=False)
    return Shape(scalar.type | tagged | None, (scalar,), tagged)


def absent_value(field: Field, defaults: Defaults) -> Any:
    """What a missing member is read as: None where that writes the same bytes, which saves a check."""
    usable = defaults.of(field) is not None
    return None if usable and (field.default is None or field.default is MISSING) else MISSING


class Shapes:
    def __init__(self, defaults: Defaults, rules: Rules) -> None:
        self._defaults = defaults
        self._ignore_unknown = rules.ignore_unknown_fields
        self._null_is_empty = rules.null_is_empty
        self._records: dict[Node, Shape | None] = {}
        self._enums: dict[Node, Shape] = {}
        self.most_optional_fields = 0  # in one nested record; each takes a slot, even when it is left out

    def of(self, node: Node, depth: int = 0) -> Shape | None:
        if depth > _MAX_DEPTH:
            return None
        if node.kind == "record":
            return self._record(node, depth)
        if node.kind == "union":
            return self._optional(node, depth)
        if node.children:
            inner = self.of(node.children[0], depth + 1)
            item: Any = inner.type if inner else Any
            collection: Any = list[item] if node.kind == "array" else dict[str, item]
            return Shape(collection | None if self._null_is_empty else collection, (inner,))
        if node.kind == "enum":  # msgspec finds a literal without making a string
            shape = Shape(Literal[node.symbols] if 0 < len(node.symbols) <= MAX_FIELDS else str)
            return self._enums.setdefault(node, shape)  # the uses of one shape can share a function
        if node.kind in _SCALARS and not (node.kind == "int" and node.logical):
            return _SCALARS[node.kind]
        return None

    def _record(self, node: Node, depth: int) -> Shape | None:
        if node not in self._records and len(node.fields) <= MAX_FIELDS and len(self._records) < _MAX_RECORDS:
            self._records[node] = None  # for a record that holds itself
            inner = tuple(self.of(field.type, depth + 1) for field in node.fields)
            members: list[Any] = []
            for index, (field, shape) in enumerate(zip(node.fields, inner, strict=True)):
                default = () if field.required else (absent_value(field, self._defaults),)
                members.append((f"f{index}", shape.type if shape else Any, *default))
            if depth:
                optional = sum(not field.required for field in node.fields)
                self.most_optional_fields = max(self.most_optional_fields, optional)
            struct = defstruct(
                "Record",
                members,
                rename={f"f{index}": field.name for index, field in enumerate(node.fields)},
                forbid_unknown_fields=not self._ignore_unknown,
                kw_only=True,
                gc=False,
            )
            self._records[node] = Shape(struct, inner)
        return self._records.get(node)

    def _optional(self, union: Node, depth: int) -> Shape | None:
        """Only for null and one other branch, and only if msgspec cannot misread a tagged value."""
        branch = only_branch(union)
        if branch is None or not union.nullable:
            return None
        if branch.kind in _SCALARS or branch.kind == "long":
            return _optional_scalar(branch.kind, self.of(branch, depth) or _INTEGER_OR_TEXT)
        if branch.kind == "record":
            if self._ignore_unknown or tags_of(union).keys() & {field.name for field in branch.fields}:
                return None
        elif branch.kind != "array":
            return None
        inner = self.of(branch, depth + 1)
        return Shape(inner.type | None, (inner,)) if inner else None
