"""Each row of the input rules, for the types that hold no others."""

import struct
from decimal import Decimal

import pytest
from msgspec import Raw

from sidecar.codec import avro
from sidecar.core import Rules
from sidecar.errors import InvalidValue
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

MONEY = logical("bytes", "decimal", precision=6, scale=2)
FIXED_MONEY = fixed(4, logicalType="decimal", precision=6, scale=2)
BIG = logical("bytes", "big-decimal")
MILLIS = logical("long", "timestamp-millis")
NANOS = logical("long", "timestamp-nanos")
LOCAL = logical("long", "local-timestamp-micros")
DATE = logical("int", "date")
TIME = logical("int", "time-millis")
UUID = logical("string", "uuid")
TICKET = "0F8e2c1a-5b7d-4c3e-9a10-abcdef012345"
COLOUR = enum("Colour", "RED", "GREEN") | {"default": "RED"}

# A type, the JSON sent, and the value that fastavro writes as the same bytes.
ACCEPTED = [
    ("int", "-2147483648", -(2**31)),
    ("int", "2.0", 2),
    ("int", "1e3", 1000),
    ("int", "0e999999999", 0),
    ("long", "9223372036854775807", 2**63 - 1),
    ("long", '"-12"', -12),
    ("long", "9007199254740992.0", 2**53),
    ("double", "3", 3.0),
    ("double", "-0.0", -0.0),
    ("double", "-0", -0.0),
    ("double", "0", 0.0),
    ("float", "-0", -0.0),
    ("double", "1e-400", 0.0),
    ("double", "1.7976931348623157e308", 1.7976931348623157e308),
    ("double", "9007199254740993", 9007199254740992.0),
    ("double", '"-Infinity"', float("-inf")),
    ("float", '"NaN"', float("nan")),
    ("float", "0.1", 0.1),
    ("float", "16777217", 16777216.0),
    ("float", "16777217.000000000001", 16777218.0),  # by way of a double it would round down
    ("float", "16777218.999999999999", 16777218.0),
    ("float", "7.0064923216240854e-46", struct.unpack("<f", b"\x01\0\0\0")[0]),
    ("float", "340282356779733661637539395458142568447", 3.4028234663852886e38),
    ("boolean", "false", False),
    ("string", '"\\ud83d\\ude9a é"', "🚚 é"),
    ("string", f'"{"é" * 5000}"', "é" * 5000),
    ("bytes", '"\\u0000ÿ"', b"\x00\xff"),
    ("bytes", '""', b""),
    (fixed(2), '"ÿa"', b"\xffa"),
    (COLOUR, '"GREEN"', "GREEN"),
    (MONEY, "19.99", Decimal("19.99")),
    (MONEY, "-1.290", Decimal("-1.29")),
    (MONEY, "12", Decimal("12.00")),
    (MONEY, "125E-2", Decimal("1.25")),
    (MONEY, "0e999999999", Decimal("0.00")),
    (MONEY, "-1.28", b"\x80"),
    (BIG, "12.50", b"\x04\x04\xe2\x04"),
    (BIG, "-1e3", b"\x02\xff\x05"),
    (BIG, "0", b"\x02\x00\x00"),
    (FIXED_MONEY, "-0.01", Decimal("-0.01")),
    (MILLIS, "-1", -1),
    (MILLIS, '"1970-01-01t01:00:00.0019+01:00"', 1),
    (MILLIS, '"1969-12-31 23:59:59.9995z"', -1),
    (MILLIS, '"0001-01-01T00:00:00+01:00"', -62135600400000),
    (MILLIS, '"1970-01-01T01:30:00.001+0130"', 1),
    (MILLIS, '"1969-12-31T19:00:00-05"', 0),
    (MILLIS, '"1798876800000"', 1798876800000),
    (MILLIS, '"-5"', -5),
    (LOCAL, '"1798876800000001"', 1798876800000001),
    (NANOS, '"1970-01-01T00:00:01.1234567899Z"', 1123456789),
    (NANOS, '"1970-01-01T00:00:00.0000001-00:30"', 1800 * 10**9 + 100),
    (LOCAL, '"1970-01-02T00:00"', 86400 * 10**6),
    (DATE, '"1969-12-31"', -1),
    (TIME, '"00:01:01.2509"', 61250),
    (UUID, f'"{TICKET}"', TICKET),
    (fixed(16, logicalType="uuid"), f'"{TICKET}"', bytes.fromhex(TICKET.replace("-", ""))),
    (logical("string", "colour"), '"x"', "x"),
    (logical("string", "date"), '"x"', "x"),
]

# A type, the JSON sent, and words of the refusal.
REFUSED = [
    ("int", "true", "expected an int, got true"),
    ("int", "1.5", "whole number"),
    ("int", "1.0000000000000000001", "whole number"),
    ("int", "2147483648", "to 2147483647"),
    ("int", "1e999999999", "to 2147483647"),
    ("int", '"42"', "remove the quotes"),
    ("long", "9007199254740993.0", "2^53"),
    ("long", "-9223372036854775809", "from -9223372036854775808"),
    ("long", '"1_000"', "expected a long"),
    ("long", '"١٢"', "expected a long"),
    ("float", "1e39", "too large"),
    ("float", "340282356779733661637539395458142568448", "too large"),
    ("double", "1e400", "too large"),
    ("double", "1" + "0" * 400, "too large"),
    ("double", '"1.5"', '"NaN"'),
    ("double", "false", "got false"),
    ("boolean", "1", "true or false"),
    ("string", "1.50", "got the number 1.50"),
    ("bytes", '"AQID"', "bytes_encoding"),
    ("bytes", '"AQID\\n"', "bytes_encoding"),
    ("bytes", '"5 €"', "U+00FF"),
    ("bytes", "[1]", "got an array"),
    (fixed(2), '"ÿ"', "expected 2 bytes"),
    (COLOUR, '"green"', '"RED", "GREEN", got the string "green"; did you mean "GREEN"?'),
    (COLOUR, "[]", "got an array"),
    (MONEY, "19.999", "round it"),
    (MONEY, "1e-999999999", "round it"),
    (MONEY, "10000", "too many digits"),
    (MONEY, "1e999999999", "too many digits"),
    (MONEY, '"12"', "bytes_encoding"),
    (MONEY, "true", "got true"),
    (MILLIS, '"2027-03-04T12:00:00"', "no offset"),
    (MILLIS, '"2027-02-30T12:00:00Z"', "no such date"),
    (MILLIS, '"20270304"', "write it like"),
    (MILLIS, '"2027"', "write it like"),
    (MILLIS, '"20270304120000"', "write it like"),
    (MILLIS, '"2027-03-04T12:00:00+010"', "write it like"),
    (LOCAL, '"2027-03-04T12:00:00-05"', "offset"),
    (logical("long", "time-micros"), '"120000"', "write it like"),
    (BIG, "1e1000", "at most 1000 digits"),
    (BIG, "0e-999999999", "at most 1000 digits"),
    (BIG, '"12"', "bytes_encoding"),
    (NANOS, '"2300-01-01T00:00:00Z"', "years"),
    (LOCAL, '"2027-03-04T12:00:00Z"', "offset"),
    (DATE, '"2027-02-29"', "no such date"),
    (DATE, '"01/02/2027"', "2027-03-04"),
    (TIME, '"08:30:00+02:00"', "offset"),
    (TIME, '"24:00:00"', "write it like"),
    (TIME, "86400000", "to 86399999"),
    (UUID, f'"{TICKET}\\n"', "expected a uuid"),
]

# Each place is compiled differently: a schema around the type, the JSON around the value, and the path.
PLACES = {
    "top": (lambda spec: spec, "%s", lambda datum: datum, "value"),
    "field": (lambda spec: record("R", f=spec), '{"f":%s}', lambda datum: {"f": datum}, "value.f"),
    "item": (array, "[%s]", lambda datum: [datum], "value[0]"),
    "entry": (mapping, '{"k":%s}', lambda datum: {"k": datum}, "value.k"),
    "optional field": (
        lambda spec: record("R", f=[spec, "null"]),
        '{"f":%s}',
        lambda datum: {"f": datum},
        "value.f",
    ),
    "nullable": (lambda spec: array(["null", spec]), "[null,%s]", lambda datum: [None, datum], "value[1]"),
}


@pytest.mark.parametrize(("spec", "text", "datum"), ACCEPTED, ids=lambda part: str(part)[:30])
def test_accepted(spec, text, datum):
    for wrap_spec, wrap_text, wrap_datum, _ in PLACES.values():
        assert encode(wrap_spec(spec), wrap_text % text) == reference_bytes(
            wrap_spec(spec), wrap_datum(datum)
        )


@pytest.mark.parametrize(("spec", "text", "words"), REFUSED, ids=lambda part: str(part)[:30])
def test_refused(spec, text, words):
    for wrap_spec, wrap_text, _, path in PLACES.values():
        message = refusal(wrap_spec(spec), wrap_text % text)
        assert message.startswith(f"{path}: ")
        assert words in message


@pytest.mark.parametrize(
    "spec", ["int", "long", DATE, MILLIS, NANOS, LOCAL, TIME, logical("long", "time-micros")], ids=str
)
def test_integers_on_each_side_of_every_power_of_two(spec):
    kind = spec if isinstance(spec, str) else spec["type"]
    name = "" if isinstance(spec, str) else spec["logicalType"]
    limit = {"time-millis": 86_400_000, "time-micros": 86_400 * 10**6}.get(name)
    low, high = (0, limit) if limit else (-(2**31), 2**31) if kind == "int" else (-(2**63), 2**63)
    near = {sign * 2**bits + step for bits in range(64) for step in (-1, 0, 1) for sign in (1, -1)}
    numbers = sorted(number for number in near if low <= number < high)
    assert encode(array(spec), str(numbers), check_times=False) == reference_bytes(array(kind), numbers)


@pytest.mark.parametrize(
    ("spec", "text", "encoding", "written"),
    [
        ("bytes", '"AQID"', "base64", b"\x06\x01\x02\x03"),
        ("bytes", '"AQID"', "avro", b"\x08AQID"),
        (fixed(1), '"_w"', "base64", b"\xff"),
        (MONEY, '"12"', "base64", b"\x04\x04\xb0"),
        (MONEY, '"12"', "avro", b"\x0412"),
        (BIG, '"0.5"', "base64", b"\x06\x02\x05\x02"),
        (BIG, '"\\u0002\\u0005\\u0002"', "avro", b"\x06\x02\x05\x02"),
        ("bytes", '"AQID"', "assumed_avro", b"\x08AQID"),
        (MONEY, '"\\u0000\\u0001"', "avro", b"\x02\x01"),
    ],
)
def test_the_bytes_encoding_decides_what_a_string_means(spec, text, encoding, written):
    assert encode(spec, text, bytes_encoding=encoding) == written


@pytest.mark.parametrize(
    ("spec", "text", "encoding", "words"),
    [
        ("bytes", '"ÿ"', "base64", "base64"),
        (fixed(4), '"AQID"', "base64", "it holds 3"),
        (MONEY, '" 1_0 "', "base64", "write it like"),
        (MONEY, '"NaN"', "base64", "write it like"),
        (MONEY, '"19.99"', "avro", "send a number"),
        (MONEY, '"100"', "assumed_avro", "bytes_encoding"),
        (MONEY, '"\\u0001"', "assumed_avro", "bytes_encoding"),
        (FIXED_MONEY, '"B88="', "assumed_avro", "bytes_encoding"),
        (BIG, '"12.5"', "avro", "send a number"),
        (MONEY, '""', "avro", "send a number"),
        (FIXED_MONEY, '"a"', "avro", "send a number"),
    ],
)
def test_a_string_in_another_encoding_is_refused(spec, text, encoding, words):
    assert words in refusal(spec, text, bytes_encoding=encoding)


@pytest.mark.parametrize("text", ["1e99999999999999999999999", "1" * 5000])
def test_a_number_past_all_reading_is_refused(text):
    assert "too large" in refusal("long", text)


@pytest.mark.parametrize(
    ("prefix", "payload"), [(b"\0\0\0\0\7", b"\xff"), (b"\xc3\x01", b"\x02\xff"), (b"", b"\x02\xff")]
)
def test_top_level_bytes_lose_their_length_only_under_confluent_framing(prefix, payload):
    codec = avro.compile_codec(schema_of("bytes"), Rules())
    assert codec.encode([Raw('"ÿ"'.encode()), Raw(b"null")], prefix) == [prefix + payload, None]


def test_a_negative_zero_keeps_its_sign_and_changes_nothing_around_it():
    spec = record("R", s="string", n="long", near=array("double"), d="double")
    text = r'{"s":"\" -0,-0 ","n":-0,"near":[1e-0,-0.5,0,-0e1,-0 ,-10],"d":-0}'
    datum = {"s": '" -0,-0 ', "n": 0, "near": [1.0, -0.5, 0.0, -0.0, -0.0, -10.0], "d": -0.0}
    assert encode(spec, text) == reference_bytes(spec, datum)


def test_a_batch_keeps_its_order_across_spellings_and_names_the_bad_item():
    codec = avro.compile_codec(schema_of(record("a.R", n="int")), Rules())
    items = [Raw(text) for text in (b'{"n":1}', b"null", b'{"n":2.0}', b'{"n":"x","n":3}')]
    assert codec.encode(items, b"P") == [b"P\x02", None, b"P\x04", b"P\x06"]
    assert codec.name == "a.R"
    with pytest.raises(InvalidValue) as caught:
        codec.encode([*items, Raw(b'{"n":null}'), *items], b"P")
    assert (caught.value.index, caught.value.path) == (4, ["n"])
