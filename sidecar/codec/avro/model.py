"""A parsed Avro schema: a graph of nodes, in which every use of a named type is the same node."""

import math
from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
MISSING: Any = object()  # no default in a schema, or no such member in a value


@dataclass(eq=False, repr=False, slots=True)
class Field:
    name: str
    type: "Node"
    default: Any  # as JSON, or MISSING
    properties: dict[str, Any]

    @property
    def required(self) -> bool:
        return self.default is MISSING and not self.type.nullable


@dataclass(eq=False, repr=False, slots=True)
class Node:
    kind: str  # a primitive's name, or record, enum, fixed, array, map or union
    name: str = ""  # the full name of a record, enum or fixed
    logical: str | None = None  # only one that is known, and valid on this type
    precision: int = 0
    scale: int = 0
    size: int = 0
    symbols: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()
    children: tuple["Node", ...] = ()  # a union's branches, or the one type inside an array or map
    properties: dict[str, Any] = field(default_factory=dict)  # attributes that do not change the layout
    record_weight: float = math.inf

    @property
    def tag(self) -> str:
        """What names this type as a union's branch."""
        return self.name or self.kind

    @property
    def nullable(self) -> bool:
        return self.kind == "null" or (self.kind == "union" and any(b.kind == "null" for b in self.children))

    @property
    def weight(self) -> float:
        """How many values the smallest value of this type holds; infinite if it must hold itself."""
        if self.kind == "union":
            return min((branch.weight for branch in self.children), default=math.inf)
        return self.record_weight if self.kind == "record" else 1
