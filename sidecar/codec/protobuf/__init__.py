"""Protobuf, by the proto3 JSON mapping, from .proto text or from Pulsar's descriptor sets."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import msgspec
from msgspec import Raw

from sidecar.codec.protobuf.descriptors import NativeDefinition, messages_of
from sidecar.codec.protobuf.encoder import Writers
from sidecar.codec.protobuf.readers import DigitsNeeded
from sidecar.codec.values import encode_each, read_exact_json, read_json
from sidecar.core import Codec, Rules, Schema

__all__ = ["compile_codec", "compile_decoder", "compile_sampler", "native_definition"]


class ProtobufCodec:
    def __init__(self, schema: Schema, rules: Rules) -> None:
        message, self.message_indexes = messages_of(schema).named(rules.message)
        self.name: str | None = message.full_name
        self._write = Writers(rules.ignore_unknown_fields).of(message)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        write = self._write

        def encode_one(item: Raw) -> bytes | None:
            try:
                value = read_json(item)
                return None if value is None else write(value, [prefix], 0)
            except (DigitsNeeded, msgspec.DecodeError):  # the latter is a number past the range of a double
                return write(read_exact_json(item), [prefix], 0)

        return encode_each(items, encode_one)


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return ProtobufCodec(schema, rules)


def compile_decoder(schema: Schema, message_indexes: tuple[int, ...]) -> Callable[[bytes], object]:
    from sidecar.codec.protobuf.decoder import decoder_for

    return decoder_for(messages_of(schema).at(message_indexes))


def compile_sampler(schema: Schema, rules: Rules) -> Callable[[Random], object]:
    from sidecar.codec.protobuf.sampler import sample

    return partial(sample, messages_of(schema).named(rules.message)[0])


def native_definition(schema: Schema, message: str | None = None) -> str:
    """Pulsar's PROTOBUF_NATIVE definition of a message of this schema, by default its first."""
    messages = messages_of(schema)
    root, _ = messages.named(message)
    definition = NativeDefinition(messages.files.SerializeToString(), root.full_name, root.file.name)
    return msgspec.json.encode(definition).decode()
