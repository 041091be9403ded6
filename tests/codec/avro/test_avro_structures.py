"""Records, defaults and unions."""

import json

import pytest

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
)

PARCEL = record("Parcel", tracking="string", grams="int", fragile=("boolean", True), note=["string", "null"])
CARD, CASH = record("pay.Card", cents="int"), record("pay.Cash", cents="int")
LOOSE = record("Loose", size=(["null", "int"], None))
MILLIS = logical("long", "timestamp-millis")
MONEY = logical("bytes", "decimal", precision=12, scale=2)
CHAIN = record("Link", next=["null", "Link"])


def test_a_missing_field_takes_its_default_or_null():
    assert encode(PARCEL, '{"grams":1,"tracking":"T"}') == b"\x02T\x02\x01\x02"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"tracking":"T"}', 'value.grams: missing; "Parcel" needs this field, of type "int"'),
        ('{"tracking":"T","gramms":1}', 'value.gramms: "Parcel" has no such field; did you mean "grams"?'),
        ('{"tracking":"T","grams":1,"x":1}', 'value.x: "Parcel" has no such field; remove it'),
        ('{"tracking":"T","grams":1,"fragile":null}', "value.fragile: expected true or false, got null"),
        ('"{}"', "send the JSON itself"),
        ("[]", 'expected an object for "Parcel", got an array'),
    ],
)
def test_a_wrong_record_is_explained(text, message):
    assert message in refusal(PARCEL, text)


@pytest.mark.parametrize("grams", ["1", "1.0"])
def test_unknown_fields_can_be_ignored(grams):
    text = f'{{"tracking":"T","grams":{grams},"x":[1]}}'
    assert encode(PARCEL, text, ignore_unknown_fields=True) == b"\x02T\x02\x01\x02"


def test_the_path_leads_through_collections_and_tags():
    spec = record("Route", stops=array(mapping(["null", PARCEL])), sizes=array(["null", "string", "int"]))
    text = '{"stops":[{},{"a b":{"Parcel":{"tracking":1,"grams":1}}}],"sizes":[]}'
    assert refusal(spec, text).startswith('value.stops[1]["a b"].Parcel.tracking: ')
    assert refusal(spec, '{"stops":[],"sizes":[{"int":1},{"int":3000000000}]}').startswith(
        "value.sizes[1].int: "
    )


@pytest.mark.parametrize(
    ("spec", "default", "written"),
    [
        ("bytes", "AQID", b"\x08AQID"),
        (logical("bytes", "decimal", precision=4), "\u0001", b"\x02\x01"),
        (["float", "double"], 0.1, b"\x00\xcd\xcc\xcc\x3d"),
        ("float", "0.5", b"\x00\x00\x00\x3f"),
        (["string", "null"], None, b"\x02"),
        (["null", "string"], "x", b"\x02\x02x"),
        (mapping(array("int")), {"k": [1]}, b"\x02\x02k\x02\x02\x00\x00"),
        (record("Inner", a="int", b=("int", 2)), {"a": 1}, b"\x02\x04"),
    ],
)
def test_defaults_follow_the_specification(spec, default, written):
    assert encode(record("R", f=(spec, default)), "{}", bytes_encoding="base64") == written


@pytest.mark.parametrize(
    ("spec", "default", "sent"),
    [
        ("int", 2**40, "1"),
        ("string", None, '""'),
        (enum("E", "A"), "B", '"A"'),
        (["null", "int"], "x", "null"),
    ],
)
def test_a_bad_default_fails_only_the_records_that_need_it(spec, default, sent):
    schema = record("R", f=(spec, default))
    assert encode(schema, f'{{"f":{sent}}}') == reference_bytes(spec, json.loads(sent))
    assert "value.f: missing, and its default" in refusal(schema, "{}")


@pytest.mark.parametrize("default", ["0", "0.00", "-1.5", ".5", "AA==", "B88=", "AYag"])
def test_a_decimal_default_in_text_or_base64_is_never_written(default):
    sized = fixed(len(default), logicalType="decimal", precision=2 * len(default))
    for field in (
        (MONEY, default),
        (sized, default),
        ([MONEY, "string"], default),
        (array(MONEY), [default]),
        (record("Inner", fee=(MONEY, default)), {}),
    ):
        for encoding in (None, "avro", "base64"):
            message = refusal(record("R", f=field), "{}", bytes_encoding=encoding)
            assert message.startswith("value.f: missing, and its default in the schema would be misread")
    assert encode(record("R", f=(MONEY, default)), '{"f":0.01}') == b"\x02\x01"


def test_a_decimal_default_past_its_precision_is_never_written():
    assert "does not fit" in refusal(record("R", f=(MONEY, "no default")), "{}")


@pytest.mark.parametrize("count", ["1", "1.0"])  # 1.0 leaves the typed loop for the general one
def test_null_is_an_empty_collection_only_if_the_topic_says_so(count):
    spec = record(
        "R", n="int", a=(array("double"), [1]), m=mapping(array("int")), maybe=["null", array("int")]
    )
    text = f'{{"n":{count},"a":null,"m":{{"k":null}},"maybe":null}}'
    assert encode(spec, text, null_is_empty=True) == reference_bytes(
        spec, {"n": 1, "a": [], "m": {"k": []}, "maybe": None}
    )
    assert "value.a: expected an array, got null; Go sends" in refusal(spec, text)
    assert "null_collections: empty" in refusal(spec, '{"n":1,"m":null}')
    assert "value.m: missing" in refusal(spec, '{"n":1}', null_is_empty=True)
    assert "got false" in refusal(spec, '{"n":1,"m":false}', null_is_empty=True)


def test_a_default_that_needs_itself_is_a_bad_default():
    assert "its default" in refusal(record("R", f=(array("R"), [{}])), "{}")


def test_defaults_cannot_turn_a_small_request_into_a_huge_one():
    spec = array(record("R", f=("string", "x" * 100_000)))
    assert len(encode(spec, json.dumps([{}] * 10))) > 1_000_000
    assert "send fewer records" in refusal(spec, json.dumps([{}] * 100_000))


@pytest.mark.parametrize(
    ("branches", "text", "index", "datum"),
    [
        (["int", "boolean"], "true", 1, True),
        (["int", "long"], "1", 0, 1),
        (["int", "long"], "3000000000", 1, 3000000000),
        (["int", "long"], '{"long":1}', 1, 1),
        (["int", "string"], "2.0", 0, 2),
        (["long", "double"], "2.0", 1, 2.0),
        (["long", "double"], "0", 0, 0),
        (["long", "double"], "-0", 1, -0.0),
        (["long", "double"], '{"long":-0}', 0, 0),
        (["long", "null"], '{"long":-9223372036854775808}', 0, -(2**63)),
        (["long", "string"], '{"long":-9223372036854775808}', 0, -(2**63)),
        (["int", "long"], "-2147483648", 0, -(2**31)),
        (["int", "long"], "-2147483649", 1, -(2**31) - 1),
        (["long", "double"], "1" + "0" * 30, 1, 1e30),
        (["double", "long"], "5", 0, 5.0),
        (["double", "long"], "9007199254740993", 1, 9007199254740993),
        (["float", "double"], "0.5", 0, 0.5),
        (["float", "double"], "0.1", 1, 0.1),
        (["float", "double"], "0.12345678901234567890123", 1, 0.12345678901234567890123),
        (["float", "double"], '{"float":0.1}', 0, 0.1),
        (["float", "int"], "16777217.0", 1, 16777217),
        (["long", "string"], '"12"', 1, "12"),
        (["long", "string"], '{"long":"12"}', 0, 12),
        (["long", "boolean"], '"12"', 0, 12),
        ([logical("int", "date"), "string"], '"1970-01-02"', 1, "1970-01-02"),
        (["null", MILLIS], '{"long.timestamp-millis":5}', 1, 5),
        (["long", logical("int", "date")], '{"int.date":5}', 1, 5),
        (["double", MONEY], '{"bytes.decimal":0.01}', 1, b"\x01"),
        (["bytes", "string"], '"AQID"', 1, "AQID"),
        ([enum("E", "A"), "string"], '"A"', 0, "A"),
        ([enum("E", "A"), "string"], '"B"', 1, "B"),
        (["string", "null"], '{"null":null}', 1, None),
        (["null", array("int")], '{"array":[1]}', 1, [1]),
        (["string", mapping("string")], '{"string":"x"}', 0, "x"),
        (["int", mapping("string")], '{"int":"x"}', 1, {"int": "x"}),
        ([CARD, CASH], '{"pay.Cash":{"cents":1}}', 1, {"cents": 1}),
        ([CARD, CASH], '{"Cash":{"cents":1}}', 1, {"cents": 1}),
        ([CARD, PARCEL], '{"cents":1}', 0, {"cents": 1}),
        ([CARD, record("Words", cents="string")], '{"cents":"a"}', 1, {"cents": "a"}),
        (["null", record("N", N="string")], '{"N":"a"}', 1, {"N": "a"}),
        (["null", record("N", N="string")], '{"N":{"N":"a"}}', 1, {"N": "a"}),
    ],
)
def test_the_branch_that_a_value_goes_to(branches, text, index, datum):
    expected = bytes([2 * index]) + reference_bytes(branches[index], datum)
    assert encode(record("R", u=branches), f'{{"u":{text}}}') == expected


@pytest.mark.parametrize(
    ("branches", "text", "words"),
    [
        ([CARD, CASH], '{"cents":1}', '"pay.Card", "pay.Cash"; say which with a tag'),
        ([CARD, mapping("int")], '{"cents":1}', '"pay.Card", "map"'),
        ([CARD, record("old.Card", cents="int")], '{"Card":{"cents":1}}', '"pay.Card", "old.Card"'),
        ([CARD, CASH], '{"Crad":{"cents":1}}', 'did you mean "Card"?'),
        ([CARD, PARCEL], '{"tracking":"T","gramms":1}', 'did you mean "grams"?'),
        (["null", "long"], '{"int":5}', 'key "int" names none'),
        (["null", MILLIS], '{"long.timestamp-micros":5}', "names none"),
        (["int", "string"], "true", '("int", "string"), got true'),
        (["int", "string"], '{"int":1,"string":""}', "got an object"),
        ([record("A", f="bytes"), record("B", f="string")], '{"f":"AQID"}', "bytes_encoding"),
        ([], "1", "branches"),
    ],
)
def test_a_value_for_no_branch_or_for_two_is_refused(branches, text, words):
    assert words in refusal(branches, text)


def test_ignoring_unknown_fields_never_drops_a_tag_or_a_field_that_a_branch_knows():
    spec = array(["null", LOOSE])
    assert encode(spec, '[{"Loose":{"size":1}}]', ignore_unknown_fields=True) == b"\x02\x02\x02\x02\x00"
    assert "Loose.size" in refusal(spec, '[{"Loose":{"size":"x"}}]', ignore_unknown_fields=True)
    assert "names none" in refusal(spec, '[{"old.Loose":{"size":1}}]', ignore_unknown_fields=True)
    assert encode([LOOSE, CARD], '{"cents":1}', ignore_unknown_fields=True) == b"\x02\x02"


def test_nested_unions_of_lookalike_records_take_no_exponential_time():
    second = record("B", next=["null", "A", "B"], mark="string")
    spec = record("A", next=["null", "A", second], mark="int")
    opening = '{"next":' * 100
    assert encode(spec, opening + "null" + ',"mark":""}' * 99 + ',"mark":0}') == b"\x04" * 99 + b"\x00" * 101
    assert "got true" in refusal(spec, opening + "true" + ',"mark":0}' * 100)


def test_depth_is_limited():
    assert encode(CHAIN, '{"next":' * 200 + "null" + "}" * 200) == b"\x02" * 199 + b"\x00"
    for depth in (220, 5000):
        assert "nested too deeply" in refusal(CHAIN, '{"next":' * depth + "null" + "}" * depth)
