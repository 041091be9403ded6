"""Schema text to nodes. References are followed here, among the texts given, so nothing is ever fetched."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urljoin

from sidecar.codec.json_schema.drafts import DEFAULT_DRAFT, Draft, find_draft, restate, standard_text
from sidecar.codec.json_schema.nodes import Node, Step
from sidecar.codec.values import MAX_DEPTH, UNREADABLE, describe, read_exact_json
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, quote

_NO_BASE = "https://schema.invalid/"  # only something for relative names to be joined to
_MAX_SCOPES = 32  # also the limit of anchors in one scope
_MAX_URI_LENGTH = 2000
_OBSOLETE_DRAFT = re.compile(r"json-schema\.org/draft-0[0-3]/").search  # whose keywords we would misread

_REFERENCES = ("$ref", "$dynamicRef")
_DEFINITIONS = ("definitions", "$defs")
_NAMED = {*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas"}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SINGLE = {
    *("not", "if", "then", "else"),
    *("items", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}

_Scope = frozenset[tuple[str, Node]]  # the outermost dynamic anchor of each name, on the way to a node


@dataclass(slots=True)
class _Resource:
    root: Node
    uri: str
    document: Schema
    anchors: dict[str, Node] = field(default_factory=dict)
    dynamic_anchors: dict[str, Node] = field(default_factory=dict)


def read_schema(schema: Schema) -> Node:
    try:
        return _Reader().read(schema)
    except RecursionError:
        raise BadSchema(f"the JSON Schema is nested too deeply; the limit is {MAX_DEPTH} levels") from None


class _Reader:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._by_source: dict[int, Node] = {}
        self._resources: dict[int, _Resource] = {}
        self._documents: dict[Schema, Node] = {}
        # Two versions of a schema may share a name or an $id, so each document has names of its own.
        # The names under None are shared by all documents.
        self._by_name: defaultdict[Schema | None, dict[str, Node]] = defaultdict(dict)

    def read(self, schema: Schema) -> Node:
        for name, document in [*schema.dependencies(), ("", schema)]:
            self._add_document(name.partition("#")[0], document)
        root = self._link(self._documents[schema])
        # A broken pointer in an unused definition does no harm, but a URL is refused wherever it is.
        for node in self._nodes:
            if "$ref" in node.keywords:
                self._find_resource(node, "$ref")
        return root

    def _add_document(self, name: str, document: Schema) -> None:
        if document not in self._documents:
            try:
                source = read_exact_json(document.text.removeprefix("\ufeff"))
            except RecursionError:
                raise
            except (*UNREADABLE, UnicodeError) as error:
                which = f"the reference {quote(name)}" if name else "the JSON Schema"
                raise BadSchema(f"{which} is not readable JSON: {error}") from None
            self._documents[document] = self._add(source, None, f"{name}#", document, 0)
        root = self._documents[document]
        self._by_name[None][_join(root, _NO_BASE, name)] = root
        for known_as, reference in document.references:
            known_as = known_as.partition("#")[0]
            for spelling in (known_as, _join(root, self._resources[root.number].uri, known_as)):
                self._by_name[document][spelling] = self._documents[reference]

    def _add(self, source: Any, parent: Node | None, label: str, document: Schema, depth: int) -> Node:
        if id(source) in self._by_source:
            return self._by_source[id(source)]
        if depth > MAX_DEPTH:
            raise RecursionError
        number = len(self._nodes)
        draft, resource = (parent.draft, parent.resource) if parent else (DEFAULT_DRAFT, number)
        node = Node(number, source, draft, resource, parent, label)
        self._nodes.append(node)
        if not parent:
            self._resources[number] = _Resource(node, _join(node, _NO_BASE, label[:-1]), document)
        if isinstance(source, bool):
            return node
        if not isinstance(source, dict):
            raise node.fault(f"expected a schema (an object, true or false), got {describe(source)}")
        self._by_source[id(source)] = node
        if "$schema" in source:
            node.draft = _draft_of(node)
        node.keywords = restate(source, node.draft)
        # Old drafts ignore an $id beside a $ref, but generators mean the one at the top of a document.
        self._add_names(node, node.keywords.get("$id", None if parent else source.get("$id")), document)
        for keyword, value in node.keywords.items():
            if keyword in _NAMED or keyword in _LISTED or keyword in _SINGLE:
                group = {}
                for step, child in _subschemas(node, keyword, value).items():
                    pointer = f"/{keyword}" if step is None else f"/{keyword}/{step}"
                    group[step] = self._add(child, node, pointer, document, depth + 1 + (step is not None))
                if keyword not in _DEFINITIONS:
                    node.subschemas[keyword] = group
        return node

    def _add_names(self, node: Node, identifier: object, document: Schema) -> None:
        uri, _, fragment = identifier.partition("#") if isinstance(identifier, str) else ("", "", "")
        if uri:
            uri = _join(node, self._resources[node.resource].uri, uri)
            if uri not in self._by_name[document]:
                node.resource = node.number
                self._resources[node.number] = _Resource(node, uri, document)
                self._by_name[document][uri] = self._by_name[None][uri] = node
        resource = self._resources[node.resource]
        dynamic = node.keywords.get("$dynamicAnchor")
        for anchor in (fragment, node.keywords.get("$anchor"), dynamic):
            if isinstance(anchor, str):
                resource.anchors[anchor] = node
        if isinstance(dynamic, str) and (dynamic or node is resource.root):
            resource.dynamic_anchors[dynamic] = node

    def _link(self, root: Node) -> Node:
        """Copies what the root can reach, once for each scope, so that no reference is left dynamic."""
        copies: dict[tuple[Node, _Scope], Node] = {}
        pending: list[tuple[Node, _Scope]] = []
        scopes: set[_Scope] = set()

        def copy(node: Node, scope: _Scope) -> Node:
            if anchors := self._resources[node.resource].dynamic_anchors:
                scope = frozenset((anchors | dict(scope)).items())
                scopes.add(scope)
                if max(len(scope), len(scopes)) > _MAX_SCOPES:
                    raise node.fault(f"dynamic anchors combine in more than {_MAX_SCOPES} ways")
            if (node, scope) not in copies:
                copies[node, scope] = replace(node, number=len(copies), subschemas={})
                pending.append((node, scope))
            return copies[node, scope]

        linked = copy(root, frozenset())
        for node, scope in pending:
            targets: dict[Step, Node] = {
                keyword: self._target(node, keyword, scope)
                for keyword in _REFERENCES
                if keyword in node.keywords
            }
            copies[node, scope].subschemas = {
                keyword: {step: copy(child, scope) for step, child in group.items()}
                for keyword, group in (node.subschemas | ({"$ref": targets} if targets else {})).items()
            }
        return linked

    def _target(self, node: Node, keyword: str, scope: _Scope) -> Node:
        resource = self._find_resource(node, keyword)
        fragment = unquote(node.keywords[keyword].partition("#")[2])
        is_pointer = fragment[:1] in ("", "/")
        target = self._follow_pointer(resource, fragment) if is_pointer else resource.anchors.get(fragment)
        if target is None:
            raise node.fault(f"{keyword} {quote(node.keywords[keyword], 200)} points to nothing")
        if keyword == "$dynamicRef" and fragment in resource.dynamic_anchors:
            return dict(scope).get(fragment, target)
        return target

    def _find_resource(self, node: Node, keyword: str) -> _Resource:
        reference = node.keywords[keyword]
        if not isinstance(reference, str):
            raise node.fault(f"expected a string for {keyword}, got {describe(reference)}")
        here = self._resources[node.resource]
        name = reference.partition("#")[0]
        if not name:
            return here
        spellings = (name, _join(node, here.uri, name), _join(node, _NO_BASE, name))
        for names in (self._by_name[here.document], self._by_name[None]):
            for spelling in spellings:
                if spelling in names:
                    return self._resources[names[spelling].resource]
        if text := standard_text(spellings[1]):
            self._add_document(spellings[1], document := Schema(Format.JSONSCHEMA, text))
            return self._resources[self._documents[document].number]
        raise node.fault(
            f"{keyword} {quote(reference, 200)} is outside the schema, and no URL or file is ever read",
            f"register that schema and list it as a reference named {quote(name, 200)}",
        )

    def _follow_pointer(self, resource: _Resource, pointer: str) -> Node | None:
        around = resource.root
        source = around.source
        label = ""
        for step in pointer.split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            try:
                source = source[int(name) if isinstance(source, list) and name.isdigit() else name]
            except (LookupError, TypeError, ValueError):
                return None
            label += f"/{step}"
            if id(source) in self._by_source:
                around, label = self._by_source[id(source)], ""
        return self._add(source, around, label, resource.document, 0) if label else around


def _subschemas(node: Node, keyword: str, value: Any) -> dict[Step, object]:
    if keyword in _NAMED:
        if not isinstance(value, dict):
            raise node.fault(f"expected an object for {keyword}, got {describe(value)}")
        return value
    if keyword in _LISTED:
        if not isinstance(value, list) or not value:
            raise node.fault(f"expected an array of one or more schemas for {keyword}")
        return dict(enumerate(value))
    if keyword == "items" and isinstance(value, list):
        raise node.fault("draft 2020-12 has no array under items", "use prefixItems")
    return {None: value}


def _draft_of(node: Node) -> Draft:
    """A meta-schema of someone's own, such as Snowplow's, leaves the draft as it was."""
    uri = node.source["$schema"]
    if isinstance(uri, str) and not _OBSOLETE_DRAFT(uri):
        return find_draft(uri) or node.draft
    raise node.fault(
        "expected $schema to name draft 4, 6, 7, 2019-09 or 2020-12, such as "
        f'"http://json-schema.org/draft-07/schema#", got {describe(node.source["$schema"])}'
    )


def _join(node: Node, base: str, uri: str) -> str:
    if len(base) + len(uri) > _MAX_URI_LENGTH:
        raise node.fault(f"{quote(uri)} makes a URI of more than {_MAX_URI_LENGTH} characters")
    try:
        return urljoin(base, uri)
    except ValueError:
        raise node.fault(f"{quote(uri)} is not a URI") from None
