"""Values that are costly to check or to explain."""

import json

import pytest

from sidecar.codec.json_schema.keywords import time_limit
from sidecar.errors import Cause, InvalidValue
from tests.codec.json_schema.helpers import DRAFT_2020, codec_of, encode, fits, refusal

ROWS = [{"id": n} for n in range(12_000)]
ROW = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
NEGATIONS = [
    lambda schema: {"not": schema},
    lambda schema: {"if": schema, "then": False},
    lambda schema: {"oneOf": [schema, True]},
]


@pytest.mark.parametrize("pattern", [r"^(?!\s*$).+", r"^((?!<script).)*$", r"^(?!.*<script).*$", r"\bword\b"])
def test_common_look_arounds_take_long_texts(pattern):
    codec = codec_of({"pattern": pattern})
    assert fits(codec, json.dumps("word " * 3000))
    assert not fits(codec, json.dumps(" " * 15_000 + ("<script" if "script" in pattern else "")))


@pytest.mark.parametrize("negate", NEGATIONS)
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"items": {"pattern": "a(?=b)"}}, ["ab"]),
        ({"uniqueItems": True}, list(range(40))),
        ({"patternProperties": {"a(?=b)": False}}, {"c": 1}),
    ],
)
def test_running_out_of_time_never_lets_a_value_through(negate, schema, value, monkeypatch):
    codec = codec_of(negate(schema))
    monkeypatch.setattr(time_limit, "seconds", 0)
    with pytest.raises(InvalidValue, match="the limit for one value") as caught:
        encode(codec, json.dumps(value))
    assert caught.value.cause is Cause.TOO_LARGE
    monkeypatch.undo()
    assert "limit" not in refusal(codec, json.dumps(value))


def test_a_member_name_on_which_the_engine_gives_up_is_refused():
    codec = codec_of({"patternProperties": {r"^(a+)+(?=b)\1$|^a": False}})
    assert "too much backtracking" in refusal(codec, json.dumps({"a" * 60: 1}))
    assert "at most 1024" in refusal(codec, json.dumps({"b" * 1025: 1}))


def test_each_long_array_is_judged_alone_and_its_items_stay_unevaluated():
    numbers = list(range(40))
    assert fits(codec_of({"items": {"uniqueItems": True}}), json.dumps([numbers, numbers]))
    assert fits(codec_of({"not": {"uniqueItems": True}}), json.dumps([*numbers, 1.5, 1.5]))
    assert not fits(
        codec_of(DRAFT_2020 | {"uniqueItems": True, "unevaluatedItems": False}), json.dumps(numbers)
    )


def test_numbers_that_are_slow_to_compare_have_a_limit_for_each_value():
    codec = codec_of({"items": {"minimum": 0}})
    few, many = (f"[{','.join(['1e-9999'] * count)}]" for count in (30, 50))
    assert len(encode(codec, few, few)) == 2
    assert "limit of 2000000 digits" in refusal(codec, many)
    assert "limit of 2000000 digits" in refusal(codec, f"[{','.join(['9' * 4000] * 250)}]")
    assert fits(codec, json.dumps(["9" * 4000] * 250))


@pytest.mark.parametrize(
    ("rows", "value", "message"),
    [
        ({"items": ROW}, [*ROWS, {"id": "1"}], "value.rows[12000].id: expected an integer, got the string"),
        ({"items": ROW}, [*ROWS, {}], 'value.rows[12000]: the required member "id" is missing'),
        ({"oneOf": [{"type": "null"}, {"items": ROW}]}, [*ROWS, 1], "value.rows[12000]: expected an object"),
        ({"items": [{"type": "string"}]}, ROWS, "value.rows[0]: expected a string"),
        ({"maxItems": 5}, ROWS, "value.rows: expected at most 5 items, got 12000"),
        ({"type": "object"}, ROWS, "value.rows: expected an object, got an array"),
        ({"uniqueItems": True}, [*ROWS, {"id": 5.0}], "value.rows: expected unique items"),
        ({"required": ["b"]}, {"a": ROWS}, 'value.rows: the required member "b" is missing'),
        ({"additionalProperties": False}, {"a": ROWS}, "value.rows.a: the schema allows no such member"),
        ({"contains": False}, ROWS, "value.rows: does not fit the schema, and is too large"),
    ],
)
def test_the_fault_in_a_large_value_is_located(rows, value, message, monkeypatch):
    monkeypatch.setattr(time_limit, "seconds", 60)
    assert refusal(codec_of({"properties": {"rows": rows}}), json.dumps({"rows": value})).startswith(message)


@pytest.mark.parametrize("key", [False, True])
def test_one_call_makes_no_more_than_its_limit(key):
    codec = codec_of({}, key=key, max_encoded_bytes=12)
    assert encode(codec, "1234", "null", "5678", prefix=b"ab") == [b"ab1234", None, b"ab5678"]
    with pytest.raises(InvalidValue, match="over 12 bytes") as caught:
        encode(codec, "1234", "5678", "9", prefix=b"ab")
    assert (caught.value.index, caught.value.cause) == (2, Cause.TOO_LARGE)
