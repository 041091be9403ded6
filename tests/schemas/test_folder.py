import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.core import Format, Schema, SchemaRef
from sidecar.errors import ConfigError
from sidecar.schemas.folder import load_folder, save_schemas
from sidecar.schemas.text import same_text


def folder_of(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_folder(path)


def test_the_stored_format(tmp_path):
    """Users keep these folders; every release must read this one."""
    folder = folder_of(
        tmp_path,
        {
            "a.b-value.avsc": '\ufeff"int"\r\n',
            "a.b-value.v10.id7.avsc": '"long"',
            "base%2Fcoin.v3.proto": "message Coin {}",
            "bill.v1.id8.proto": "import 'coin.proto';",
            "bill.v1.refs.json": '[{"name": "coin.proto", "subject": "base/coin", "version": 3}]',
            "page.v2.json": "{}",
            "README.md": "",
            "..data/ignored.avsc": "",
        },
    )
    coin = Schema(Format.PROTOBUF, "message Coin {}", (), "base/coin", 3)
    assert set(folder) == {
        Schema(Format.AVRO, '"int"\r\n', (), "a.b-value", 1),
        Schema(Format.AVRO, '"long"', (), "a.b-value", 10, 7),
        coin,
        Schema(Format.PROTOBUF, "import 'coin.proto';", (("coin.proto", coin),), "bill", 1, 8),
        Schema(Format.JSONSCHEMA, "{}", (), "page", 2),
    }
    assert folder.find(SchemaRef(subject="a.b-value")).version == 10
    assert folder.find(SchemaRef(Format.AVRO, "a.b-value", text=' "int"')).version == 1
    assert folder.find(SchemaRef(subject="a.b-value", id=7, version=1)) is None


@given(
    st.text(min_size=1, max_size=15) | st.sampled_from(["..", "a.v2", "a.id3", "a.refs", "../up"]),
    st.none() | st.integers(0, 99),
)
def test_any_subject_survives_saving(tmp_path_factory, subject, id):
    path = tmp_path_factory.mktemp("schemas")
    schema = Schema(Format.JSONSCHEMA, "{}", (), subject, 4, id)
    save_schemas(path, [Schema(Format.AVRO, '"int"', (), subject, 4, 1000)])
    save_schemas(path, [schema])
    assert list(load_folder(path)) == [schema]


@pytest.mark.parametrize(
    ("files", "mentions"),
    [
        ({"a.avsc": "1", "a.v1.avsc": "1"}, "both version 1"),
        ({"a.id1.avsc": '"int"', "b.id1.avsc": '"long"'}, "one id"),
        ({"a.avsc": "1", "a.refs.json": '[{"name":"b","subject":"b","version":1}]'}, "not in the folder"),
        ({"a.avsc": "1", "a.refs.json": '[{"name":"a","subject":"a","version":1}]'}, "refers back"),
        ({"a.avsc": '"int"'.encode("utf-16")}, "UTF-8"),
        ({"a-value/1.avsc": "1"}, "flat"),
    ],
)
def test_mistakes_are_named(tmp_path, files, mentions):
    with pytest.raises(ConfigError, match=mentions):
        folder_of(tmp_path, files)


def test_only_layout_is_ignored_in_comparing_text():
    assert same_text(Format.PROTOBUF, "message A{int32 a=1;}// note", "message A {\n  int32 a = 1; /* x */ }")
    assert not same_text(Format.PROTOBUF, 'option a = "x //1";', 'option a = "x //2";')
    assert same_text(Format.AVRO, '{"a":1,"b":[1,2]}', '{ "b": [1, 2], "a": 1 }')
    assert not same_text(Format.AVRO, '{"b":[1,2]}', '{"b":[2,1]}')
    assert not same_text(Format.JSONSCHEMA, '{"const":1}', '{"const":true}')
    assert not same_text(Format.JSONSCHEMA, '{"maximum":1.00000000000000000001}', '{"maximum":1.0}')


def test_each_context_has_ids_of_its_own(tmp_path):
    folder = folder_of(tmp_path, {"pay-value.id1.avsc": '"int"', "%3A.staging%3At-value.id1.avsc": '"long"'})
    assert [folder.find_id(1, subject).text for subject in ("t-value", "u-value", None)] == [
        '"long"',
        '"int"',
        '"int"',
    ]
