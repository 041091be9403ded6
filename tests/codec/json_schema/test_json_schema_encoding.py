import json
from decimal import Decimal

import pytest

from sidecar.codec import json_schema
from tests.codec.json_schema.helpers import (
    DRAFT_4,
    DRAFT_6,
    DRAFT_2019,
    DRAFT_2020,
    codec_of,
    encode,
    fits,
    refusal,
    schema_of,
)

CAT = {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["lives"]}
DOG = {"properties": {"kind": {"enum": ["dog"]}, "breed": {"type": "string"}}, "required": ["breed"]}
PET = {
    "oneOf": [{"$ref": "#/definitions/cat"}, DOG | {"type": "object"}, {"type": "null"}],
    "definitions": {"cat": CAT | {"type": "object"}},
}


def test_the_payload_is_the_prefix_and_the_json_as_sent_without_whitespace():
    codec = codec_of({"properties": {"plan": {"default": "free"}}})
    assert encode(codec, '{ "n": [1.10, -0, 1E400],\n "s": "a b" }', "null", "0", '""', prefix=b"\0:") == [
        b'\0:{"n":[1.10,-0,1E400],"s":"a b"}',
        None,
        b"\0:0",
        b'\0:""',
    ]


def test_null_is_a_tombstone_whatever_the_schema():
    assert encode(codec_of(False), "null") == [None]


def test_a_key_is_checked_and_takes_the_key_spelling():
    codec = codec_of({"type": "object"}, key=True)
    assert encode(codec, '{"\\u017c": "🚚", "n": 1.50}', "null", prefix=b"P") == [
        'P{"ż":"\\uD83D\\uDE9A","n":1.5}'.encode(),
        None,
    ]
    assert refusal(codec, "1") == "value: expected an object, got the number 1"
    assert "repeated" in refusal(codec, '{"a": 1, "a": 1}')


@pytest.mark.parametrize(("schema", "name"), [({"title": "Order"}, "Order"), ({}, None), (True, None)])
def test_the_name_is_the_title(schema, name):
    assert codec_of(schema).name == name


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ('{"maximum": 1}', "1.0", "1.00000000000000000001"),
        ('{"maximum": 0.10000000000000000001}', "0.10000000000000000001", "0.10000000000000000002"),
        ('{"maximum": 18446744073709551616}', "18446744073709551616", "18446744073709551617"),
        ('{"exclusiveMinimum": 0}', "1e-999999999", "-1e-999999999"),
        ('{"multipleOf": 0.01}', "19.99", "19.990000000000000000001"),
        ('{"multipleOf": 0.03}', "3e999999999", "1e999999999"),
        ('{"type": "integer"}', "1.0", "1.00000000000000000001"),
        ('{"enum": [0.1]}', "0.10", "0.10000000000000000001"),
        ('{"uniqueItems": true}', "[0.1, 0.10000000000000000001]", "[1, 1.0]"),
    ],
)
def test_numbers_are_compared_exactly(schema, good, bad):
    codec = codec_of(schema)
    assert fits(codec, good)
    assert not fits(codec, bad)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (DRAFT_4 | {"minimum": 0, "exclusiveMinimum": True}, "0.5", "0"),
        (DRAFT_4 | {"maximum": 1, "exclusiveMaximum": False, "const": 5}, "1", "2"),
        (DRAFT_4 | {"type": ["integer", "string"], "required": []}, "1", "1.0"),
        (DRAFT_6 | {"if": True, "then": False, "const": 1}, "1", "2"),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", 1]'),
        ({"prefixItems": [False], "maxItems": 1}, "[1]", "[1, 2]"),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, '{"a": 1, "b": 1}', '{"c": 1}'),
        ({"$ref": "#/$defs/a", "maximum": 0, "$defs": {"a": {"minimum": 1}}}, "1", "0"),
        (DRAFT_2019 | {"$ref": "#/$defs/a", "maximum": 1, "$defs": {"a": {"minimum": 1}}}, "1", "2"),
        (DRAFT_2020 | {"prefixItems": [{"type": "number"}], "items": False}, "[1]", "[1, 2]"),
        (
            DRAFT_2020 | {"anyOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            '{"a": 1}',
            '{"b": 1}',
        ),
    ],
)
def test_each_draft_has_its_own_keywords(schema, good, bad):
    codec = codec_of(schema)
    assert fits(codec, good)
    assert not fits(codec, bad)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("ending", ["", "#"])
@pytest.mark.parametrize(
    ("draft", "knows_prefix_items"), [("draft-07/", False), ("", False), ("draft/2020-12/", True)]
)
def test_a_draft_may_be_named_in_any_usual_way(scheme, ending, draft, knows_prefix_items):
    codec = codec_of({"$schema": f"{scheme}://json-schema.org/{draft}schema{ending}", "prefixItems": [False]})
    assert fits(codec, "[1]") != knows_prefix_items


@pytest.mark.parametrize("draft", [{}, DRAFT_4, DRAFT_2020])
@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("uuid", "0F8e2c1A-5b7D-4c3e-9A10-aBcDeF012345", "0f8e2c1a"),
        ("date", "2028-02-29", "2027-02-29"),
        ("date-time", "1969-07-20T20:17:40.5-05:00", "1969-07-20T20:17:40"),
        ("email", "kit@example.com", "kit"),
    ],
)
def test_known_formats_are_checked_in_every_draft(draft, format, good, bad):
    codec = codec_of(draft | {"format": format, "allOf": [{"format": "house-colour"}]})
    assert fits(codec, json.dumps(good))
    assert f"in the {format} format" in refusal(codec, json.dumps(bad))


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ('{"a": "unchecked", "a": 1}', "value"),
        ('{"x": [{}, {"a": 1, "\\u0061": 1}]}', "value.x[1]"),
        ('{"a": 1, "a": "\\u003A"}', "value"),
    ],
)
def test_a_repeated_member_is_refused(text, where):
    codec = codec_of({"properties": {"a": {"type": "integer"}}})
    assert refusal(codec, text) == f'{where}: the member "a" is repeated; send it once'


def test_text_that_only_looks_like_a_repeat_is_accepted():
    assert fits(codec_of({}), r'{"a": {"a": "\"a\":1,\"a\":1"}, "b": "\\u003a", "c": "\u003a"}')


@pytest.mark.parametrize(
    ("schema", "text", "message"),
    [
        (
            {"properties": {"7": {"items": {"type": ["null", "integer"]}}}},
            '{"7": [1, "2"]}',
            'value["7"][1]: expected an integer or null, got the string "2"; remove the quotes',
        ),
        ({"type": "string"}, "2", "value: expected a string, got the number 2; put it in quotes"),
        ({"required": ["a"]}, "{}", 'value: the required member "a" is missing'),
        (
            {"allOf": [{"items": {"properties": {"colour": {}}, "additionalProperties": False}}]},
            '[{"color": 1}]',
            'value[0].color: the schema allows no such member; did you mean "colour"?',
        ),
        ({"enum": ["a", 1]}, '"A"', 'value: expected one of "a", 1, got the string "A"'),
        ({"exclusiveMaximum": 1.5}, "1.50", "value: expected less than 1.5, got the number 1.50"),
        ({"maxLength": 2}, '"🚚🚚🚚"', "value: expected at most 2 characters, got 3"),
        ({"minItems": 2}, "[]", "value: expected at least 2 items, got 0"),
        ({"pattern": "^a"}, '"b"', 'value: expected a string that matches "^a", got the string "b"'),
        (
            {"propertyNames": {"maxLength": 2}},
            '{"abc": 1}',
            'value: the member name "abc" is not allowed: expected at most 2 characters, got 3',
        ),
        (PET, '{"kind": "dog", "breed": []}', "value.breed: expected a string, got an array"),
        (PET, '{"kind": "dog"}', 'value: the required member "breed" is missing'),
        (PET, '{"breed": true}', "value.breed: expected a string, got true; put it in quotes"),
        (PET, '{"kind": "cow"}', 'value.kind: expected one of "cat", "dog", got the string "cow"'),
        (PET, "[]", "value: expected an object or null, got an array"),
        (
            {"anyOf": [{"const": 1}, {"enum": [2, 3]}]},
            "4",
            "value: expected one of 1, 2, 3, got the number 4",
        ),
        (
            {
                "items": {
                    "anyOf": [{"type": "null"}, {"items": {"anyOf": [{"type": "null"}, {"minimum": 1}]}}]
                }
            },
            "[null, [1, 0]]",
            "value[1][1]: expected at least 1, got the number 0",
        ),
        (
            {"oneOf": [{"type": "integer"}, {"type": "number"}]},
            "3",
            "value: expected a value that fits just one schema under oneOf, got the number 3; it fits 2",
        ),
    ],
)
def test_a_refusal_says_where_what_was_expected_and_what_came(schema, text, message):
    assert refusal(codec_of(schema), text) == message


def test_a_refusal_is_short_however_large_the_value_and_the_schema():
    codec = codec_of({"enum": [f"{n}" * 500 for n in range(100)]})
    assert len(refusal(codec, json.dumps("x" * 100_000))) < 1000


def test_the_decoder_keeps_digits_and_refuses_other_bytes():
    decode = json_schema.compile_decoder(schema_of({}), ())
    assert decode(b'{"n":0.10000000000000000001}') == {"n": Decimal("0.10000000000000000001")}
    for payload in (b"", b"{", b'"\xff"', b"[" * 5000, b"1e" + b"9" * 30):
        with pytest.raises(ValueError):
            decode(payload)
