"""The encoder against the protobuf library, on values made from each schema and on arbitrary JSON."""

import json
from base64 import b64encode
from functools import cache

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.codec.protobuf import compile_codec, compile_decoder
from sidecar.core import Rules
from sidecar.errors import InvalidValue
from tests.codec.protobuf.samples import (
    EDITION,
    LEGACY,
    MODERN,
    NARROW,
    WELL_KNOWN,
    descriptor,
    library_bytes,
    reserialized,
)

every_schema = pytest.mark.parametrize(
    "schema",
    [MODERN, NARROW, LEGACY, EDITION, WELL_KNOWN],
    ids=["proto3", "narrow", "proto2", "edition", "well-known"],
)

texts = st.text(max_size=8) | st.text("aé", min_size=60, max_size=140)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**65), 2**65) | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
SPECIAL = {
    "Any": st.fixed_dictionaries({"@type": st.just("type.googleapis.com/shop.Detail"), "whyNot": texts}),
    "Duration": st.from_regex(r"-?[0-9]{1,11}(\.[0-9]{3})?s", fullmatch=True),
    "FieldMask": st.lists(st.sampled_from(["a", "fooBar", "a.b2C"])).map(",".join),
    "ListValue": st.lists(any_json, max_size=3),
    "Struct": st.dictionaries(texts, any_json, max_size=3),
    "Timestamp": st.datetimes().map(lambda moment: f"{moment.isoformat()}Z"),
    "Value": any_json,
}


def integers(field):
    bits = 32 if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_UINT32) else 64
    low = -(2 ** (bits - 1)) if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64) else 0
    high = low + 2**bits - 1
    edges = [edge for power in range(0, 64, 7) for edge in (2**power - 1, 2**power) if edge <= high]
    return st.integers(low, high) | st.sampled_from([low, high, *edges])


def single(field):
    if message := field.message_type:
        if message.file.name == "google/protobuf/wrappers.proto":
            return single(message.fields[0])
        return SPECIAL[message.name] if message.name in SPECIAL else st.deferred(lambda: objects(message))
    if enum := field.enum_type:
        return st.sampled_from([spelling for known in enum.values for spelling in (known.name, known.number)])
    if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
        finite = (
            st.floats(-1e308, 1e308)
            if field.type == field.TYPE_DOUBLE
            else st.floats(-(2**127), 2**127, width=32)
        )
        return finite | st.integers(-1000, 1000) | st.sampled_from([0.1, "NaN", "Infinity", "-2.5"])
    if field.type == field.TYPE_BYTES:
        return st.binary().map(lambda raw: b64encode(raw).decode())
    if field.type == field.TYPE_BOOL:
        return st.booleans()
    return texts if field.type == field.TYPE_STRING else integers(field) | integers(field).map(str)


@cache
def values(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, value = field.message_type.fields
        keys = {key.TYPE_STRING: texts, key.TYPE_BOOL: st.booleans().map(json.dumps)}
        return st.dictionaries(keys.get(key.type, integers(key).map(str)), single(value), max_size=3)
    return st.lists(single(field), max_size=3) if field.is_repeated else single(field)


@st.composite
def objects(draw, message):
    fields = [*message.fields, *message.file.pool.FindAllExtensions(message)]
    chosen = draw(st.lists(st.sampled_from(fields), max_size=8)) if fields else []
    chosen += [field for field in fields if field.is_required]
    members = {}
    for field in {field.containing_oneof or field: field for field in chosen}.values():
        names = [f"[{field.full_name}]"] if field.is_extension else [field.name, field.json_name]
        members[draw(st.sampled_from(names))] = draw(values(field))
    return members


@cache
def encoder(schema):
    codec = compile_codec(schema, Rules())
    return lambda value: codec.encode([Raw(json.dumps(value).encode())], b"")[0]


@every_schema
@settings(max_examples=200)
@given(st.data())
def test_valid_values_become_the_librarys_bytes_and_decode_back(schema, data):
    value = data.draw(objects(descriptor(schema)))
    payload, wanted = encoder(schema)(value), library_bytes(schema, value)
    assert reserialized(schema, payload) == wanted
    assert sorted(payload) == sorted(wanted)  # nothing to spare, such as a default or an unpacked list
    assert reserialized(schema, encoder(schema)(compile_decoder(schema, ())(payload))) == wanted


@every_schema
@settings(max_examples=300)
@given(st.data())
def test_arbitrary_json_is_refused_or_means_what_it_means_to_the_library(schema, data):
    fields = descriptor(schema).fields
    name = data.draw(st.sampled_from([field.name for field in fields]))
    value = {field.name: "1" for field in fields if field.is_required} | {name: data.draw(any_json)}
    assume(value != {"values": None})  # the library trips over null for a repeated Value
    try:
        payload = encoder(schema)(value)
    except InvalidValue as error:
        assert error.path[0] == name
    else:
        assert reserialized(schema, payload) == library_bytes(schema, value)
