"""Avro: a generated encoder, a decoder, and a schema's self-contained forms."""

from collections.abc import Callable
from functools import partial

from sidecar.codec.avro.decoder import decode
from sidecar.codec.avro.encoder import AvroCodec
from sidecar.codec.avro.parse import parse
from sidecar.codec.avro.text import fingerprint, meaning, standalone_text
from sidecar.core import Codec, Rules, Schema

__all__ = ["compile_codec", "compile_decoder", "fingerprint", "meaning", "standalone_text"]


def compile_codec(schema: Schema, rules: Rules) -> Codec:
    return AvroCodec(parse(schema), rules)


def compile_decoder(
    schema: Schema, message_indexes: tuple[int, ...] = (), *, bare_bytes: bool = False
) -> Callable[[bytes], object]:
    """`bare_bytes` says that a top-level "bytes" value has no length, as under Confluent's framing."""
    return partial(decode, parse(schema), bare_bytes)
