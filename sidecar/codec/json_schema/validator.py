"""Nodes to jsonschema-rs validators.

The library gets one document, written afresh from the nodes, with only local references. So it has nothing
to fetch, and it checks exactly the graph that the limits were measured on.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jsonschema_rs import Draft202012, JsonTextValidator, ValidationError
from msgspec import Raw

from sidecar.codec.json_schema import patterns
from sidecar.codec.json_schema.drafts import Draft
from sidecar.codec.json_schema.keywords import KEYWORDS, PATTERN_OPTIONS, UNIQUE_ITEMS
from sidecar.codec.json_schema.nodes import CHOICES, UNEVALUATED, Node
from sidecar.errors import BadSchema, quote

_ASSERTIONS = {
    *("type", "enum", "const", "format", "pattern", "minLength", "maxLength"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}
_CLOSING = {"additionalProperties", "unevaluatedProperties"}
_PARTS = ("properties", "additionalProperties", "prefixItems", "items")
_DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def compile_batch_validator(root: Node) -> tuple[Callable[[bytes], bool], bool]:
    """Tells whether each item of a JSON array is null or fits, or raises ValueError if one nests too deeply.

    With it comes whether the schema needs keywords of our own.
    """
    writer = _Writer(root)
    validator = writer.compile(items={"if": {"type": "null"}, "else": _refer(root)})
    return validator.is_valid, writer.used_own_keywords


def compile_part_validator(root: Node) -> Callable[[Node, Sequence[Raw]], bool]:
    """Tells whether all of some values fit one of the nodes."""
    writer = _Writer(root, define_all=True)
    lists = {str(node.number): {"items": _refer(node)} for node in root.reachable()}
    is_valid = writer.compile(additionalProperties={"properties": lists}).is_valid
    return lambda node, values: is_valid(b'{"parts":{"%d":[%s]}}' % (node.number, b",".join(values)))


def compile_probe(root: Node) -> JsonTextValidator:
    """Finds errors in `{"<number>": value}`, where the number is the root's, a choice's branch's or a part's.

    For a failed anyOf or oneOf the library gathers every error of every branch, which can take exponential
    time and memory. Here it fails bare, and the error's schema path starts with `$defs/<keyword>-<number>`.
    So do `pattern` and `uniqueItems`, which we restate. That of an unknown member starts with
    `$defs/<number>`.
    """
    return _Writer(root, opaque=True).compile()


def check_pattern(node: Node, pattern: str, *, is_name: bool) -> None:
    """Raises BadSchema, naming the node, if the pattern cannot be compiled."""
    try:
        _compile({"pattern": patterns.translate(pattern)} if is_name else patterns.keywords_for(pattern))
    except ValidationError:
        reason = "it is too large, or names a Unicode property that we do not know"
        raise node.fault(f"bad pattern {quote(pattern)}: {reason}") from None
    except ValueError as error:
        raise node.fault(f"bad pattern {quote(pattern)}: {error}") from None


def _check_assertions(node: Node, assertions: dict[str, Any]) -> None:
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
    def __init__(self, root: Node, *, opaque: bool = False, define_all: bool = False) -> None:
        self.used_own_keywords = False
        self._nodes = list(root.reachable())
        self._opaque = opaque
        self._definitions: dict[str, object] = {}
        self._entries = {root} if opaque else set()  # listed under the document's `properties`
        # With unevaluated*, the library runs a subschema twice at each level unless it remembers the
        # verdict, and it remembers only for a definition that is referred to from two places.
        runs_twice = any(UNEVALUATED & node.subschemas.keys() for node in self._nodes)
        for node in self._nodes:
            if runs_twice:
                self._entries.update(node.in_place(), node.each("contains"))
                if UNEVALUATED & node.subschemas.keys():
                    self._entries.add(node)
            if opaque:
                self._entries.update(*map(node.each, CHOICES))
                self._entries.update(to for how in _PARTS for to in node.each(how) if to.source is not False)
        self._defined = {root, *self._entries, *(to for node in self._nodes for to in node.each("$ref"))}
        if opaque:
            self._defined.update(node for node in self._nodes if _CLOSING & node.subschemas.keys())
        if define_all:
            self._defined.update(self._nodes)

    def compile(self, **keywords: object) -> JsonTextValidator:
        entries = {str(node.number): _refer(node) for node in self._nodes if node in self._entries}
        for node in self._nodes:
            if node in self._defined:
                self._definitions[str(node.number)] = self._write(node)
        try:
            return _compile({**keywords, "properties": entries, "$defs": self._definitions}, self._opaque)
        except ValueError as error:
            for node in self._nodes:  # to say where, in the sender's own terms
                _check_assertions(node, _assertions(node))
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
            elif keyword in CHOICES and self._opaque:
                also.append(self._bare(node, keyword, {keyword: list(written.values())}))
            elif keyword == "patternProperties":
                schema[keyword] = _translate_names(written)
            elif keyword == "contains" and group[None] in self._entries:
                schema[keyword] = {"allOf": [written[None]] * 2}  # an entry is not enough here
            elif None in written:
                schema[keyword] = written[None]
            else:
                schema[keyword] = list(written.values()) if 0 in written else written
        if schema.get("uniqueItems") is True:
            del schema["uniqueItems"]
            self.used_own_keywords = True
            also.append(self._bare(node, "uniqueItems", UNIQUE_ITEMS))
        if isinstance(pattern := node.keywords.get("pattern"), str):
            restated = patterns.keywords_for(pattern)
            self.used_own_keywords |= "if" in restated
            if self._opaque or "pattern" not in restated:
                also.append(self._bare(node, "pattern", restated))
            else:
                schema |= restated
        if node.draft == Draft.V4 and "integer" in str(schema.get("type")):
            also.insert(0, {"$schema": _DRAFT_4, "type": schema.pop("type")})  # where 1.0 is no integer
        if len(also) == 1 and not schema:
            return also[0]
        if also:
            schema["allOf"] = also
        if slow := list(filter(patterns.needs_backtracking, schema.get("patternProperties", ()))):
            self.used_own_keywords = True
            return {"allOf": [*({"propertyNames": {"backtrackedName": pattern}} for pattern in slow), schema]}
        return schema

    def _bare(self, node: Node, keyword: str, schema: dict[str, Any]) -> dict[str, Any]:
        """The schema, which in a probe fails under the name of the node's keyword and with no detail."""
        if not self._opaque:
            return schema
        self._definitions[f"{keyword}-{node.number}"] = {"if": schema, "else": False}
        return {"$ref": f"#/$defs/{keyword}-{node.number}"}


def _translate_names(subschemas: dict[Any, object]) -> dict[str, object]:
    translated: dict[str, object] = {}
    for pattern, schema in subschemas.items():
        text = patterns.translate(pattern)
        translated[text] = {"allOf": [translated[text], schema]} if text in translated else schema
    return translated


def _compile(schema: dict[str, Any], masked: bool = False) -> JsonTextValidator:
    return JsonTextValidator(
        schema,
        draft=Draft202012,
        offline=True,
        mask="the value" if masked else None,  # or else each error's messages hold copies of it
        validate_formats=True,
        pattern_options=PATTERN_OPTIONS,
        keywords=KEYWORDS,
    )


def _refer(node: Node) -> dict[str, str]:
    return {"$ref": f"#/$defs/{node.number}"}


def _assertions(node: Node) -> dict[str, Any]:
    """Those that the library takes as they are. A pattern that is no string is left for it to refuse."""
    return {
        keyword: value
        for keyword, value in node.keywords.items()
        if keyword in _ASSERTIONS and not (keyword == "pattern" and isinstance(value, str))
    }


def _shorten(message: str) -> str:
    line = message.partition("\n")[0]
    return line if len(line) <= 200 else f"{line[:100]}...{line[-100:]}"
