import json
from decimal import Decimal, localcontext

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.errors import InvalidValue
from tests.codec.json_schema.helpers import DRAFT_7, DRAFT_2019, DRAFT_2020, codec_of, encode, fits
from tests.codec.json_texts import NAMES, json_texts, parse_exactly

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
names = st.sampled_from(NAMES[:3])
counts = st.integers(0, 3)
bounds = st.sampled_from([0, 1, 2, 1.5, -0.1])
constants = st.sampled_from([1, 1.5, True, "a", None, [], {}])
types = st.sampled_from(["string", "integer", "number", "boolean", "object", "array", "null"])
ASSERTIONS = {
    "type": types | st.lists(types, min_size=1, unique=True),
    "const": constants,
    "enum": st.lists(constants, min_size=1, max_size=3),
    "multipleOf": st.sampled_from([0.5, 0.01, 3]),
    "pattern": st.sampled_from(["^a", "b", "(?!a)[a-c]"]),
    "uniqueItems": st.booleans(),
    "required": st.lists(names, unique=True),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bounds),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "minProperties"], counts),
}


def some_of(keywords):
    pairs = st.one_of(st.tuples(st.just(keyword), values) for keyword, values in keywords.items())
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


def applicators(schemas):
    parts = schemas | st.just({"$ref": "#"})
    return some_of(
        dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(schemas, min_size=1, max_size=3))
        | dict.fromkeys(["not", "if", "then", "else"], schemas)
        | dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], parts)
        | dict.fromkeys(["properties", "patternProperties"], st.dictionaries(names, parts))
        | {"prefixItems": st.lists(parts, min_size=1, max_size=2), "type": types}
    )


def is_whole(checker, value):
    return type(value) is int or (isinstance(value, Decimal) and value == int(value))


@seeded
@given(
    st.sampled_from([DRAFT_7, DRAFT_2019, DRAFT_2020]),
    applicators(st.recursive(some_of(ASSERTIONS), applicators, max_leaves=4)) | some_of(ASSERTIONS),
    st.lists(json_texts().filter(lambda text: text != "null"), min_size=4, max_size=8),
)
def test_verdicts_agree_with_the_jsonschema_package(draft, schema, texts):
    base = jsonschema.validators.validator_for(draft)
    exact = jsonschema.validators.extend(base, type_checker=base.TYPE_CHECKER.redefine("integer", is_whole))
    oracle = exact(parse_exactly(json.dumps(schema)))
    with localcontext(prec=100):
        verdicts = [oracle.is_valid(parse_exactly(text)) for text in texts]
    codec = codec_of(draft | schema)
    assert [fits(codec, text) for text in texts] == verdicts
    try:
        codec.encode([Raw(text.encode()) for text in texts], b"")
    except InvalidValue as error:
        assert error.index == verdicts.index(False)
    else:
        assert all(verdicts)


@seeded
@given(st.lists(json_texts(repeats=True), max_size=4))
def test_values_are_refused_just_when_a_member_repeats_and_else_keep_their_digits(texts):
    repeated = []

    def note_repeats(pairs):
        repeated.append(len(dict(pairs)) < len(pairs))
        return pairs

    def parse(text):
        return json.loads(text, object_pairs_hook=note_repeats, parse_float=str.encode, parse_int=str.encode)

    sent = [parse(text) for text in texts]
    try:
        written = encode(codec_of({}), *texts)
    except InvalidValue as error:
        assert any(repeated)
        assert "repeated" in error.problem
    else:
        assert not any(repeated)
        assert [payload and parse(payload) for payload in written] == sent
