"""Which schemas compile, and their self-contained forms."""

import json
import os

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form
from msgspec import Raw

from sidecar.codec import avro
from sidecar.core import Format, Rules, Schema
from sidecar.errors import BadSchema
from tests.codec.avro.avro_support import (
    array,
    encode,
    enum,
    fixed,
    logical,
    mapping,
    record,
    reference_bytes,
    refusal,
    schema_of,
)

CODE = "'\"\n__import__('os').environ.update(AVRO_RAN='1')#{0}\\"
SITE = record("common.Site", since=(logical("int", "date"), 7))


def doubling(levels, field):
    """Each record holds the one before it twice."""
    spec = record("R0", a=("string", "x"))
    for level in range(1, levels):
        spec = record(f"R{level}", a=field(spec), b=field(f"R{level - 1}"))
    return spec


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not valid JSON"),
        ("5", "got the number 5"),
        ('"strng"', 'did you mean "string"?'),
        ('{"type":"array"}', '"items" is missing'),
        ('{"type":"record","name":"R","fields":{}}', '"fields" must be an array'),
        ('{"type":"record","name":"R","fields":[{"name":"a"}]}', 'field "a" of "R": "type" is missing'),
        (json.dumps(record("R") | {"fields": [{"name": "a", "type": "int"}] * 2}), '"a" appears twice'),
        (json.dumps(record("R", a=enum("E", "A"), b=enum("E", "A"))), "defined twice"),
        (json.dumps(record("int")), "cannot be named"),
        (json.dumps(enum("E", "A", "A")), "appears twice"),
        (json.dumps(fixed(2**30, logicalType="decimal", precision=9)), "bytes long"),
        (json.dumps(fixed(-1)), '"size"'),
        (json.dumps(["int", logical("int", "date")]), "appears twice"),
        ('["int",["null"]]', "another union"),
        ('{"type":"array","items":' * 300 + '"int"' + "}" * 300, "levels deep"),
        ("[" * 100_000, "levels deep"),
        (json.dumps(doubling(60, lambda inner: inner)), "too large"),
        (json.dumps(doubling(60, lambda inner: ([inner, "null"], {}))), "defaults are too large"),
    ],
    ids=lambda part: part[:30],
)
def test_a_bad_schema_is_refused_with_its_cause(text, words):
    with pytest.raises(BadSchema, match=words.replace("?", r"\?")):
        avro.compile_codec(Schema(Format.AVRO, text), Rules())


@pytest.mark.parametrize(
    "spec",
    [record(CODE), record("R", **{CODE: "int"}), record("R") | {"namespace": CODE}, enum("E", CODE)],
    ids=["type", "field", "namespace", "symbol"],
)
def test_a_name_that_holds_code_is_refused(spec):
    with pytest.raises(BadSchema, match="letters, digits and underscores"):
        encode(spec, "{}")
    assert "AVRO_RAN" not in os.environ


def test_code_in_defaults_and_attributes_stays_text():
    spec = record("R", a=(logical("string", CODE, doc=CODE), CODE), b=(mapping("string"), {CODE: CODE}))
    assert encode(spec, "{}") == reference_bytes(spec, {})
    assert "AVRO_RAN" not in os.environ


def test_names_that_mean_something_in_python_are_only_names():
    names = ["class", "value", "state", "join", "__class__", "f1", "first-name", "a.b", "é"]
    spec = record("db-1.Outer$Inner", **dict.fromkeys(names, "int"))
    for one in (1, 1.0):
        assert encode(spec, json.dumps(dict.fromkeys(names, one))) == b"\x02" * len(names)


def test_an_invalid_logical_type_is_ignored():
    assert encode(logical("bytes", "decimal", precision=2, scale=3), '"ÿ"') == b"\x02\xff"
    assert encode(fixed(1, logicalType="decimal", precision=3), '"ÿ"') == b"\xff"


def test_a_wide_record_compiles():
    spec = record("Wide", **{f"f{n}": ["null", "string"] if n % 2 else "long" for n in range(3000)})
    datum = {f"f{n}": str(n) if n % 2 else n for n in range(3000)}
    assert encode(spec, json.dumps(datum)) == reference_bytes(spec, datum)
    assert refusal(spec, json.dumps(datum | {"f2998": None})).startswith("value.f2998: ")


def test_a_deep_schema_compiles():
    spec, datum = "int", 1
    for level in range(45):
        spec, datum = array(record(f"R{level}", f=["null", mapping(spec)])), [{"f": {"k": datum}}]
    assert encode(spec, json.dumps(datum)) == reference_bytes(spec, datum)


def test_reused_types_do_not_multiply_the_code():
    assert encode(doubling(60, array), '{"a":[],"b":[]}') == b"\x00\x00"


def test_references_are_resolved_and_inlined():
    site = schema_of(SITE | {"doc": "Where."})
    stop = schema_of(record("trip.Stop", site="common.Site"), site=site)
    schema = schema_of(record("Route", first="trip.Stop", last="common.Site"), stop=stop, site=site)
    assert avro.compile_codec(schema, Rules()).encode([Raw(b'{"first":{"site":{}},"last":{}}')], b"") == [
        b"\x0e\x0e"
    ]
    inlined = record("Route", first=record("trip.Stop", site=SITE), last="common.Site")
    assert json.loads(avro.standalone_text(schema)) == inlined


def test_standalone_text_keeps_a_type_out_of_the_namespace_around_it():
    schema = schema_of(record("a.R", f=enum("E", "A") | {"namespace": ""}))
    standalone = fastavro.parse_schema(json.loads(avro.standalone_text(schema)))
    assert '"name":"E"' in to_parsing_canonical_form(standalone)


def test_only_the_meaning_tells_logical_types_apart():
    millis, micros = (schema_of(logical("long", f"timestamp-{unit}")) for unit in ("millis", "micros"))
    assert avro.fingerprint(millis) == avro.fingerprint(micros)
    assert avro.meaning(millis) != avro.meaning(micros)
    assert avro.meaning(schema_of(record("R", a=("int", 1)))) == avro.meaning(schema_of(record("R", a="int")))
    assert avro.fingerprint(schema_of("int")).hex() == "8f5c393f1ad57572"


def test_comments_are_skipped_but_not_inside_strings():
    text = """// a row with a " in it
    {"type": "record", /* two
    lines */ "name": "R", "fields": [{"name": "f", "type": "string", "default": "\\"http://a/*b*/"}]} //"""
    schema = Schema(Format.AVRO, text)
    assert avro.compile_codec(schema, Rules()).encode([Raw(b"{}")], b"") == [b'\x1c"http://a/*b*/']
    assert avro.fingerprint(schema) == avro.fingerprint(schema_of(record("R", f="string")))
    with pytest.raises(BadSchema, match="not valid JSON"):
        avro.compile_codec(Schema(Format.AVRO, '"int" /* never ends'), Rules())
