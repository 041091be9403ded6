"""JSON to bytes and back, with no network. Each format's module is imported when first used."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

from sidecar.core import Codec, Format, Rules, Schema

# The language of each format's schemas, which names its module in `samples` and `openapi` too.
LANGUAGES = {
    Format.AVRO: "avro",
    Format.AVRO_JSON: "avro",
    Format.JSONSCHEMA: "json_schema",
    Format.PROTOBUF: "protobuf",
    Format.PROTOBUF_NATIVE: "protobuf",
}
_MODULES = LANGUAGES | {Format.AVRO_JSON: "avro_json"}


class FormatModule(Protocol):
    """What each format with schemas offers. Both may block, and raise BadSchema."""

    def compile_codec(self, schema: Schema, rules: Rules) -> Codec: ...

    def compile_decoder(self, schema: Schema, message_indexes: tuple[int, ...]) -> Callable[[bytes], object]:
        """A function from an unframed payload to Python values. It raises ValueError on bad bytes."""


def for_format(format: Format) -> FormatModule:
    return cast(FormatModule, import_module(f"{__name__}.{_MODULES[format]}"))
