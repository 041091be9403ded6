import json

import pytest
from msgspec import Raw

from sidecar.codec.protobuf import compile_codec, compile_decoder
from sidecar.core import Rules
from sidecar.errors import InvalidValue
from tests.codec.protobuf.samples import (
    EDITION,
    LEGACY,
    MODERN,
    WELL_KNOWN,
    encode,
    library_bytes,
    proto,
    proto3,
)

TYPES = "type.googleapis.com"


def refusal(schema, value, **rules):
    with pytest.raises(InvalidValue) as caught:
        encode(schema, value, **rules)
    return caught.value.located("value")


def test_items_follow_the_prefix_and_null_is_a_tombstone():
    items = [Raw(b'{"oneInt32": 1}'), Raw(b"null"), Raw(b"{}"), Raw(b'{"oneInt32": 2.0}')]
    assert compile_codec(MODERN, Rules()).encode(items, b"P") == [b"P\x08\x01", None, b"P", b"P\x08\x02"]


def test_a_refusal_has_the_index_of_its_item():
    with pytest.raises(InvalidValue) as caught:
        compile_codec(MODERN, Rules()).encode([Raw(b"{}"), Raw(b"null"), Raw(b'{"oneInt32": 0.5}')], b"")
    assert (caught.value.index, caught.value.path) == (2, ["oneInt32"])


def test_fields_are_written_by_number_whatever_their_order_in_the_schema_or_the_json():
    schema = proto3("message M { int32 b = 2; int32 a = 1; }")
    assert encode(schema, {"b": 2, "a": 1}) == bytes.fromhex("0801 1002")


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (MODERN, '{"one_int32": 1, "sku_code": "a"}', {"oneInt32": 1, "SKU": "a"}),
        (MODERN, '{"oneInt32": 1e3, "oneInt64": "2.0e2"}', {"oneInt32": 1000, "oneInt64": 200}),
        (MODERN, '{"oneInt64": 9007199254740993, "oneInt32": 1.0}', {"oneInt64": 2**53 + 1, "oneInt32": 1}),
        (
            MODERN,
            '{"oneDouble": "1.5", "oneFloat": "-Infinity"}',
            {"oneDouble": 1.5, "oneFloat": "-Infinity"},
        ),
        (MODERN, '{"oneDouble": -0.0, "oneFloat": -0.0}', {"oneDouble": -0.0, "oneFloat": -0.0}),
        (MODERN, '{"oneFloat": 1e-60, "oneDouble": 0, "oneBool": false, "manyInt32": []}', {}),
        (MODERN, '{"maybeInt32": 0, "pager": 0}', {"maybeInt32": 0, "pager": 0}),
        (
            MODERN,
            '{"child": null, "manyBool": null, "toBool": null, "email": null, "pager": 1}',
            {"pager": 1},
        ),
        (MODERN, '{"oneBytes": "-_-_AA"}', {"oneBytes": "+/+/AA=="}),
        (MODERN, '{"oneColor": 300.0, "maybeColor": 77}', {"oneColor": "BLUE", "maybeColor": 77}),
        (MODERN, '{"oneInt32": 1, "oneInt32": 2}', {"oneInt32": 2}),
        (LEGACY, '{"ticket": "", "tries": 3, "note": {"line": 0}}', None),
        (EDITION, '{"needed": 0, "explicit": 0, "implicit": 0, "grouped": {}, "parts": {"a": {}}}', None),
        (WELL_KNOWN, '{"int64": "0", "bool": false, "value": null, "nothing": null, "values": [null]}', None),
        (WELL_KNOWN, '{"int64": null, "struct": null, "values": null}', {}),
        (WELL_KNOWN, '{"duration": "-0.2500000009s"}', {"duration": "-0.25s"}),
        (
            WELL_KNOWN,
            '{"timestamp": "1970-01-01 00:59:59.25+01:00"}',
            {"timestamp": "1969-12-31T23:59:59.25Z"},
        ),
        (WELL_KNOWN, '{"fieldmask": "a.fooBar,b", "empty": {}, "any": {}}', None),
        (WELL_KNOWN, '{"value": [1.5, 2], "int32": 1.0}', None),
        (WELL_KNOWN, f'{{"any": {{"whyNot": "late", "@type": "{TYPES}/shop.Detail"}}}}', None),
        (WELL_KNOWN, f'{{"any": {{"@type": "{TYPES}/google.protobuf.Duration", "value": "1s"}}}}', None),
        (
            WELL_KNOWN,
            f'{{"any": {{"@type": "{TYPES}/google.protobuf.Empty", "value": {{}}}}}}',
            {"any": {"@type": f"{TYPES}/google.protobuf.Empty"}},
        ),
    ],
)
def test_accepts(schema, sent, meant):
    assert encode(schema, sent) == library_bytes(schema, json.loads(sent) if meant is None else meant)


@pytest.mark.parametrize(
    ("schema", "sent", "said"),
    [
        (MODERN, "[]", "value: expected an object (shop.Everything), got an array"),
        (MODERN, '{"oneInt23": 1}', 'value.oneInt23: shop.Everything has no such field; did you mean "one'),
        (MODERN, '{"other": null}', "value.other: shop.Everything has no such field"),
        (MODERN, '{"SKU": "a", "sku_code": "a"}', 'value.sku_code: the same field is also given as "SKU"'),
        (MODERN, '{"SKU": null, "sku_code": "a"}', "the same field is also given"),
        (
            MODERN,
            '{"email": "", "pager": 0}',
            'value.pager: the oneof "contact" holds one field, and "email"',
        ),
        (MODERN, '{"one_int32": true}', "value.one_int32: expected an int32, got true"),
        (MODERN, '{"oneInt32": 1.0000000000000000001}', "must be a whole number"),
        (MODERN, '{"oneInt64": 9007199254740993.0}', "send plain digits"),
        (MODERN, '{"oneInt32": 2147483648}', "from -2147483648 to 2147483647"),
        (MODERN, '{"oneUint64": "-1"}', "from 0 to 18446744073709551615"),
        (MODERN, '{"oneInt32": "1e999999999"}', "from -2147483648"),
        (MODERN, '{"oneInt32": "1_0"}', 'expected an int32, got the string "1_0"'),
        (MODERN, '{"oneInt32": ""}', "expected an int32"),
        (MODERN, '{"oneDouble": true}', "expected a double, got true"),
        (MODERN, '{"oneDouble": 1e400}', "value.oneDouble: expected a double"),
        (MODERN, '{"oneDouble": "1e400"}', "too large"),
        (MODERN, '{"oneDouble": "nan"}', '"NaN"'),
        (MODERN, '{"oneFloat": 1e39}', "too large"),
        (MODERN, '{"oneBool": 1}', "expected true or false, got the number 1"),
        (MODERN, '{"oneBool": "true"}', "remove the quotes"),
        (MODERN, '{"oneString": 5}', "put it in quotes"),
        (MODERN, '{"oneBytes": "!!!!"}', "expected a base64 string"),
        (MODERN, '{"oneColor": "red"}', 'did you mean "RED"?'),
        (MODERN, '{"oneColor": 1.5}', "must be a whole number"),
        (MODERN, '{"oneColor": true}', 'expected one of "COLOR_UNSET", "RED", "BLUE", "DARK", got true'),
        (MODERN, '{"manyString": "abc"}', "expected an array"),
        (MODERN, '{"manyInt32": [1, 1, true]}', "value.manyInt32[2]: expected an int32"),
        (MODERN, '{"children": [{}, null]}', "value.children[1]: expected an object"),
        (MODERN, '{"toBool": []}', "expected an object, got an array"),
        (MODERN, '{"toBool": {"a b": null}}', 'value.toBool["a b"]: expected true or false, got null'),
        (MODERN, '{"byInt32": {"1": "", "01": ""}}', 'value.byInt32["01"]: expected an integer'),
        (MODERN, '{"byUint32": {"-1": ""}}', "expected a uint32 from 0"),
        (MODERN, '{"byBool": {"True": ""}}', 'expected "true" or "false"'),
        (MODERN, '{"named": {"a": {"children": [{"pager": []}]}}}', "value.named.a.children[0].pager: "),
        (LEGACY, '{"ticket": null}', "value.ticket: shop.Legacy requires this field"),
        (LEGACY, '{"tiket": "a"}', 'is "tiket" meant to be it?'),
        (LEGACY, '{"ticket": "", "note": {}}', "value.note.line: "),
        (LEGACY, '{"ticket": "", "oneColor": 77}', 'expected one of "RED"'),
        (EDITION, "{}", "value.needed: "),
        (EDITION, '{"needed": 1, "shut": 2}', 'expected one of "ONE"'),
        (WELL_KNOWN, '{"int32": {"value": 1}}', "value.int32: expected an int32, got an object"),
        (WELL_KNOWN, '{"timestamp": "2027-03-04T12:00:00"}', "it has no offset"),
        (WELL_KNOWN, '{"timestamp": 1798000000}', "expected an RFC 3339 timestamp"),
        (WELL_KNOWN, '{"times": ["0001-01-01T00:00:00+01:00"]}', "years 1 to 9999"),
        (WELL_KNOWN, '{"duration": "90m"}', 'like "1.5s"'),
        (WELL_KNOWN, '{"duration": "315576000001s"}', "at most"),
        (WELL_KNOWN, '{"fieldmask": "foo_bar"}', "lowerCamelCase"),
        (WELL_KNOWN, '{"struct": []}', "value.struct: expected an object"),
        (WELL_KNOWN, '{"struct": {"a": [1e400]}}', "value.struct.a[0]: expected a double"),
        (WELL_KNOWN, '{"empty": {"a": 1}}', "value.empty.a: "),
        (WELL_KNOWN, '{"any": {"whyNot": ""}}', 'needs the member "@type"'),
        (WELL_KNOWN, '{"any": {"@type": "shop.Detail"}}', "expected a type URL"),
        (WELL_KNOWN, '{"any": {"@type": "x/shop.Other"}}', 'nor imports a message "shop.Other"'),
        (WELL_KNOWN, '{"any": {"@type": "x/shop.Detail\\u0000"}}', "nor imports a message"),
        (WELL_KNOWN, '{"any": {"@type": "x/shop.Detail", "why": ""}}', "value.any.why: "),
        (WELL_KNOWN, '{"any": {"@type": "x/google.protobuf.Duration"}}', 'just "@type" and "value"'),
        (WELL_KNOWN, '{"any": {"@type": "x/google.protobuf.Duration", "value": 1}}', "value.any.value: "),
    ],
)
def test_refuses(schema, sent, said):
    assert said in refusal(schema, sent)


def test_ignoring_unknown_fields_ignores_nothing_else():
    sent = {"extra": 1, "child": {"extra": [], "pager": 1}}
    assert encode(MODERN, sent, ignore_unknown_fields=True) == library_bytes(MODERN, {"child": {"pager": 1}})
    assert "also given" in refusal(MODERN, {"SKU": "a", "sku_code": "b"}, ignore_unknown_fields=True)
    assert "expected one of" in refusal(MODERN, {"oneColor": "GREEN"}, ignore_unknown_fields=True)


def test_names_from_the_schema_stay_text():
    odd = "'\"\n{x}\\ import os"
    schema = proto3(
        f"message M {{ int32 from = 1; int32 x = 2; int32 a = 3 [json_name = {json.dumps(odd)}]; }}"
    )
    assert encode(schema, {"from": 1, "x": 2, odd: 3}) == bytes.fromhex("0801 1002 1803")


def test_fields_that_share_a_json_name_go_by_their_own():
    schema = proto("""syntax = "proto2"; message M {
        option deprecated_legacy_json_field_conflicts = true;
        optional int32 fooBar = 2;
        optional int32 foo_bar = 1;
    }""")
    assert encode(schema, {"fooBar": 2, "foo_bar": 1}) == bytes.fromhex("0801 1002")


def test_a_namesake_of_a_well_known_type_is_an_ordinary_message():
    schema = proto3("package google.protobuf; message Duration { int32 days = 1; }")
    assert encode(schema, {"days": 2}) == b"\x08\x02"


@pytest.mark.parametrize(
    ("schema", "opening", "innermost", "closing", "most"),
    [
        (MODERN, '{"child":', '{"toBool": {"a": true}}', "}", 99),
        (MODERN, '{"named": {"a":', "{}", "}}", 49),
    ],
)
def test_nesting_stops_where_readers_stop(schema, opening, innermost, closing, most):
    payload = encode(schema, opening * most + innermost + closing * most)
    assert compile_decoder(schema, ())(payload)
    for levels in (most + 1, 5000):
        assert "nested too deeply" in refusal(schema, opening * levels + innermost + closing * levels)


def test_nesting_is_limited_within_well_known_types():
    assert "nested too deeply" in refusal(WELL_KNOWN, '{"value":' + "[" * 60 + "]" * 60 + "}")
    anys = '{"@type": "x/google.protobuf.Any", "value":' * 200 + "{}" + "}" * 200
    assert "nested too deeply" in refusal(WELL_KNOWN, f'{{"any": {anys}}}')
