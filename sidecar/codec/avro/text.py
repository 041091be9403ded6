"""A schema as self-contained text: whole, canonical, or as a fingerprint."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from sidecar.codec.avro.model import Field, Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.values import MAX_DEPTH
from sidecar.core import Schema
from sidecar.errors import BadSchema

Attributes = Callable[[Node | Field], dict[str, Any]]

_EMPTY_FINGERPRINT = 0xC15D213AA4D7A795
_dump = msgspec.json.Encoder(decimal_format="number").encode


def standalone_text(schema: Schema) -> str:
    """The schema with its references inlined, and every attribute but `doc`."""
    return _dump(spell(parse(schema), lambda part: part.properties, namespaces=True)).decode()


def meaning(schema: Schema) -> str:
    """The Parsing Canonical Form plus logical types, which a fingerprint leaves out."""
    return _dump(spell(parse(schema), _logical_type)).decode()


def fingerprint(schema: Schema) -> bytes:
    """CRC-64-AVRO of the Parsing Canonical Form, in the byte order of single-object encoding."""
    table, crc = _crc_table(), _EMPTY_FINGERPRINT
    for byte in _dump(spell(parse(schema), lambda part: {})):
        crc = crc >> 8 ^ table[(crc ^ byte) & 255]
    return crc.to_bytes(8, "little")


def spell(root: Node, attributes: Attributes, *, namespaces: bool = False) -> Any:
    """The schema as JSON values in canonical order, with each named type defined where it is first used."""
    defined: set[Node] = set()

    def visit(node: Node, namespace: str, depth: int) -> Any:
        if node in defined:
            return node.name
        if depth > MAX_DEPTH:
            raise BadSchema(
                f"the Avro schema with its references is nested more than {MAX_DEPTH} levels deep"
            )
        if node.kind == "union":
            return [visit(branch, namespace, depth + 1) for branch in node.children]
        spec: dict[str, Any] = {}
        if node.name:
            defined.add(node)
            spec["name"] = node.name
            if namespaces and namespace and "." not in node.name:
                spec["namespace"] = ""  # or it would take that of the record around it
            namespace = node.name.rpartition(".")[0]
        spec["type"] = node.kind
        if node.kind == "record":
            spec["fields"] = [
                {"name": field.name, "type": visit(field.type, namespace, depth + 1), **attributes(field)}
                for field in node.fields
            ]
        elif node.kind == "enum":
            spec["symbols"] = list(node.symbols)
        elif node.kind == "fixed":
            spec["size"] = node.size
        elif node.children:
            spec["items" if node.kind == "array" else "values"] = visit(
                node.children[0], namespace, depth + 1
            )
        spec |= attributes(node)
        return spec if len(spec) > 1 else node.kind

    return visit(root, "", 0)


def _logical_type(part: Node | Field) -> dict[str, Any]:
    if isinstance(part, Field):
        return {}
    if part.logical == "decimal":
        return {"logicalType": "decimal", "precision": part.precision, "scale": part.scale}
    # A logical type that we do not know still has a meaning for its readers.
    logical = part.properties.get("logicalType")
    return {"logicalType": logical} if logical not in (None, "decimal") else {}


@cache
def _crc_table() -> list[int]:
    table = []
    for crc in range(256):
        for _ in range(8):
            crc = crc >> 1 ^ _EMPTY_FINGERPRINT & -(crc & 1)
        table.append(crc)
    return table
