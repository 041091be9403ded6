"""A JSON Schema of any draft, with its references, as a type that takes exactly the same values."""

from typing import Any

from sidecar.codec.json_schema import load
from sidecar.codec.json_schema.nodes import CHOICES, UNEVALUATED, Node
from sidecar.config import TopicSettings
from sidecar.core import Rules, Schema
from sidecar.openapi.derived import Derived
from sidecar.openapi.types import (
    MAX_NAME_LENGTH,
    Components,
    Type,
    checked,
    dump,
    is_plain,
    object_of,
    omissible,
    untyped,
)

_ASSERTIONS = (
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
    *("type", "enum", "const", "format", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"),
    *("uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
)
_OTHER_MEMBERS: tuple[str, ...] = ("patternProperties", "additionalProperties")
# The formats that generators may see; others, such as `binary`, would change what they send.
_STRING_FORMATS = ("date-time", "date", "uuid")
# Left to themselves, they choose 32 bits.
_NUMBER_FORMATS = {"integer": "int64", "number": "double"}


def derive(
    schema: Schema, settings: TopicSettings, components: Components, prefix: str, name: str
) -> Derived:
    root = load(schema, Rules(check_formats=settings.check_formats))
    return Derived(_Deriver(root, components, prefix, name).type_of(root, name))


class _Deriver:
    def __init__(self, root: Node, components: Components, prefix: str, name: str) -> None:
        nodes = list(root.reachable())
        self._names = {to: f"{prefix} {_title(to)}" for node in nodes for to in node.each("$ref")}
        if root in self._names:
            self._names[root] = name
        self._tracks_evaluated = any(UNEVALUATED & node.subschemas.keys() for node in nodes)
        self._components = components
        self._with_members: dict[Node, bool] = {}
        self._with_shape: dict[Node, bool] = {}

    def type_of(self, node: Node, place: str) -> Type:
        """`place` names the type if it needs a name and has none."""
        if not self._has_shape(node):
            return untyped(_as_object(self._exact(node)))
        place = self._names.get(node, place)[:MAX_NAME_LENGTH]
        is_class = node.each("properties") or len(_parts(node)) > 1 or _plain_symbols(node)
        if node in self._names or is_class or len(_alternatives(node)) > 1:
            return self._components.define(node, place, lambda: omissible(self._shown(node, place)))
        return self._shown(node, place)

    def _shown(self, node: Node, place: str) -> Type:
        """Takes out of the node's keywords those that generators can use, and leaves the rest as rules."""
        rules, below = self._own_keywords(node), dict(node.subschemas)
        kind = _kind(node)
        type: Type = {}
        if symbols := _plain_symbols(node):
            type = {"type": "string", "enum": symbols}
            rules.pop("enum" if "enum" in rules else "const", None)
            if rules.get("type") == "string":
                del rules["type"]
        elif self._is_merged(node):
            parts = [self.type_of(part, f"{place} part") for part in _parts(node)]
            below = {keyword: group for keyword, group in below.items() if keyword not in ("$ref", "allOf")}
            if "properties" in below:  # generators drop what stands beside an allOf
                parts.append(self._object(node, place, rules, below))
            type = parts[0] if len(parts) == 1 and not rules and not below else {"allOf": parts}
        elif alternatives := _alternatives(node):
            keyword = next(keyword for keyword in CHOICES if keyword in below)
            type[keyword] = [
                self._exact(branch)
                if branch.keywords.get("type") == "null"
                else self.type_of(branch, f"{place} {_title(branch)}" if len(alternatives) > 1 else place)
                for branch in below.pop(keyword).values()
            ]
        elif kind == "object":
            type = self._object(node, place, rules, below)
        elif kind == "array":
            if "items" in below and "prefixItems" not in below:
                type["items"] = self.type_of(below.pop("items")[None], f"{place} item")
            elif not self._tracks_evaluated:
                type["items"] = untyped()
        elif kind in _NUMBER_FORMATS:
            type["format"] = _NUMBER_FORMATS[kind]
        elif kind == "string" and rules.get("format") in _STRING_FORMATS:
            type["format"] = rules.pop("format")
        if kind and not symbols and not type.keys() & {"$ref", "allOf", *CHOICES} and "type" in rules:
            type = {"type": rules.pop("type")} | type
        rules = self._applicators(below, rules)
        # An `if` cannot see what the keywords beside it have evaluated, but they can see what it has.
        last = {keyword: rules.pop(keyword) for keyword in sorted(UNEVALUATED) if keyword in rules}
        return checked(type, rules) | last

    def _has_shape(self, node: Node) -> bool:
        """Whether a generator could make more of it than "any JSON"."""
        if node not in self._with_shape:
            inner = _parts(node) if self._is_merged(node) else _alternatives(node)
            if _plain_symbols(node) or inner:
                self._with_shape[node] = bool(_plain_symbols(node)) or all(map(self._has_shape, inner))
            else:
                is_typed = "type" in node.keywords or any(
                    map(is_plain, node.subschemas.get("properties", ()))
                )
                self._with_shape[node] = is_typed and _kind(node) is not None
        return self._with_shape[node]

    def _is_merged(self, node: Node) -> bool:
        """Whether it is one other type, or objects whose members make up one class."""
        parts, kind = _parts(node), _kind(node)
        if len(parts) == 1 and kind is None:
            return True
        return bool(parts) and kind in (None, "object") and all(map(self._has_members, parts))

    def _has_members(self, node: Node) -> bool:
        if node not in self._with_members:
            self._with_members[node] = bool(node.each("properties")) or any(
                map(self._has_members, _parts(node))
            )
        return self._with_members[node]

    def _object(self, node: Node, place: str, rules: Type, below: dict[str, dict[Any, Node]]) -> Type:
        """It has no `type` unless the node has that one."""
        members = {
            name: self.type_of(member, f"{place} {name}")
            for name, member in below.pop("properties", {}).items()
        }
        others = {keyword: below.pop(keyword) for keyword in _OTHER_MEMBERS if keyword in below}
        if members or "patternProperties" in others:
            type = object_of(members, dict.fromkeys(rules.pop("required", ())), self._applicators(others, {}))
        elif others:
            values = others["additionalProperties"][None]
            is_flag = isinstance(values.source, bool)
            type = {
                "additionalProperties": values.source if is_flag else self.type_of(values, f"{place} entry")
            }
        else:
            type = {} if self._tracks_evaluated else {"additionalProperties": True}
        if node.keywords.get("type") != "object":
            type.pop("type", None)
        return type

    def _exact(self, node: Node) -> Any:
        """The node for validators alone."""
        if node not in self._names:
            return self._spelled_out(node)
        if self._has_shape(node):
            return self.type_of(node, "")
        return self._components.define(
            node, self._names[node], lambda: untyped(_as_object(self._spelled_out(node)))
        )

    def _spelled_out(self, node: Node) -> Any:
        if isinstance(node.source, bool):
            return node.source
        return self._applicators(node.subschemas, self._own_keywords(node))

    def _own_keywords(self, node: Node) -> Type:
        own = {keyword: node.keywords[keyword] for keyword in _ASSERTIONS if keyword in node.keywords}
        text = dump(own)
        self._components.spend(len(text) // 2)  # now, since dynamic scopes can copy a node many times
        if b'"$ref"' in text:
            constants = [[own.pop("const")]] if "const" in own else []
            constants += [own.pop("enum")] if "enum" in own else []
            if constants:
                spelled = [{"anyOf": list(map(_only, values))} for values in constants]
                own["allOf"] = [{"not": {"not": each}} for each in spelled]  # which evaluates no member
        return own

    def _applicators(self, below: dict[str, dict[Any, Node]], written: Type) -> Type:
        """Adds them to the keywords that are written already."""
        for keyword, group in below.items():
            each = {step: self._exact(child) for step, child in group.items()}
            if keyword in ("$ref", "allOf"):
                written.setdefault("allOf", []).extend(map(_as_object, each.values()))
            elif None in each:
                written[keyword] = each[None]
            else:
                written[keyword] = list(map(_as_object, each.values())) if 0 in each else each
        return written


def _as_object(schema: Type | bool) -> Type:
    """openapi-typescript fails on true or false in a list of schemas."""
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def _title(node: Node) -> str:
    """A definition's name, else its title, else its document's name or its position."""
    title = node.keywords.get("title")
    if isinstance(title, str) and not node.label.startswith(("/$defs/", "/definitions/")):
        return title
    return node.label.removesuffix("#").rpartition("/")[2].removesuffix(".json")


def _kind(node: Node) -> str | None:
    """The one JSON type that the node itself asks for, null apart."""
    stated = node.keywords.get("type", ["object"] if "properties" in node.subschemas else [])
    kinds = [kind for kind in ([stated] if isinstance(stated, str) else stated) if kind != "null"]
    return kinds[0] if len(kinds) == 1 else None


def _target(node: Node) -> Node:
    """What a node stands for, if it has no type of its own and refers to one other."""
    while "type" not in node.keywords and _kind(node) is None and len(parts := _parts(node)) == 1:
        node = parts[0]
    return node


def _parts(node: Node) -> list[Node]:
    return [*node.each("$ref"), *node.each("allOf")]


def _alternatives(node: Node) -> list[Node]:
    """The branches other than null, of a choice whose branches would each get a type of their own."""
    choices = [keyword for keyword in CHOICES if keyword in node.subschemas]
    if len(choices) != 1 or _kind(node) or _parts(node):
        return []
    branches = [each for each in node.each(choices[0]) if each.keywords.get("type") != "null"]
    targets = list(map(_target, branches))
    kinds = {target if target.each("properties") else _kind(target) for target in targets}
    return branches if len(branches) == 1 or (None not in kinds and len(kinds) == len(branches)) else []


def _plain_symbols(node: Node) -> list[str]:
    keywords = node.keywords
    symbols = keywords.get("enum", [keywords["const"]] if "const" in keywords else [])
    return list(dict.fromkeys(symbols)) if all(map(is_plain, symbols)) else []


def _only(value: object) -> Type:
    """In place of a constant that holds "$ref", which some tools would follow even there."""
    if isinstance(value, dict):
        members = {name: _only(member) for name, member in value.items()}
        return {"type": "object", "properties": members, "required": list(value), "maxProperties": len(value)}
    if isinstance(value, list) and value:
        return {
            "type": "array",
            "prefixItems": list(map(_only, value)),
            "minItems": len(value),
            "items": False,
        }
    return {"const": value}
