"""Without their guards, most of these would crash the process or never end."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.errors import BadSchema
from tests.codec.json_schema.helpers import DRAFT_2020, codec_of, encode, fits, refusal

SELF = {"$ref": "#"}


def nest(levels, wrap, core):
    for _ in range(levels):
        core = wrap(core)
    return core


def chain(links, wrap):
    definitions = {str(n): wrap({"$ref": f"#/$defs/{n + 1}"}) for n in range(links)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(links): {"type": "integer"}}}


def arrays(levels, core="1"):
    return "[" * levels + core + "]" * levels


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{", "not readable JSON"),
        ("[]", "expected a schema"),
        ({"properties": {"a": "string"}}, '"#/properties/a": expected a schema'),
        ({"properties": []}, "expected an object for properties"),
        ({"anyOf": []}, "one or more schemas for anyOf"),
        ({"properties": {"a": {"type": "int"}}}, '"#/properties/a": bad type'),
        ({"items": {"required": True}}, '"#/items": bad required'),
        ({"multipleOf": 0}, "bad multipleOf"),
        ({"patternProperties": {"(": {}}}, "bad pattern"),
        ({"$ref": 1}, r"expected a string for \$ref"),
        ({"$ref": "#/definitions/a"}, "points to nothing"),
        ({"$ref": "http://["}, "is not a URI"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 4, 6, 7"),
        (DRAFT_2020 | {"items": [{}]}, "use prefixItems"),
        pytest.param('{"items":' * 201 + "{}" + "}" * 201, "nested too deeply", id="deep"),
        pytest.param('{"items":' * 100_000 + "{}" + "}" * 100_000, "nested too deeply", id="absurd"),
        pytest.param(f'{{"const": {arrays(400)}}}', "nested too deeply", id="deep constant"),
        ({"$id": "a" * 5000}, "more than 2000 characters"),
        (
            DRAFT_2020 | {"allOf": [{"$id": str(n), "$dynamicAnchor": "a"} for n in range(40)]},
            "dynamic anchors combine",
        ),
        (SELF, "lead back to it"),
        ({"items": {"anyOf": [True, {"not": {"$ref": "#/items"}}]}}, "lead back to it"),
        (chain(2000, lambda link: link), "nest too deeply"),
        (chain(12, lambda link: {"allOf": [link] * 10}), "subschemas to one value"),
        (chain(13_000, lambda link: {"items": link}), "too large"),
        ({"allOf": [{"pattern": rf"^\p{{L}}{{150}}{n}"} for n in range(5000)]}, "too long to compile"),
    ],
)
def test_a_bad_schema_is_refused_with_the_reason(schema, message):
    with pytest.raises(BadSchema, match=message):
        codec_of(schema)


def test_value_depth_has_a_limit():
    codec = codec_of({"items": SELF})
    assert fits(codec, arrays(126))
    for levels in (127, 100_000):
        assert refusal(codec, arrays(levels)) == "value: nested too deeply; the limit is 126 levels"


@pytest.mark.parametrize("text", ["1" * 5000, "1e" + "9" * 30])
def test_an_absurd_number_is_refused(text):
    assert "number too large" in refusal(codec_of({"maximum": 1}), text)


@pytest.mark.parametrize("keyword", ["allOf", "oneOf"])
def test_the_deepest_value_under_the_longest_chain_fits_a_small_stack(keyword):
    links = nest(26, lambda inner: {keyword: [inner], "type": "object"}, {"properties": {"a": SELF}})

    def check():
        codec = codec_of(DRAFT_2020 | links | {"unevaluatedProperties": False})
        return [fits(codec, '{"a":' * 125 + core + "}" * 125) for core in ("{}", '{"b":1}')]

    usual_size = threading.stack_size(2 * 2**20)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(check).result() == [True, False]
    finally:
        threading.stack_size(usual_size)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["array", "integer"], "allOf": [{"items": SELF}, {"items": SELF}]},
        {"type": ["array", "integer"], "anyOf": [{"items": SELF}, {"items": SELF, "minItems": 1}]},
        chain(45, lambda link: {"anyOf": [{"items": link}, {"items": link}]}),
        nest(45, lambda inner: {"anyOf": [{"items": inner}], "unevaluatedItems": False}, {"type": "integer"}),
        nest(45, lambda inner: {"contains": inner, "unevaluatedItems": False}, {"type": "integer"}),
    ],
)
def test_work_does_not_double_at_each_level(schema):
    codec = codec_of(DRAFT_2020 | schema)
    assert fits(codec, arrays(45))
    assert not fits(codec, arrays(45, "true"))


def test_many_resources_may_refer_to_each_other():
    members = {str(n): {"$ref": f"{n}.json"} for n in range(30)}
    resources = {name: {"$id": f"{name}.json", "type": "object", "properties": members} for name in members}
    codec = codec_of({"$ref": "0.json", "definitions": resources})
    assert refusal(codec, '{"1": {"2": []}}') == 'value["1"]["2"]: expected an object, got an array'


def test_slow_patterns_are_cut_short():
    assert "over 0.2 s of CPU" in refusal(codec_of({"pattern": r"^(a|aa)+\1\1(?=b)"}), json.dumps("a" * 80))
    unanchored = codec_of({"pattern": r"(?=.*\d)[a-z]"})
    assert fits(unanchored, '"a1"')
    assert "a string that matches" in refusal(unanchored, '"a"')
    assert "takes at most 250000" in refusal(unanchored, json.dumps("a" * 1_000_000))
    assert fits(codec_of({"pattern": r"^(?=.*\d)[a-z]"}), json.dumps("a" * 1_000_000 + "1"))


def test_a_limit_of_ours_never_lets_a_value_through():
    assert not fits(codec_of({"not": {"pattern": "(?=a)a"}}), json.dumps("a" * 5000))
    close_numbers = ",".join(f"1.00000000000000000000{n}1" for n in range(40))
    assert not fits(codec_of({"not": {"uniqueItems": True}}), f"[{close_numbers}]")


@pytest.mark.parametrize(
    ("pair", "unique"),
    [
        ('1.5, "1.5"', True),
        ("[1], [true]", True),
        ("[1], [1.0]", False),
        ('{"a": 1, "b": 2}, {"b": 2, "a": 1}', False),
        ("9007199254740993, 9007199254740993.0", False),
    ],
)
def test_unique_items_in_a_long_array_of_ids_that_round_alike(pair, unique):
    ids = ",".join(str(2**63 + n) for n in range(5000))
    assert fits(codec_of({"uniqueItems": True}), f"[{ids},{pair}]") == unique


def test_a_long_array_of_fractions_that_round_alike_is_refused():
    codec = codec_of({"uniqueItems": True})
    assert "compared as doubles" in refusal(codec, f"[{','.join(f'1e-{400 + n}' for n in range(40))}]")
    assert encode(codec, json.dumps([n / 7 for n in range(1000)]))
