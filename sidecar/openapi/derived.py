"""From a schema of any format to a type. Each format is imported when first used."""

from importlib import import_module

from msgspec import Struct

from sidecar.codec import LANGUAGES
from sidecar.config import TopicSettings
from sidecar.core import Format, Schema, Side
from sidecar.errors import BadSchema
from sidecar.openapi import scalars
from sidecar.openapi.types import Components, Type, untyped

_SCHEMALESS = {Format.BINARY: scalars.base64(), Format.JSON: untyped(), Format.STRING: scalars.STRING}


class Derived(Struct):
    type: Type
    needs_base64: bool = False  # it holds only where the bytes encoding is base64


def derive(
    choice: Schema | Format, side: Side, settings: TopicSettings, components: Components, prefix: str
) -> Derived:
    """The name of each type that it adds to the components starts with the prefix."""
    if not isinstance(choice, Schema):
        return Derived(_SCHEMALESS[choice])
    if choice.format in _SCHEMALESS:
        return Derived(_SCHEMALESS[choice.format])
    module = import_module(f"{__package__}.{LANGUAGES[choice.format]}")
    try:
        derived: Derived = module.derive(choice, settings, components, prefix, f"{prefix} {side}")
        components.written()
    except RecursionError:
        raise BadSchema(f"the {side} schema is nested too deeply to describe") from None
    return derived
