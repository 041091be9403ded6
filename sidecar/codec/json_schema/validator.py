"""Nodes to jsonschema-rs validators.

The library gets one document, written afresh from the nodes, with only local references. So it has nothing
to fetch, and it checks exactly the graph that the limits were measured on.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from jsonschema_rs import Draft202012, FancyRegexOptions, JsonTextValidator, ValidationError

from sidecar.codec.json_schema.distinct import LONG_ARRAY, Distinct
from sidecar.codec.json_schema.drafts import Draft
from sidecar.codec.json_schema.nodes import CHOICES, UNEVALUATED, Node
from sidecar.errors import BadSchema

_ASSERTIONS = {
    *("type", "enum", "const", "format", "pattern", "minLength", "maxLength"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}
_CLOSING = {"additionalProperties", "unevaluatedProperties"}
_NEGATING = ("not", "if", "oneOf", "contains")
_UNIQUE_ITEMS = {"if": {"maxItems": LONG_ARRAY}, "then": {"uniqueItems": True}, "else": {"distinct": True}}
_DRAFT_4 = "http://json-schema.org/draft-04/schema#"
# A look-around that is tried at every position takes time quadratic in the string's length.
_SLOW_PATTERN = re.compile(r"(?!\^).*\(\?<?[=!]", re.DOTALL)
MAX_SLOW_STRING = 4096  # characters
TOO_LONG = "long"  # the definition that a longer string fails


def compile_batch_validator(root: Node) -> Callable[[bytes], bool]:
    """Whether each item of a JSON array is null or fits. Raises ValueError if one is nested too deeply."""
    writer = _Writer(root, opaque_choices=False)
    return writer.compile(items={"if": {"type": "null"}, "else": _refer(root)}).is_valid


def compile_probe(root: Node) -> JsonTextValidator:
    """Finds errors in `{"<number>": value}`, where the number is the root's or that of a choice's branch.

    For a failed anyOf or oneOf the library gathers every error of every branch, which can take exponential
    time and memory. Here it fails bare, and the error's schema path starts with `$defs/<keyword>-<number>`.
    That of an unknown member starts with `$defs/<number>`.
    """
    return _Writer(root, opaque_choices=True).compile()


def check_assertions(node: Node, assertions: dict[str, Any]) -> None:
    """Raises BadSchema, naming the node, if the library cannot compile these keywords."""
    try:
        _compile(assertions)
    except ValidationError as error:
        keyword = error.instance_path[0] if error.instance_path else "keyword"
        reason = 'expected "string", "integer", "object" or another JSON type' if keyword == "type" else ""
        raise node.fault(f"bad {keyword}: {reason or _shorten(error.message)}") from None
    except ValueError:
        raise node.fault("a constant is nested too deeply") from None


class _Writer:
    def __init__(self, root: Node, *, opaque_choices: bool) -> None:
        self._nodes = list(root.reachable())
        self._opaque_choices = opaque_choices
        self._definitions: dict[str, object] = {}
        self._entries = {root} if opaque_choices else set()  # listed under the document's `properties`
        # With unevaluated*, the library runs a subschema twice at each level unless it remembers the
        # verdict, and it remembers only for a definition that is referred to from two places.
        runs_twice = any(UNEVALUATED & node.subschemas.keys() for node in self._nodes)
        for node in self._nodes:
            if runs_twice:
                self._entries.update(node.in_place(), node.each("contains"))
                if UNEVALUATED & node.subschemas.keys():
                    self._entries.add(node)
            if opaque_choices:
                self._entries.update(*map(node.each, CHOICES))
        self._defined = {root, *self._entries, *(to for node in self._nodes for to in node.each("$ref"))}
        if opaque_choices:
            self._defined.update(node for node in self._nodes if _CLOSING & node.subschemas.keys())

    @cached_property
    def _negated(self) -> set[Node]:
        """Nodes whose failure can let a value pass, and so must never fail for a limit of ours."""
        found = {to for node in self._nodes for how in _NEGATING for to in node.each(how)}
        pending = list(found)
        for node in pending:
            children = {to for how in node.subschemas for to in node.each(how)} - found
            found |= children
            pending += children
        return found

    def compile(self, **keywords: object) -> JsonTextValidator:
        entries = {str(node.number): _refer(node) for node in self._nodes if node in self._entries}
        for node in self._nodes:
            if node in self._defined:
                self._definitions[str(node.number)] = self._write(node)
        try:
            return _compile({**keywords, "properties": entries, "$defs": self._definitions})
        except ValueError as error:
            for node in self._nodes:  # to say where, in the sender's own terms
                check_assertions(node, _assertions(node))
            raise BadSchema(f"the JSON Schema is not valid: {_shorten(str(error))}") from None

    def _write(self, node: Node) -> object:
        if isinstance(node.source, bool):
            return node.source
        schema = _assertions(node)
        also: list[object] = []
        for keyword, group in node.subschemas.items():
            written = {
                step: _refer(child) if child in self._defined else self._write(child)
                for step, child in group.items()
            }
            if keyword in ("$ref", "allOf"):
                also.extend(written.values())
            elif keyword in CHOICES and self._opaque_choices:
                name = f"{keyword}-{node.number}"
                self._definitions[name] = {"if": {keyword: list(written.values())}, "else": False}
                also.append({"$ref": f"#/$defs/{name}"})
            elif keyword == "contains" and group[None] in self._entries:
                schema[keyword] = {"allOf": [written[None]] * 2}  # an entry is not enough here
            elif None in written:
                schema[keyword] = written[None]
            else:
                schema[keyword] = list(written.values()) if 0 in written else written
        if schema.get("uniqueItems") is True and node not in self._negated:
            del schema["uniqueItems"]
            also.append(_UNIQUE_ITEMS)
        if _SLOW_PATTERN.match(str(schema.get("pattern"))) and node not in self._negated:
            self._definitions[TOO_LONG] = {"not": {}}
            short, long = {"pattern": schema.pop("pattern")}, {"$ref": f"#/$defs/{TOO_LONG}"}
            also.append({"if": {"maxLength": MAX_SLOW_STRING}, "then": short, "else": long})
        if node.draft == Draft.V4 and "integer" in str(schema.get("type")):
            also.insert(0, {"$schema": _DRAFT_4, "type": schema.pop("type")})  # where 1.0 is no integer
        if len(also) == 1 and not schema:
            return also[0]
        return schema | {"allOf": also} if also else schema


def _compile(schema: dict[str, Any]) -> JsonTextValidator:
    return JsonTextValidator(
        schema,
        draft=Draft202012,
        offline=True,
        validate_formats=True,
        pattern_options=FancyRegexOptions(backtrack_limit=10_000),
        keywords={"distinct": Distinct},
    )


def _refer(node: Node) -> dict[str, str]:
    return {"$ref": f"#/$defs/{node.number}"}


def _assertions(node: Node) -> dict[str, Any]:
    return {keyword: value for keyword, value in node.keywords.items() if keyword in _ASSERTIONS}


def _shorten(message: str) -> str:
    line = message.partition("\n")[0]
    return line if len(line) <= 200 else f"{line[:100]}...{line[-100:]}"
