"""The type of an Avro schema's values, with bytes in base64."""

from sidecar.codec.avro.defaults import Defaults
from sidecar.codec.avro.leaves import MAX_DECIMAL_DIGITS
from sidecar.codec.avro.model import Field, Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.avro.unions import only_branch, tags_of
from sidecar.config import TopicSettings
from sidecar.core import Format, Schema
from sidecar.openapi import scalars
from sidecar.openapi.derived import Derived
from sidecar.openapi.types import (
    MAX_NAME_LENGTH,
    Components,
    Type,
    array_of,
    checked,
    map_of,
    nullable,
    object_of,
    one_of_names,
    untyped,
)

_PRIMITIVES = {
    "null": untyped({"type": "null"}),
    "boolean": scalars.BOOLEAN,
    "int": scalars.INT32,
    "long": scalars.INT64,
    "float": scalars.real("float"),
    "double": scalars.real("double"),
    "string": scalars.STRING,
}
_LOGICAL = {
    "uuid": scalars.UUID,
    "date": scalars.text(scalars.DATE, format="date"),
    "time": scalars.text(scalars.TIME, description="A time of day, like 08:30:00.25."),
    "timestamp": scalars.TIMESTAMP,
    "local-timestamp": scalars.text(
        f"{scalars.DATE}T{scalars.TIME}", description="A time with no offset, like 2027-03-04T12:00:00."
    ),
}
_YEARS_IN_NANOS = "^(167[89]|16[89][0-9]|1[7-9][0-9]{2}|2[01][0-9]{2}|22[0-5][0-9]|226[01])"


def derive(
    schema: Schema, settings: TopicSettings, components: Components, prefix: str, name: str
) -> Derived:
    deriver = _Deriver(schema, settings, components, prefix)
    type = deriver.type_of(deriver.root, name)
    components.written()  # which is when the fields are met
    return Derived(type, deriver.has_bytes)


class _Deriver:
    def __init__(self, schema: Schema, settings: TopicSettings, components: Components, prefix: str) -> None:
        self.root = parse(schema)
        self.has_bytes = False
        self._defaults = Defaults(settings.check_times)
        self._finite_only = schema.format is Format.AVRO_JSON
        self._components, self._prefix = components, prefix

    def type_of(self, node: Node, place: str) -> Type:
        """`place` names the type if it needs a name and has none."""
        self._components.spend(1)
        if node.name and node is not self.root:
            place = f"{self._prefix} {node.name.rpartition('.')[2]}"
        place = place[:MAX_NAME_LENGTH]
        if node.kind == "record":
            return self._components.define(node, place, lambda: self._record(node, place))
        if node.kind == "enum":
            return self._components.define(node, place, lambda: one_of_names(node.symbols))
        if node.kind == "union":
            return self._union(node, place)
        if node.children:
            return (array_of if node.kind == "array" else map_of)(self.type_of(node.children[0], place))
        return self._leaf(node)

    def _leaf(self, node: Node) -> Type:
        logical = node.logical or ""
        if known := _LOGICAL.get(logical) or _LOGICAL.get(logical.rpartition("-")[0]):
            return checked(known, {"pattern": _YEARS_IN_NANOS}) if logical.endswith("nanos") else known
        if node.kind in _PRIMITIVES:
            return _PRIMITIVES[node.kind]
        self.has_bytes = True
        if logical == "decimal":
            return _decimal(min(node.precision, MAX_DECIMAL_DIGITS) - node.scale, node.scale)
        if logical == "big-decimal":
            return _decimal(MAX_DECIMAL_DIGITS, MAX_DECIMAL_DIGITS)
        return scalars.base64(node.size if node.kind == "fixed" else None)

    def _record(self, node: Node, name: str) -> Type:
        members = {field.name: self.type_of(field.type, f"{name} {field.name}") for field in node.fields}
        return object_of(members, dict.fromkeys(f.name for f in node.fields if not self._has_default(f)))

    def _has_default(self, field: Field) -> bool:
        if self._finite_only and any(word in repr(field.default) for word in ("NaN", "Infinity")):
            return False
        return not field.required and self._defaults.of(field) is not None

    def _union(self, union: Node, place: str) -> Type:
        """A choice is an object with one member, named after its branch, as in Avro's JSON encoding."""
        branches = [branch for branch in union.children if branch.kind != "null"]
        if not branches:
            return _PRIMITIVES["null"] if union.nullable else untyped({"not": {}})
        only = only_branch(union)
        if only and not _could_pass_for_tagged(only, union):
            type = self.type_of(only, place)
        else:

            def tagged() -> Type:
                members = {branch.tag: self.type_of(branch, f"{place} {branch.kind}") for branch in branches}
                one = {"description": "Set exactly one member.", "minProperties": 1, "maxProperties": 1}
                return object_of(members) | one

            type = self._components.define((union, place), place, tagged)
        return nullable(type) if union.nullable else type


def _could_pass_for_tagged(branch: Node, union: Node) -> bool:
    """Whether a plain value with one member might be read as a tag around another value."""
    if branch.kind == "map":
        return branch.children[0].kind in ("null", "union", "map", "record")
    return not tags_of(union).keys().isdisjoint(field.name for field in branch.fields)


def _decimal(whole: int, scale: int) -> Type:
    """As text, since most generators would make a float of a number."""
    before = f"[0-9]{{1,{whole}}}" if whole > 0 else "0"
    # Past the most digits that are taken, the scale leaves room only for those far behind the point.
    after = f"([.][0-9]{{1,{scale}}})?" if scale and whole >= 0 else ""
    description = f"A decimal, with up to {max(whole, 0)} digits before the point and {scale} after it."
    return scalars.text(f"-?{before}{after}", description=description)
