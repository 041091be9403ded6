"""Protobuf, by the proto3 JSON mapping, from .proto text or from Pulsar's descriptor sets."""

from collections.abc import Callable

import msgspec

from sidecar.codec.protobuf.codec import ProtobufCodec
from sidecar.codec.protobuf.descriptors import NativeDefinition, messages_of
from sidecar.core import Codec, Rules, Schema

__all__ = ["compile_codec", "compile_decoder", "compile_naming_decoder", "messages_of", "native_definition"]


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return ProtobufCodec(messages_of(schema), rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...]) -> Callable[[bytes], object]:
    decode = compile_naming_decoder(schema, message_indexes)
    return lambda payload: decode(payload)[1]


def compile_naming_decoder(schema: Schema, indexes: tuple[int, ...]) -> Callable[[bytes], tuple[str, object]]:
    """A decoder that gives the message's full name before its value."""
    from sidecar.codec.protobuf.decoder import decoder_for

    return decoder_for(messages_of(schema).candidates(indexes))


def native_definition(schema: Schema, message: str | None = None) -> str:
    """Pulsar's PROTOBUF_NATIVE definition of a message of this schema, by default its first."""
    messages = messages_of(schema)
    root, _ = messages.named(message)
    definition = NativeDefinition(messages.files.SerializeToString(), root.full_name, root.file.name)
    return msgspec.json.encode(definition).decode()
