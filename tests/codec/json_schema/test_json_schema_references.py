import socket

import pytest

from sidecar.errors import BadSchema
from tests.codec.json_schema.helpers import (
    DRAFT_4,
    DRAFT_2019,
    DRAFT_2020,
    codec_of,
    fits,
    refusal,
    schema_of,
)

INTEGER = {"type": "integer"}


@pytest.mark.parametrize("own_id", [{}, {"$id": "https://example.com/a/root.json"}, {"$id": "urn:shop:root"}])
@pytest.mark.parametrize("their_id", [{}, {"$id": "https://example.org/elsewhere.json"}])
@pytest.mark.parametrize("name", ["n.json", "../n.json", "com.shop.N", "my n", "https://example.com/n.json"])
def test_a_reference_is_found_by_the_name_that_the_text_uses(own_id, their_id, name):
    other = their_id | {"definitions": {"n": {"$ref": "#/definitions/m"}, "m": INTEGER}}
    codec = codec_of(own_id | {"items": {"$ref": f"{name}#/definitions/n"}}, {name: other})
    assert fits(codec, "[1]")
    assert refusal(codec, "[true]") == "value[0]: expected an integer, got true"


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("./n.json", "n.json"),
        ("n.json", "https://example.com/n.json"),
        ("https://example.com/n.json", "n.json"),
    ],
)
def test_a_reference_and_its_name_may_be_relative_to_the_id(reference, name):
    codec = codec_of({"$id": "https://example.com/root.json", "$ref": reference}, {name: INTEGER})
    assert fits(codec, "1")
    assert not fits(codec, "true")


def test_two_versions_under_one_name_and_id_stay_apart():
    def version(type):
        return {
            "$id": "https://example.com/n",
            "allOf": [{"$ref": "#/$defs/n"}],
            "$defs": {"n": {"type": type}},
        }

    old = schema_of({"$ref": "n"}, {"n": version("integer")})
    codec = codec_of({"items": [{"$ref": "old"}, {"$ref": "n"}]}, {"old": old, "n": version("string")})
    assert fits(codec, '[1, "a"]')
    assert not fits(codec, '["a", "a"]')
    assert not fits(codec, "[1, 1]")


def test_a_reference_has_its_own_draft_and_7_by_default():
    references = {
        "pair": {"items": [INTEGER]},
        "positive": DRAFT_4 | {"minimum": 0, "exclusiveMinimum": True},
    }
    codec = codec_of(DRAFT_2020 | {"prefixItems": [{"$ref": "pair"}, {"$ref": "positive"}]}, references)
    assert fits(codec, '[[1, "free"], 1]')
    assert not fits(codec, '[["a"], 1]')
    assert not fits(codec, "[[1], 0]")


@pytest.mark.parametrize(
    ("reference", "around"),
    [
        ("#/definitions/Map<a b>", {"definitions": {"Map<a b>": INTEGER}}),
        ("#/definitions/a~1b%25", {"definitions": {"a/b%": INTEGER}}),
        ("#/components/schemas/0", {"components": {"schemas": [INTEGER]}}),
        ("#n", {"definitions": {"x": INTEGER | {"$id": "#n"}}}),
        ("#n", DRAFT_2020 | {"$defs": {"x": INTEGER | {"$anchor": "n"}}}),
        ("inner.json", DRAFT_4 | {"definitions": {"x": INTEGER | {"id": "inner.json"}}}),
        ("#/definitions/n", {"definitions": {"n": INTEGER, "unused": {"$ref": "#/nowhere"}}}),
    ],
)
def test_references_within_the_schema(reference, around):
    codec = codec_of(around | {"items": {"$ref": reference}})
    assert fits(codec, "[1]")
    assert not fits(codec, "[true]")


@pytest.mark.parametrize(
    ("anchor", "reference"),
    [
        (DRAFT_2019 | {"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
        (DRAFT_2020 | {"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
    ],
)
def test_a_dynamic_reference_leads_to_the_outermost_anchor(anchor, reference):
    references = {
        "tree": (tree := anchor | {"items": reference}),
        "narrow": schema_of(anchor | {"$ref": "tree", "maxItems": 1}, {"tree": tree}),
    }
    codec = codec_of({"properties": {name: {"$ref": name} for name in references}}, references)
    assert fits(codec, '{"tree": [[1, 2]], "narrow": [[1]]}')
    assert refusal(codec, '{"narrow": [[1, 2]]}') == "value.narrow[0]: expected at most 1 items, got 2"


def test_a_ref_inside_a_constant_or_as_a_member_name_is_only_data():
    codec = codec_of({"properties": {"$ref": {"const": {"$ref": "other.json"}}}})
    assert fits(codec, '{"$ref": {"$ref": "other.json"}}')
    assert not fits(codec, '{"$ref": {}}')


@pytest.mark.parametrize(
    "naming",
    [
        lambda uri: ({"$ref": uri}, {}),
        lambda uri: (DRAFT_2020 | {"$dynamicRef": uri}, {}),
        lambda uri: ({"definitions": {"unused": {"$ref": uri}}}, {}),
        lambda uri: ({"$id": f"{uri}/../root.json", "items": {"$ref": "other.json"}}, {}),
        lambda uri: ({"$ref": "known"}, {"known": {"$ref": uri}}),
    ],
)
def test_no_url_or_file_is_read(naming, tmp_path):
    file = tmp_path / "other.json"
    file.write_text("{}")  # reading it would let the schema compile
    with socket.create_server(("127.0.0.1", 0)) as server:
        for uri in (file.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/other.json"):
            with pytest.raises(BadSchema, match=r"no URL or file is ever read"):
                codec_of(*naming(uri))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
