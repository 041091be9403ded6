"""Made-up values that fit a schema, for examples and load tests. Each format is imported when first used."""

from collections.abc import Callable
from importlib import import_module
from random import Random

from sidecar.codec import LANGUAGES
from sidecar.core import Rules, Schema

Sampler = Callable[[Random], object]


def compile_sampler(schema: Schema, rules: Rules) -> Sampler:
    """Its values are ready to dump as JSON, and callers try them against the codec. Raises BadSchema."""
    sampler: Sampler = import_module(f"{__name__}.{LANGUAGES[schema.format]}").compile_sampler(schema, rules)
    return sampler
