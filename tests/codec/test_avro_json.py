import json
import struct
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.codec import avro_json
from sidecar.core import Format, Rules, Schema
from sidecar.errors import InvalidValue

UUID = "0f8e2c1a-5b7d-4c3e-9a10-abcdef012345"


def codec_of(type, **field):
    schema = {"type": "record", "name": "R", "fields": [{"name": "v", "type": type, **field}]}
    return avro_json.compile_codec(Schema(Format.AVRO_JSON, json.dumps(schema)), Rules("base64"))


def written(codec, text):
    [payload] = codec.encode([Raw(f'{{"v":{text}}}')], b"")
    return payload.decode().removeprefix('{"v":').removesuffix("}")


def logical(type, name, /, **more):
    return {"type": type, "logicalType": name, **more}


@pytest.mark.parametrize(
    ("type", "sent", "expected"),
    [
        ("long", '"-9223372036854775808"', "-9223372036854775808"),
        ("int", "1e3", "1000"),
        ("float", "0.1", "0.1"),
        ("float", "16777217", "16777216.0"),
        ("boolean", "false", "false"),
        ("string", r'"\u00e9\n"', r'"é\n"'),
        ("bytes", '"_w"', '"/w=="'),
        ({"type": "fixed", "name": "F", "size": 2}, '"AP8="', '"AP8="'),
        (["null", "string"], '{"string":"x"}', '"x"'),
        (["null", "R"], '{"R":{"v":{"v":null}}}', '{"v":{"v":null}}'),
        ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, '"B"', '"B"'),
        (
            logical("bytes", "decimal", precision=30, scale=2),
            "-1234567890123456789012.5",
            "-1234567890123456789012.50",
        ),
        (logical("long", "timestamp-micros"), '"1970-01-01T01:00:01+01:00"', '"1970-01-01T00:00:01Z"'),
        (logical("long", "timestamp-millis"), "-1", '"1969-12-31T23:59:59.999Z"'),
        (logical("long", "local-timestamp-nanos"), "1", '"1970-01-01T00:00:00.000000001"'),
        (logical("int", "time-millis"), "3723004", '"01:02:03.004"'),
        (logical("bytes", "big-decimal"), "12.50", "12.50"),
        (logical("int", "date"), "10", '"1970-01-11"'),
        (logical("fixed", "uuid", name="U", size=16), f'"{UUID}"', f'"{UUID}"'),
    ],
)
def test_spelling(type, sent, expected):
    assert written(codec_of(type), sent) == expected


def test_defaults_are_filled_and_null_is_a_tombstone():
    codec = codec_of({"type": "array", "items": "int"}, default=[1, 2])
    assert codec.encode([Raw(b"{}"), Raw(b"null")], b"") == [b'{"v":[1,2]}', None]


@pytest.mark.parametrize(("item", "says"), [('"NaN"', "finite"), ("true", "expected")])
def test_a_refusal_names_its_place(item, says):
    codec = codec_of({"type": "map", "values": {"type": "array", "items": "double"}})
    with pytest.raises(InvalidValue, match=says) as refused:
        codec.encode([Raw(b'{"v":{}}'), Raw(f'{{"v":{{"k":[1,{item}]}}}}')], b"")
    assert (refused.value.index, refused.value.path) == (1, ["v", "k", 1])


def test_defaults_that_double_at_each_level_are_cut_short():
    type = {"type": "record", "name": "L0", "fields": []}
    for level in range(1, 18):
        fields = [
            {"name": name * 500, "type": of, "default": {}} for name, of in (("a", type), ("b", type["name"]))
        ]
        type = {"type": "record", "name": f"L{level}", "fields": fields}
    with pytest.raises(InvalidValue, match="with defaults filled in"):
        written(codec_of(type), "{}")


_NESTED = codec_of(
    {"type": "map", "values": {"type": "array", "items": ["null", "long", "double", "string"]}}
)
_LEAVES = (
    st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats(0.01, 0.99) | st.text('aé😀"', max_size=200)
)


@given(st.dictionaries(st.text("ké", max_size=3), st.lists(_LEAVES)))
def test_plain_values_come_out_as_they_went_in(value):
    assert json.loads(written(_NESTED, json.dumps(value))) == value


_FLOAT = codec_of("float")


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_reads_back_as_itself(number):
    text = written(_FLOAT, repr(number))
    assert struct.pack("<f", float(text)) == struct.pack("<f", number)


def test_the_decoder_keeps_digits_and_refuses_what_is_not_json():
    decode = avro_json.compile_decoder(Schema(Format.AVRO_JSON, ""), ())
    assert decode(b'{"v":0.10}') == {"v": Decimal("0.10")}
    with pytest.raises(ValueError, match="not readable JSON"):
        decode(b'"\xff"')


def test_the_decoder_reads_times_that_were_written_as_integers():
    schema = Schema(Format.AVRO_JSON, json.dumps(logical("long", "timestamp-millis")))
    assert avro_json.compile_decoder(schema, ())(b"1804161600000") == 1804161600000


@pytest.mark.parametrize("count", [0, 1, 64, 65, 200])
def test_long_collections_come_out_whole_and_name_their_bad_item(count):
    value = {f"k{index}": [0.5] * index for index in range(count)}
    assert json.loads(written(_NESTED, json.dumps(value))) == value
    with pytest.raises(InvalidValue) as refused:
        written(codec_of({"type": "array", "items": "double"}), json.dumps([0.5] * count + ["NaN"]))
    assert refused.value.path == ["v", count]
