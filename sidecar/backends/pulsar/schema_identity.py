"""Telling whether two texts are one version to Pulsar, which gives us no version for a text."""

from typing import Any

import msgspec

from sidecar.core import Format, Schema


def identity(schema: Schema) -> object:
    """Equal for texts that are the same schema. May block, and raises BadSchema."""
    return _of_protobuf(schema) if schema.format is Format.PROTOBUF_NATIVE else _of_avro(schema)


def _of_avro(schema: Schema) -> bytes:
    """What Java's Schema.equals looks at: everything but layout, docs, aliases and an enum's default."""
    from sidecar.codec.avro.model import Field, Node
    from sidecar.codec.avro.parse import parse
    from sidecar.codec.avro.text import spell

    def attributes(part: Node | Field) -> dict[str, Any]:
        kept = {name: value for name, value in part.properties.items() if name != "aliases"}
        if isinstance(part, Field):
            kept["order"] = str(kept.get("order", "ascending")).lower()
        elif part.kind == "enum":
            kept.pop("default", None)
        return kept

    return msgspec.json.encode(spell(parse(schema), attributes), order="sorted")


def _of_protobuf(schema: Schema) -> object:
    """The root message and the types that it uses. Clients differ in file names and in json_name."""
    from sidecar.codec.protobuf.descriptors import messages_of

    root = messages_of(schema).named(None)[0]
    found: dict[str, object] = {}
    waiting = [root]
    while waiting:
        message = waiting.pop()
        if message.full_name not in found:
            found[message.full_name] = {
                field.number: (
                    field.name,
                    field.type,
                    field.is_repeated,
                    field.is_required,
                    field.has_presence,
                    field.containing_oneof and field.containing_oneof.name,
                    field.message_type and field.message_type.full_name,
                    field.enum_type and {value.name: value.number for value in field.enum_type.values},
                )
                for field in message.fields
            }
            waiting += [field.message_type for field in message.fields if field.message_type]
    return root.full_name, found
