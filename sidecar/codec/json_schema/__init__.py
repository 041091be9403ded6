"""JSON Schema: the payload is the JSON that was sent, once it is known to fit."""

from collections.abc import Callable

from sidecar.codec.json_schema.codec import JsonSchemaCodec
from sidecar.codec.json_schema.limits import check_limits
from sidecar.codec.json_schema.nodes import Node
from sidecar.codec.json_schema.reader import read_schema
from sidecar.codec.values import UNREADABLE, read_exact_json
from sidecar.core import Codec, Rules, Schema


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return JsonSchemaCodec(load(schema, rules), rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...]) -> Callable[[bytes], object]:
    """Reading needs no schema. Fractions come back as Decimal, with the digits that were written."""
    return _decode


def load(schema: Schema, rules: Rules) -> Node:
    root = read_schema(schema)
    if not rules.check_formats:
        for node in root.reachable():
            node.keywords.pop("format", None)
    check_limits(root)
    return root


def _decode(payload: bytes) -> object:
    try:
        return read_exact_json(payload)
    except UNREADABLE as error:
        raise ValueError(f"the payload is not readable JSON: {error}") from None
