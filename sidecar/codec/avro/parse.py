"""Schema text to nodes, refusing what is not Avro or is too large to compile."""

import math
import re
from typing import Any

import msgspec

from sidecar.codec.avro.model import MISSING, PRIMITIVES, Field, Node
from sidecar.codec.values import MAX_DEPTH, UNREADABLE, describe, read_exact_json, without_comments
from sidecar.core import Schema
from sidecar.errors import BadSchema, quote, suggest

MAX_TYPES = 100_000  # written in a schema and its references
MAX_WEIGHT = 1_000_000  # values in the smallest possible record

# Wider than the specification, since registries hold names such as "db-1.Outer$Inner".
_NAME = re.compile(r"[\w$@.-]+").fullmatch
_LAYOUT = frozenset({"type", "name", "namespace", "fields", "symbols", "items", "values", "size", "doc"})
_LOGICAL_KINDS = {
    "decimal": ("bytes", "fixed"),
    "big-decimal": ("bytes",),
    "uuid": ("string", "fixed"),
    "duration": ("fixed",),
    "date": ("int",),
    "time-millis": ("int",),
    "time-micros": ("long",),
    **{
        f"{local}timestamp-{unit}": ("long",)
        for local in ("", "local-")
        for unit in ("millis", "micros", "nanos")
    },
}


def parse(schema: Schema) -> Node:
    parser = _Parser()
    for name, reference in schema.dependencies():
        parser.document(reference.text, f"the Avro schema's reference {quote(name)}")
    root = parser.document(schema.text, "the Avro schema")
    _weigh(parser.records)
    return root


class _Parser:
    def __init__(self) -> None:
        self.records: list[Node] = []  # each after the records defined inside it
        self._named: dict[str, Node] = {}
        self._definitions: dict[str, Any] = {}
        self._inherited: dict[str, Any] = {}  # the definitions of earlier documents
        self._unnamed: dict[object, Node] = {}  # equal types share a node, and so share generated code
        self._types = 0
        self._where = ""

    def document(self, text: str, title: str) -> Node:
        self._inherited |= self._definitions
        self._definitions, self._where = {}, ""
        try:
            return self._type(read_exact_json(without_comments(text.removeprefix("\ufeff"))), "", 0)
        except RecursionError:
            raise BadSchema(f"{title} is nested more than {MAX_DEPTH} levels deep") from None
        except (*UNREADABLE, UnicodeError) as error:
            reason = error if isinstance(error, msgspec.DecodeError) else "it holds an unreadable value"
            raise BadSchema(f"{title} is not valid JSON: {reason}") from None
        except BadSchema as error:
            raise BadSchema(
                f"{title} is not valid{self._where}: {error.problem}", remedy=error.remedy
            ) from None

    def _type(self, spec: Any, namespace: str, depth: int) -> Node:
        self._types += 1
        if self._types > MAX_TYPES:
            raise BadSchema(f"it has more than {MAX_TYPES} types")
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(spec, list):
            return self._union([self._type(branch, namespace, depth + 1) for branch in spec])
        if isinstance(spec, str):
            return self._share(Node(spec)) if spec in PRIMITIVES else self._look_up(spec, namespace)
        if not isinstance(spec, dict):
            raise BadSchema(f"expected a type's name, an object or a union, got {describe(spec)}")
        kind = _member(spec, "type", str, "a type's name")
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(spec, namespace, depth)
        if kind in ("array", "map"):
            inner = _member(spec, "items" if kind == "array" else "values", object, "a type")
            return self._share(
                _annotate(Node(kind, children=(self._type(inner, namespace, depth + 1),)), spec)
            )
        if kind in PRIMITIVES:
            return self._share(_annotate(Node(kind), spec))
        return self._look_up(kind, namespace)

    def _share(self, node: Node) -> Node:
        return self._unnamed.setdefault((node.kind, node.children, repr(node.properties)), node)

    def _look_up(self, name: str, namespace: str) -> Node:
        qualified = name if "." in name else f"{namespace}.{name}"
        node = self._named.get(qualified.removeprefix(".")) or self._named.get(name)
        if node is None:
            hint = suggest(name, [*PRIMITIVES, *self._named])
            raise BadSchema(
                f"unknown type {quote(name)}", remedy=hint or "define it first, or add a reference"
            )
        return node

    def _union(self, branches: list[Node]) -> Node:
        if any(branch.kind == "union" for branch in branches):
            raise BadSchema("a union cannot hold another union directly")
        _refuse_repeats([branch.tag for branch in branches], "the union's branch")
        return self._share(Node("union", children=tuple(branches)))

    def _define(self, spec: dict[str, Any], namespace: str, depth: int) -> Node:
        name = _full_name(spec, namespace)
        if name in self._named:
            if self._inherited.get(name) == spec:
                return self._named[name]
            raise BadSchema(
                f"the type {quote(name)} is defined twice", remedy="after the first, use only its name"
            )
        node = self._named[name] = Node("record" if spec["type"] == "error" else spec["type"], name)
        self._definitions[name] = spec
        outer, self._where = self._where, f" in {quote(name)}"
        if node.kind == "fixed":
            node.size = _member(spec, "size", int, "a number of bytes")
            if isinstance(node.size, bool) or not 0 <= node.size < 2**31:
                raise BadSchema(f'"size" must be a number of bytes, got {describe(node.size)}')
        elif node.kind == "enum":
            node.symbols = tuple(_name(s, "symbol") for s in _member(spec, "symbols", list, "an array"))
            _refuse_repeats(node.symbols, "the symbol")
        else:
            node.fields = tuple(
                [self._field(f, name, depth) for f in _member(spec, "fields", list, "an array")]
            )
            self._where = f" in {quote(name)}"
            _refuse_repeats([field.name for field in node.fields], "the field")
            self.records.append(node)
        self._where = outer
        return _annotate(node, spec)

    def _field(self, spec: object, record: str, depth: int) -> Field:
        self._where = f" in {quote(record)}"
        if not isinstance(spec, dict):
            raise BadSchema(f"expected an object for each field, got {describe(spec)}")
        name = _name(_member(spec, "name", str, "a field's name"), "field name")
        self._where = f" in the field {quote(name)} of {quote(record)}"
        node = self._type(_member(spec, "type", object, "a type"), record.rpartition(".")[0], depth + 1)
        properties = {key: value for key, value in spec.items() if key not in ("name", "type", "doc")}
        return Field(name, node, spec.get("default", MISSING), properties)


def _member(spec: dict[str, Any], key: str, kind: type, what: str) -> Any:
    if key not in spec:
        raise BadSchema(f'"{key}" is missing; it must be {what}')
    if not isinstance(spec[key], kind):
        raise BadSchema(f'"{key}" must be {what}, got {describe(spec[key])}')
    return spec[key]


def _name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME(name):
        raise BadSchema(f"expected a {what} of letters, digits and underscores, got {describe(name)}")
    return name


def _full_name(spec: dict[str, Any], namespace: str) -> str:
    name = _name(_member(spec, "name", str, "the type's name"), "name")
    if "." not in name:
        if spec.get("namespace") is not None:
            namespace = "" if spec["namespace"] == "" else _name(spec["namespace"], "namespace")
        name = f"{namespace}.{name}"
    name = name.removeprefix(".")
    if name in PRIMITIVES or not name.rpartition(".")[2]:
        raise BadSchema(f"a type cannot be named {quote(name)}")
    return name


def _refuse_repeats(names: list[str] | tuple[str, ...], what: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise BadSchema(f"{what} {quote(name)} appears twice")
        seen.add(name)


def _annotate(node: Node, spec: dict[str, Any]) -> Node:
    """Adds the other attributes. As the specification asks, an invalid logical type is ignored."""
    node.properties = {key: value for key, value in spec.items() if key not in _LAYOUT}
    logical = spec.get("logicalType")
    if not isinstance(logical, str) or node.kind not in _LOGICAL_KINDS.get(logical, ()):
        return node
    if logical == "decimal":
        precision, scale = spec.get("precision"), spec.get("scale", 0)
        most = (8 * node.size - 1) * math.log10(2) if node.kind == "fixed" else 2**31 - 1
        if not (type(precision) is type(scale) is int and 0 <= scale <= precision and 0 < precision <= most):
            return node
        node.precision, node.scale = precision, scale
    elif node.kind == "fixed" and node.size != (16 if logical == "uuid" else 12):
        return node
    node.logical = logical
    return node


def _weigh(records: list[Node]) -> None:
    """Each pass settles one more level of records that refer to a record around them."""
    unsettled = records
    for _ in range(MAX_DEPTH):
        for record in unsettled:
            record.record_weight = 1 + sum(field.type.weight for field in record.fields)
            if MAX_WEIGHT < record.record_weight < math.inf:
                raise BadSchema(
                    f"the Avro schema is too large: each {quote(record.name)} would hold "
                    f"more than {MAX_WEIGHT} values"
                )
        before, unsettled = unsettled, [record for record in unsettled if record.record_weight == math.inf]
        if len(before) == len(unsettled):
            return
