import base64
import json
from decimal import Decimal
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.codec.schemaless import codec_for
from sidecar.core import Format
from sidecar.errors import InvalidValue
from tests.codec.json_texts import json_texts, parse_exactly

CODECS = [
    (format, side) for format in (Format.BINARY, Format.STRING, Format.JSON) for side in ("key", "value")
]
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def encode(format, side, *texts):
    return codec_for(format, side).encode([Raw(text.encode()) for text in texts], b"")


@pytest.mark.parametrize(("format", "side"), [*CODECS, (None, "key")])
def test_null_is_absent_and_empty_is_not(format, side):
    empty = b'""' if format is Format.JSON else b""
    assert encode(format, side, "null", '""', "null") == [None, empty, None]
    assert encode(format, side) == []


@pytest.mark.parametrize(("format", "side"), [*CODECS, (None, "key")])
def test_absurd_nesting_is_refused_with_its_index(format, side):
    with pytest.raises(InvalidValue, match="nested too deeply") as refusal:
        encode(format, side, '"QQ=="', "[" * 500_000 + "]" * 500_000)
    assert refusal.value.index == 1


@seeded
@given(st.binary())
def test_binary_reads_either_base64_alphabet(content):
    texts = [base64.b64encode(content), base64.urlsafe_b64encode(content).rstrip(b"=")]
    assert encode(Format.BINARY, "value", *(f'"{text.decode()}"' for text in texts)) == [content, content]


@pytest.mark.parametrize("text", ['"not base64!"', '"Q"', '"é"', "12", "[65]"])
def test_binary_refuses_what_is_not_base64(text):
    with pytest.raises(InvalidValue, match="expected a base64 string") as refusal:
        encode(Format.BINARY, "value", '"QQ=="', text)
    assert refusal.value.index == 1


@seeded
@given(st.text(), st.booleans())
def test_a_string_is_written_as_its_text(text, escaped):
    sent = json.dumps(text, ensure_ascii=escaped)
    assert encode(Format.STRING, "value", sent) == encode(None, "key", sent) == [text.encode()]


@pytest.mark.parametrize(
    ("text", "came"),
    [("12", "the number 12"), ("1.5", "the number 1.5"), ("false", "false"), ("{}", "an object")],
)
def test_string_refuses_other_types_with_the_way_out(text, came):
    with pytest.raises(
        InvalidValue, match=f"got {came}; put it in quotes, or use the JSON format"
    ) as refusal:
        encode(Format.STRING, "key", '"a"', "null", text)
    assert refusal.value.index == 2


def test_a_json_value_loses_only_its_whitespace():
    sent = '{ "n" : [1.10, -0, 1E400],\r\n\t"s": "a b\\u00e9", "n": 0.10000000000000000001 }'
    assert encode(Format.JSON, "value", sent) == [
        b'{"n":[1.10,-0,1E400],"s":"a b\\u00e9","n":0.10000000000000000001}'
    ]


# The right-hand sides are what Jackson 2.21 writes.
@pytest.mark.parametrize(
    ("sent", "written"),
    [
        (r'"\u017c\u00F3\/\u0041"', '"żó/A"'),
        (r'"\u0000\u001f\u000b\b\f\n\r\t\u007f"', '"\\u0000\\u001F\\u000B\\b\\f\\n\\r\\t\x7f"'),
        (r'"\\u001f"', r'"\\u001f"'),
        (r'"🚚\ud83d\ude9a \uffff"', '"\\uD83D\\uDE9A\\uD83D\\uDE9A \uffff"'),
        ('{"b": 1, "a": 2, "b": 3, "🚚": 1}', r'{"b":3,"a":2,"\uD83D\uDE9A":1}'),
        ("[1.10, 1e3, 1E7, 1e-3, 0.0001, 100.0]", "[1.1,1000.0,1.0E7,0.001,1.0E-4,100.0]"),
        ("[-0, -0.0, 0e5, 9999999.5, 12345678.9]", "[0,-0.0,0.0,9999999.5,1.23456789E7]"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
    ],
)
def test_a_json_key_is_spelled_as_the_java_proxies_spell_it(sent, written):
    assert encode(Format.JSON, "key", sent) == [written.encode()]
    assert encode(None, "key", f"[ {sent} ]") == [f"[{written}]".encode()]


def test_a_key_keeps_the_digits_that_a_double_would_lose():
    assert encode(Format.JSON, "key", "[1.000000000000000000010, 10e399, -1e-400]") == [
        b"[1.00000000000000000001,1.0E400,-1.0E-400]"
    ]


@pytest.mark.parametrize("text", ["1" * 5000, "1e" + "9" * 30])
def test_an_absurd_number_in_a_key_is_refused(text):
    with pytest.raises(InvalidValue, match="number too large"):
        encode(None, "key", text)


@seeded
@given(json_texts())
def test_json_keeps_its_meaning(text):
    for side in ("key", "value"):
        [written] = encode(Format.JSON, side, f"[{text}]")
        assert parse_exactly(written) == [parse_exactly(text)]


@seeded
@given(st.integers(-(10**30), 10**30), st.integers(-40, 40), st.integers(0, 5))
def test_a_fraction_has_one_spelling_as_a_key(digits, exponent, zeros):
    number = Decimal(f"{digits}e{exponent}")
    plain = f"{number:f}" + ("" if exponent < 0 else ".0") + "0" * zeros
    assert len(set(encode(Format.JSON, "key", f"{digits}e{exponent}", f"{number:E}", plain))) == 1


@pytest.mark.parametrize("escaped", [False, True])
def test_a_long_string_is_the_same_text_wherever_it_is_cut(escaped):
    text = "".join(
        Random(1).choices(["a" * 255, "é", "語" * 90, "😀", "\\", "u", '"', "\n", "\x1f"], k=40_000)
    )
    sent = json.dumps(text, ensure_ascii=escaped)
    assert encode(Format.STRING, "value", sent) == [text.encode()]
    spelled = json.dumps(text, ensure_ascii=False).replace("😀", r"\uD83D\uDE00").replace("u001f", "u001F")
    assert encode(Format.JSON, "key", sent) == [spelled.encode()]
