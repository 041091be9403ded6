import json
from random import Random

import jsonschema
import pytest

from sidecar.core import Rules
from sidecar.errors import BadSchema
from sidecar.samples import compile_sampler
from tests.codec.json_schema.helpers import DRAFT_2020, codec_of, fits, schema_of
from tests.codec.json_texts import parse_exactly

FORMATS = ["date-time", "date", "time", "duration", "uuid", "email", "hostname", "ipv4", "ipv6", "uri"]
TREE = {"type": "object", "required": ["left", "right"]}


def samples(schema, references=None, count=40):
    sample = compile_sampler(schema_of(schema, references), Rules())
    random = Random(7)
    return [json.dumps(sample(random), allow_nan=False) for _ in range(count)]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["null", "string"], "minLength": 30, "maxLength": 40},
        {"type": "integer", "minimum": -(2**63), "maximum": 2**63},
        {"type": "integer", "exclusiveMaximum": -5000, "multipleOf": 7},
        {"type": "number", "exclusiveMinimum": 0.0001, "maximum": 0.0009},
        {"type": "number", "minimum": 1e6, "multipleOf": 0.05},
        {"enum": [None, "a", 1.5, {"b": [0.1]}]},
        {"type": "string", "examples": ["red", "green", "blue"], "default": "grey"},
        {"properties": {format: {"type": "string", "format": format} for format in FORMATS}},
        {"type": "string", "pattern": r"^[A-Z]{2}-\d{3,5}(\.(?:x|yz))?[^a-m\s]$"},
        {"type": "string", "pattern": "^[a-z]+$", "minLength": 12},
        {"type": "array", "items": {"enum": [1, 2, 3, 4, 5, 6, 7, 8]}, "uniqueItems": True, "minItems": 3},
        {"items": [{"type": "integer"}, {"type": "string"}], "additionalItems": False},
        DRAFT_2020 | {"prefixItems": [{"type": "boolean"}], "contains": {"type": "integer"}, "minItems": 2},
        {"additionalProperties": {"type": "integer"}, "propertyNames": {"pattern": "^k[a-z]{5}$"}},
        {"patternProperties": {"^x-[a-z]+$": {"type": "integer"}}, "additionalProperties": False},
        {"properties": {"a": {}, "b": {}, "never": False}, "dependencies": {"a": ["b"]}},
        {"allOf": [{"properties": {"n": {"minimum": 5}}}, {"properties": {"n": {"type": "integer"}}}]},
        {
            "oneOf": [
                {"properties": {"kind": {"const": kind}, "n": {}}, "required": ["kind"]} for kind in "ab"
            ]
        },
        {"type": "object", "properties": {"children": {"items": {"$ref": "#"}}, "name": {}}},
        TREE | {"additionalProperties": {"anyOf": [{"$ref": "#"}, {"type": "integer"}]}},
    ],
)
def test_samples_fit_and_vary(schema):
    texts = samples(schema)
    codec = codec_of(schema)
    exact = parse_exactly(json.dumps(schema))
    oracle = jsonschema.validators.validator_for(exact, jsonschema.Draft7Validator)(exact)
    assert [text for text in texts if not (fits(codec, text) and oracle.is_valid(parse_exactly(text)))] == []
    assert len(set(texts)) >= 3
    assert "null" not in texts
    assert samples(schema) == texts


def test_samples_follow_references_and_member_names():
    person = {"properties": {"email": {"type": "string"}}, "required": ["email"]}
    assert all(text.endswith('@example.com"}') for text in samples({"$ref": "person"}, {"person": person}))


@pytest.mark.parametrize(
    "schema",
    [
        TREE | {"additionalProperties": {"$ref": "#"}},
        {"minItems": 10**12},
        {"minProperties": 10**12},
        {"type": "string", "minLength": 10**12},
    ],
)
def test_an_endless_or_huge_value_is_not_attempted(schema):
    with pytest.raises(BadSchema, match="no example can be made"):
        samples(schema)


@pytest.mark.parametrize(
    "schema", ['{"minimum": 1e999999999}', '{"multipleOf": 1e-999999999}', '{"const": 1e999999999}']
)
def test_a_huge_exponent_still_gives_a_number(schema):
    assert all(isinstance(json.loads(text), int | float) for text in samples(schema))
