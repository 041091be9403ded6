"""Made-up values that fit a schema, for examples and load tests. Each format is imported when first used."""

from collections.abc import Callable
from importlib import import_module
from random import Random

from sidecar.core import Format, Rules, Schema

Sampler = Callable[[Random], object]

_MODULES = {
    Format.AVRO: "avro",
    Format.AVRO_JSON: "avro",
    Format.JSONSCHEMA: "json_schema",
    Format.PROTOBUF: "protobuf",
    Format.PROTOBUF_NATIVE: "protobuf",
}


def compile_sampler(schema: Schema, rules: Rules) -> Sampler:
    """Its values are ready to dump as JSON, and callers try them against the codec. Raises BadSchema."""
    sampler: Sampler = import_module(f"{__name__}.{_MODULES[schema.format]}").compile_sampler(schema, rules)
    return sampler
