"""A schema as a graph of subschemas, in the keywords of draft 2020-12, with every reference followed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sidecar.codec.json_schema.drafts import Draft
from sidecar.errors import BadSchema, quote

MAX_SUBSCHEMAS = 25_000

Step = str | int | None  # a subschema's name or position under its keyword; None if it is the only one

CHOICES = ("anyOf", "oneOf")
UNEVALUATED = {"unevaluatedProperties", "unevaluatedItems"}
# Keywords whose subschemas apply to the value itself, and not to a part of it.
_IN_PLACE = {*CHOICES, "$ref", "allOf", "not", "if", "then", "else", "dependentSchemas"}


@dataclass(eq=False, repr=False, slots=True)
class Node:
    number: int
    source: Any  # as it was written
    draft: Draft
    resource: int  # the number of the nearest node around it that is a document or has an $id
    parent: "Node | None"
    label: str  # the pointer from its parent, or its document's name
    keywords: dict[str, Any] = field(default_factory=dict)
    # Under "$ref" are the targets of $ref and $dynamicRef.
    subschemas: dict[str, dict[Step, "Node"]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.number >= MAX_SUBSCHEMAS:
            raise BadSchema(f"the JSON Schema is too large; the limit is {MAX_SUBSCHEMAS:,} subschemas")

    def one(self, keyword: str, step: Step = None) -> "Node | None":
        return self.subschemas.get(keyword, {}).get(step)

    def each(self, keyword: str) -> list["Node"]:
        return list(self.subschemas.get(keyword, {}).values())

    def name_patterns(self) -> list[str]:
        return list(map(str, self.subschemas.get("patternProperties", ())))

    def in_place(self) -> list["Node"]:
        return [node for keyword in self.subschemas if keyword in _IN_PLACE for node in self.each(keyword)]

    def conjuncts(self) -> list["Node"]:
        """This node, and those that a value must fit with it whatever the value is."""
        return list(self.reachable("$ref", "allOf"))

    def reachable(self, *through: str) -> Iterator["Node"]:
        """Each node once, through these keywords or else through all."""
        seen = {self}
        pending = [self]
        for node in pending:
            yield node
            for keyword in through or node.subschemas:
                for child in node.each(keyword):
                    if child not in seen:
                        seen.add(child)
                        pending.append(child)

    def fault(self, problem: str, remedy: str = "") -> BadSchema:
        labels = []
        node: Node | None = self
        while node:
            labels.append(node.label)
            node = node.parent
        return BadSchema(
            f"the JSON Schema at {quote(''.join(reversed(labels)), 200)}: {problem}", remedy=remedy
        )
