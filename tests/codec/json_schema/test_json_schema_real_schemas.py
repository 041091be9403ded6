"""Patterns and meta-schemas as registries hold them."""

import json
import socket

import pytest

from sidecar.errors import BadSchema
from tests.codec.json_schema.helpers import DRAFT_2020, codec_of, fits, refusal

# A pattern, a string that it matches and one that it does not. Node 20 or Java 17 gives the same verdicts.
PATTERNS = [
    (r"^[\w-.]+$", "a-b.c", "a,b"),
    (r"^[+-\d]+$", "+-1", ","),
    (r"^[a-c-e]$", "-", "d"),
    (r"^\<\w\>\_\ \/\:\-\"\é$", '<a>_ /:-"é', "a"),
    (r"^\d\w$", "1a", "٣é"),
    (r"^\s$", "\ufeff", "\x85"),
    (r"^[^\W\d]$", "a", "1"),
    (r"^a.$", "ab", "a\r"),
    (r"^a$", "a", "a\n"),
    (r"^{a}x{,2}]$", "{a}x{,2}]", "ax"),
    (r"^[^]$", "\n", ""),
    (r"a[]|b", "b", "a"),
    (r"^[[{].*[}\]]$", "[a]", "a"),
    (r"^[^[\]]+$", "a", "["),
    (r"^[a&&]$", "&", "b"),
    (r"^[~~a||b]$", "|", "c"),
    (r"^[\b]\cJ\0\x41\u0042\v$", "\b\n\0AB\v", "b"),
    (r"^[\1-\10\177]\2$", "\x08\x02", "12"),
    (r"\bcat\b", "écat", "cats"),
    (r"^(?<q>['\"]).*\k<q>$", "'a'", "'a\""),
    (r"^(a|b)\1$", "aa", "ab"),
    (r"(?<=a+)b(?<!aab)", "ab", "aab"),
    (r"^\uD83D\uDE9A+$", "🚚", "a"),
    (r"^[\u0020-\uD7FF\uD800-\uDFFF]+$", "é", "\n"),
    (r"^\u{1F69A}\p{Script=Greek}\P{L}$", "🚚α1", "🚚a1"),
    (r"^(?=.*\d)(?!.*x)\w{2,}$", "a1", "x1"),
    (r"^(?!a)b|c", "ac", "ab"),
    (r"^\p{Alpha}\p{Alnum}\p{Punct}\p{XDigit}\P{Digit}$", "a1~fx", "é1~fx"),
    (r"^\p{IsAlphabetic}\p{IsLatin}\p{javaLowerCase}\pL\p{IsLu}$", "éaéαÉ", "éαéαÉ"),
    (r"^\p{InGreek}$", "α", "a"),
    (r"^[a-z&&[^aeiou]][0[1-2]]$", "b2", "a2"),
    (r"^[^]]$", "a", "]"),
    (r"^\Qa.[\E+$", "a.[[", "ab["),
    (r"\Aa\h\R\x{1F69A}\0101\e\Z", "a\t\r\n🚚A\x1b\n", "a"),
    (r"(?i)^ab(?-i:c)$", "ABc", "ABC"),
    (r"(?sm)^a.b$", "x\na\nb\ny", "xa\nb"),
    ("(?x) ^a  # one\n b+ $", "abb", "a b"),
    (r"^a++(?>b|bc)d$", "aabd", "abcd"),
]


@pytest.mark.parametrize(("pattern", "good", "bad"), PATTERNS)
def test_patterns_of_javascript_and_java(pattern, good, bad):
    codec = codec_of({"pattern": pattern})
    assert fits(codec, json.dumps(good))
    assert fits(codec, "[1]")
    assert f"matches {json.dumps(pattern, ensure_ascii=False)}" in refusal(codec, json.dumps(bad))


@pytest.mark.parametrize("pattern", [r"^[\w-.]+$", r"^(?!x-)[\w-]+$", r"\b\p{Alpha}{3}\b"])
def test_patterns_for_member_names(pattern):
    codec = codec_of({"patternProperties": {pattern: {"type": "integer"}}, "additionalProperties": False})
    assert fits(codec, '{"abc": 1}')
    assert "value.abc: expected an integer" in refusal(codec, '{"abc": []}')
    assert "no such member" in refusal(codec, '{"x-!": 1}')
    assert 'name "x-!" is not allowed: expected a string that matches' in refusal(
        codec_of({"propertyNames": {"pattern": pattern}}), '{"x-!": 1}'
    )


def test_two_spellings_of_one_name_pattern_both_count():
    codec = codec_of({"patternProperties": {"a+": {"minimum": 1}, "a{1,}": {"maximum": 2}}})
    assert [fits(codec, f'{{"a": {n}}}') for n in (0, 1, 3)] == [False, True, False]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("a)", "closes nothing"),
        ("[a", "never closed"),
        ("*a", "nothing to repeat"),
        ("[z-a]", "out of order"),
        (r"\p{Klingon}", "Unicode property"),
        (r"(?=a)\p{Klingon}", "Unicode property"),
        (r"(a)\k<b>", "no earlier group"),
        ("(" * 5000, "nest more than"),
        ("(?=a)((a{100}){100}){100}", "repeats multiply"),
    ],
)
def test_a_bad_pattern_is_refused_with_the_reason(pattern, reason):
    with pytest.raises(BadSchema, match=f'"#/items": bad pattern .*{reason}'):
        codec_of({"items": {"pattern": pattern}})


def test_an_unknown_meta_schema_is_not_fetched_and_may_use_the_flags_of_draft_4():
    with socket.create_server(("127.0.0.1", 0)) as server:
        uri = f"http://127.0.0.1:{server.getsockname()[1]}/self-desc/1-0-0#"
        codec = codec_of({"$schema": uri, "self": {"name": "n"}, "minimum": 1, "exclusiveMinimum": True})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [fits(codec, text) for text in ("1", "2")] == [False, True]


@pytest.mark.parametrize(
    "uri",
    [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-06/schema",
        "https://json-schema.org/draft-07/schema#",
        "http://json-schema.org/schema#",
        "https://json-schema.org/draft/2019-09/schema",
        "https://json-schema.org/draft/2020-12/schema",
    ],
)
def test_a_reference_to_a_standard_meta_schema(uri):
    codec = codec_of(DRAFT_2020 | {"properties": {"form": {"$ref": uri}}})
    assert fits(codec, '{"form": {"properties": {"a": {"type": "string"}}}}')
    assert refusal(codec, '{"form": {"properties": {"a": {"minLength": -1}}}}').startswith(
        "value.form.properties.a.minLength: expected at least 0"
    )


def test_a_reference_into_a_standard_meta_schema():
    codec = codec_of({"$ref": "http://json-schema.org/draft-04/schema#/definitions/positiveInteger"})
    assert [fits(codec, text) for text in ("-1", "1")] == [False, True]


def test_formats_may_be_mere_notes():
    schema = {"items": {"type": "string", "format": "date"}}
    assert "check_formats: false" in refusal(codec_of(schema), '["soon"]')
    assert fits(codec_of(schema, check_formats=False), '["soon"]')
    assert "value[1]: expected a string" in refusal(codec_of(schema, check_formats=False), '["soon", 1]')
