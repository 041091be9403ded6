"""Random schemas and data, with fastavro as the judge."""

import itertools
import json
from io import BytesIO
from random import Random

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.codec import avro
from sidecar.core import Rules
from sidecar.errors import InvalidValue
from sidecar.samples import compile_sampler
from tests.codec.avro.avro_support import (
    array,
    encode,
    enum,
    fixed,
    logical,
    mapping,
    record,
    reference_bytes,
    schema_of,
)

seeded = settings(
    derandomize=True, max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

PRIMITIVES = {
    "null": st.none(),
    "boolean": st.booleans(),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False, allow_infinity=False),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "string": st.text(max_size=8),
    "bytes": st.binary(max_size=8),
}
LOGICAL = [
    logical("bytes", "decimal", precision=20, scale=4),
    logical("bytes", "big-decimal"),
    logical("string", "uuid"),
    logical("int", "date"),
    logical("long", "time-micros"),
    logical("long", "timestamp-millis"),
    logical("long", "local-timestamp-nanos"),
]
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | PRIMITIVES["double"]
    | st.sampled_from(["", "A", "12", "NaN"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["a", "b", "int", "map", "array", "null", "T0", "T1"]), inner, max_size=2
        )
    ),
    max_leaves=5,
)


def tag(spec):
    return spec if isinstance(spec, str) else spec.get("name", spec["type"])


@st.composite
def schemas(draw, leaves=tuple(PRIMITIVES)):
    names = (f"shop.T{number}" for number in itertools.count())

    def make(depth, in_union=False):
        kinds = ["record", "record", "array", "map"] + ["union"] * 3 * (not in_union) if depth < 4 else []
        match draw(st.sampled_from([*kinds, "leaf", "leaf", "leaf", "leaf", "enum", "fixed"])):
            case "record":
                return record(
                    next(names), **{name: make(depth + 1) for name in "abcd"[: draw(st.integers(0, 4))]}
                )
            case "array":
                return array(make(depth + 1))
            case "map":
                return mapping(make(depth + 1))
            case "union":
                branches = ["null"] * draw(st.booleans()) + [
                    make(depth + 1, True) for _ in range(draw(st.integers(1, 3)))
                ]
                return list({tag(branch): branch for branch in branches}.values())
            case "enum":
                return enum(next(names), "A", "B", "C")
            case "fixed":
                return fixed(draw(st.integers(1, 3)), name=next(names))
        return draw(st.sampled_from(leaves))

    return make(0)


def draw_value(draw, spec):
    """A value for fastavro's writer, and the same in Avro's JSON encoding."""
    if isinstance(spec, list):
        branch = draw(st.sampled_from(spec))
        datum, sent = draw_value(draw, branch)
        return (tag(branch), datum), None if branch == "null" else {tag(branch): sent}
    kind = spec if isinstance(spec, str) else spec["type"]
    if kind == "array":
        pairs = [draw_value(draw, spec["items"]) for _ in range(draw(st.integers(0, 3)))]
        return [datum for datum, _ in pairs], [sent for _, sent in pairs]
    if kind in ("record", "map"):
        if kind == "record":
            members = {field["name"]: field["type"] for field in spec["fields"]}
        else:
            members = dict.fromkeys(draw(st.lists(PRIMITIVES["string"], max_size=3)), spec["values"])
        pairs = {key: draw_value(draw, inner) for key, inner in members.items()}
        return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
    if kind == "fixed":
        datum = draw(st.binary(min_size=spec["size"], max_size=spec["size"]))
    else:
        datum = draw(st.sampled_from(spec["symbols"]) if kind == "enum" else PRIMITIVES[kind])
    return datum, datum.decode("latin-1") if isinstance(datum, bytes) else datum


def read_all(spec, payload):
    stream = BytesIO(payload)
    datum = fastavro.schemaless_reader(stream, fastavro.parse_schema(spec))
    assert stream.read() == b""
    return datum


@seeded
@given(schemas(), st.data(), st.sampled_from([1, 1.0]))
def test_avro_json_gives_the_bytes_that_fastavro_writes(spec, data, one):
    # An int spelled 1.0 does not fit the record's shape, so both generated loops are tried.
    spec = record("Top", one="int", value=spec)
    datum, sent = draw_value(data.draw, spec["fields"][1]["type"])
    written = encode(spec, json.dumps({"one": one, "value": sent}), bytes_encoding="avro")
    assert written == reference_bytes(spec, {"one": 1, "value": datum})
    assert avro.compile_decoder(schema_of(spec), ())(written) == read_all(spec, written)


@seeded
@given(schemas(), st.lists(ANY_JSON, min_size=8, max_size=8), st.booleans())
def test_any_json_is_refused_or_written_as_valid_avro_by_both_loops_alike(spec, values, ignore):
    spec = record("Top", one="int", value=spec)
    codec = avro.compile_codec(schema_of(spec), Rules(ignore_unknown_fields=ignore))

    def outcome(one, value):
        try:
            [written] = codec.encode([Raw(json.dumps({"one": one, "value": value}).encode())], b"")
        except InvalidValue as error:
            return error.located("value")
        read_all(spec, written)
        return written

    for value in values:
        assert outcome(1, value) == outcome(1.0, value)


@seeded
@given(schemas((*PRIMITIVES, *LOGICAL)), st.sampled_from([None, "avro", "base64"]))
def test_samples_are_accepted(spec, encoding):
    spec = record("Top", value=spec)
    schema, rules = schema_of(spec), Rules(encoding)
    sample = compile_sampler(schema, rules)
    items = [Raw(json.dumps(sample(Random(seed))).encode()) for seed in range(5)]
    for written in avro.compile_codec(schema, rules).encode(items, b""):
        assert list(read_all(spec, written)) == ["value"]


@seeded
@given(schemas((*PRIMITIVES, *LOGICAL)))
def test_fingerprints_agree_with_fastavro(spec):
    canonical = to_parsing_canonical_form(spec)
    assert avro.fingerprint(schema_of(spec)).hex() == fingerprint(canonical, "CRC-64-AVRO")
    assert to_parsing_canonical_form(json.loads(avro.standalone_text(schema_of(spec)))) == canonical
