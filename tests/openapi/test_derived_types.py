"""What is valid under a derived type is accepted by the real codec."""

import json
import re
from itertools import count
from random import Random

import pytest
from msgspec import Raw

from sidecar import codec
from sidecar.codec import schemaless
from sidecar.codec.protobuf import native_definition
from sidecar.config import TopicSettings
from sidecar.core import Format, Rules
from sidecar.errors import BadSchema, Cause, InvalidValue, Refused
from sidecar.openapi.topics import Topic
from sidecar.openapi.typed import typed_document
from tests.openapi import schemas
from tests.openapi.draw import TRAPS, Drawer, NoValue, document_for, member_type
from tests.openapi.schemas import array, as_schema, mapping, record

OPTIONAL = record("Optional", **{f"f{at}": ["null", leaf] for at, leaf in enumerate(schemas.LEAVES)})
SCHEMAS = {
    "order": schemas.AVRO_ORDER,
    "leaves": as_schema(Format.AVRO, schemas.ALL_LEAVES),
    "optional leaves": as_schema(Format.AVRO, OPTIONAL),
    "awkward": as_schema(Format.AVRO, schemas.AWKWARD_AVRO),
    "bare bytes": as_schema(Format.AVRO, '"bytes"'),
    "pulsar json leaves": as_schema(Format.AVRO_JSON, schemas.ALL_LEAVES),
    "pulsar json awkward": as_schema(Format.AVRO_JSON, schemas.AWKWARD_AVRO),
    "event": schemas.PROTO_EVENT,
    "proto2": as_schema(Format.PROTOBUF, schemas.LEGACY_PROTO),
    "odd proto": as_schema(Format.PROTOBUF, schemas.ODD_PROTO),
    "customer": schemas.JSON_CUSTOMER,
    "odd json schema": as_schema(Format.JSONSCHEMA, schemas.ODD_JSON_SCHEMA),
}


def compiled(schema):
    return codec.for_format(schema.format).compile_codec(schema, Rules(bytes_encoding="base64"))


def refusal(encoder, value):
    try:
        encoder.encode([Raw(json.dumps(value).encode())], b"")
    except InvalidValue as error:
        return error.located("value")
    return None


def drawn(schema, times):
    document = document_for(schema)
    formats = getattr(schema, "format", None) is Format.JSONSCHEMA
    drawer, [type, _] = Drawer(document, Random(1), formats=formats), member_type(document, "value")["anyOf"]
    return [drawer.draw(type) for _ in range(times)]


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_value_of_the_type_is_accepted(name):
    encoder, values = compiled(SCHEMAS[name]), drawn(SCHEMAS[name], 400)
    assert [(value, why) for value in values if (why := refusal(encoder, value))][:1] == []
    assert len(set(map(repr, values))) > 5


@pytest.mark.parametrize("format", [Format.PROTOBUF, Format.PROTOBUF_NATIVE])
def test_every_protobuf_field_can_be_sent(format):
    schema = schemas.PROTO_EVENT
    schema = schema if format is Format.PROTOBUF else as_schema(format, native_definition(schema))
    encoder, values = compiled(schema), drawn(schema, 400)
    assert not any(refusal(encoder, value) for value in values)
    assert (
        len({name for value in values for name in value})
        == len(re.findall(r"= \d+( \[|;)", schemas.EVENT_PROTO)) - 2
    )


@pytest.mark.parametrize("format", [Format.BINARY, Format.JSON, Format.STRING])
def test_schemaless_values_are_accepted(format):
    assert not any(refusal(schemaless.codec_for(format, "value"), value) for value in drawn(format, 100))


def random_avro(random, names, depth=0):
    def named(type):
        return type | {"name": f"N{next(names)}"} if isinstance(type, dict) and "name" in type else type

    def inner():
        return random_avro(random, names, depth + 1)

    kind = random.choice(["leaf", "array", "map", "record", "union", "union"] if depth < 3 else ["leaf"])
    if kind == "leaf":
        return named(random.choice(schemas.LEAVES))
    if kind == "record":
        return named(record("", **{name: inner() for name in random.sample(["a", "map", "int", "null"], 2)}))
    if kind != "union":
        return (array if kind == "array" else mapping)(inner())
    branches = ["null"] * random.randrange(2) + [inner() for _ in range(random.randint(1, 3))]
    flat = [each for each in branches if not isinstance(each, list)] or ["int"]
    return list({b if isinstance(b, str) else b.get("name", b["type"]): b for b in flat}.values())


def test_random_avro_schemas_accept_the_values_of_their_types():
    random, names = Random(2), count()
    for _ in range(150):
        schema = as_schema(Format.AVRO, record("Root", it=random_avro(random, names)))
        encoder = compiled(schema)
        for value in drawn(schema, 20):
            assert refusal(encoder, value) is None, (schema.text, value)


def test_an_optional_map_that_looks_like_a_tag_keeps_its_meaning():
    schema = as_schema(Format.AVRO, record("Root", it=["null", mapping(mapping("int"))]))
    document = document_for(schema)
    drawer, value = Drawer(document, Random(0)), {"it": {"map": {"map": {}}}}
    assert drawer.is_valid(member_type(document, "value"), value)
    assert not drawer.is_valid(member_type(document, "value"), {"it": {"a": {}}})
    [payload] = compiled(schema).encode([Raw(json.dumps(value).encode())], b"")
    assert payload == b"\x02\x02\x06map\x00\x00"


def random_json_schema(random, depth=0):
    def inner():
        return random_json_schema(random, depth + 1)

    def members():
        return {name: inner() for name in random.sample(["a", "map", 'o"dd', "$ref"], random.randrange(3))}

    def branches():
        return [inner() for _ in range(random.randint(1, 3))]

    kinds = ["object", "object", "array", "string", "integer", "number", "null"]
    flat = {
        "type": lambda: random.choice([*kinds, random.sample(kinds[1:], 2)]),
        "enum": lambda: random.choice([["a", "x"], ["x", 0, None], [{"$ref": "x"}, {}]]),
        "const": lambda: random.choice(["x", "$ref", 0]),
        "required": lambda: random.sample(["a", 'o"dd', "int"], 1),
        "minimum": lambda: 0,
        "maxLength": lambda: 2,
        "format": lambda: random.choice(["date", "email"]),
        "$ref": lambda: "#/$defs/shared",
    }
    nested = {
        **dict.fromkeys(["items", "additionalProperties", "not", "if", "then", "else", "contains"], inner),
        **dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], branches),
        "patternProperties": lambda: {"^m": inner()},
        "properties": members,
    }
    if depth and random.random() < 0.15:
        return random.random() < 0.6
    makers = flat | nested if depth < 2 else flat
    chosen = random.sample(list(makers), random.randrange(3))
    chosen += [each for each in ("type", "properties") if each in makers and random.random() < 0.4]
    return {keyword: makers[keyword]() for keyword in chosen}


def test_a_json_schema_and_its_type_take_exactly_the_same_values():
    random, verdicts = Random(3), []
    for _ in range(400):
        shared = {"type": "object", "properties": {"a": random_json_schema(random, 2)}}
        source = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": {"shared": shared}}
        schema = as_schema(Format.JSONSCHEMA, source | random_json_schema(random))
        encoder, document = compiled(schema), document_for(schema)
        drawer, type = Drawer(document, random, formats=True), member_type(document, "value")
        values = random.sample(TRAPS, 10)
        for _ in range(15):
            names = random.sample(["a", "map", 'o"dd', "int", "$ref"], random.randrange(3))
            values += [
                {name: random.choice(TRAPS[:20]) for name in names},
                random.sample(TRAPS[:9], len(names)),
            ]
            try:
                values.append(drawer.guess(type, 4))
            except NoValue:
                continue
        for value in values:
            verdicts.append(refusal(encoder, value) is None)
            assert drawer.is_valid(type, value) == verdicts[-1], (schema.text, value)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def shown_text(part):
    """Every string outside an `if`."""
    if isinstance(part, dict):
        return [text for name, value in part.items() if name != "if" for text in (name, *shown_text(value))]
    if isinstance(part, list):
        return [text for item in part for text in shown_text(item)]
    return [part] if isinstance(part, str) else []


@pytest.mark.parametrize("name", ["odd proto", "odd json schema"])
def test_odd_text_is_only_where_generators_do_not_read(name):
    document = document_for(SCHEMAS[name], name="".join(schemas.ODD_TEXTS))
    assert all(re.fullmatch(r"[\w/#%]+", text) for text in shown_text(document) if "ODD" in text)
    targets = re.findall(r'"\$ref": "([^"]*)"', json.dumps(document))
    assert all(target.startswith("#/components/") for target in targets)


def test_names_that_would_clash_are_told_apart():
    value = as_schema(
        Format.AVRO, record("A", x=record("a.Request", n="int"), y=record("b.REQUEST", s="string"))
    )
    topics = [Topic(name, TopicSettings(), Format.STRING, value) for name in ("produce", "Produce", "1")]
    document = json.loads(typed_document(topics, 100))
    names = [name.lower() for name in document["components"]["schemas"]]
    assert len(set(names)) == len(names) and all(map(str.isidentifier, names))
    assert len({item["post"]["operationId"].lower() for item in document["paths"].values()}) == 6
    drawer = Drawer(document, Random(0))
    for topic in topics:
        request = document["paths"][f"/producers/{topic.name}"]["post"]["requestBody"]["content"]
        type = request["application/json"]["schema"]
        assert drawer.is_valid(type, {"records": [{"value": {"x": {"n": 1}, "y": {"s": ""}}}]})
        assert not drawer.is_valid(type, {"records": [{"value": {"x": {"s": ""}, "y": {"n": 1}}}]})
        assert not drawer.is_valid(type, {"records": [{"key": "no value"}]})


def test_a_long_chain_of_records_needs_no_deep_recursion():
    links = [record(f"R{at}", next=["null", f"R{max(at - 1, 0)}"]) for at in range(2000)]
    document = document_for(as_schema(Format.AVRO, record("Root", all=links)))
    assert "TR1999" in document["components"]["schemas"]


def test_the_deepest_schemas_are_described_or_refused():
    avro, json_schema = "int", {"type": "integer"}
    for _ in range(198):
        avro, json_schema = array(avro), {"type": "array", "items": json_schema}
    for schema in as_schema(Format.AVRO, avro), as_schema(Format.JSONSCHEMA, json_schema):
        assert json.dumps(document_for(schema)).count('"array"') >= 198


def test_types_past_the_limit_are_refused():
    wide = record("Wide", **{f"f{at}": schemas.logical("long", "timestamp-millis") for at in range(20_000)})
    with pytest.raises(Refused, match=r'topic "t".*over \d+ bytes') as refused:
        document_for(as_schema(Format.AVRO, wide))
    assert refused.value.cause is Cause.TOO_LARGE and not isinstance(refused.value, BadSchema)
