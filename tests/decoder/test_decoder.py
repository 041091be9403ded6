"""Records here are framed by hand and encoded by fastavro, so the decoder is not judged by our own writer."""

import gzip
import io
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import given
from hypothesis import strategies as st

from sidecar import framing
from sidecar.decoder import Decoder, RegistrySettings, Unavailable, readers
from tests.services.process import wait_until

PLAIN = {"type": "record", "name": "At", "fields": [{"name": "at", "type": "long"}]}
TIMED = PLAIN | {"fields": [{"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}
PROTO = 'syntax = "proto3"; message A { int32 a = 1; } message B { message C { string c = 1; } }'


def by_id(id, payload):
    return b"\x00" + id.to_bytes(4, "big") + payload


def single_object(schema, value):
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, value)
    crc = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return b"\xc3\x01" + bytes.fromhex(crc) + payload.getvalue()


def header(schema, side="value"):
    return [(f"avro.schema.{side}", gzip.compress(json.dumps(schema).encode(), mtime=0))]


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    (folder / "at.id1.avsc").write_text(json.dumps(PLAIN))
    (folder / "blob.id2.avsc").write_text('"bytes"')
    (folder / "abc.id3.proto").write_text(PROTO)
    (folder / "any.id4.json").write_text("{}")
    return Decoder(schemas=folder)


@pytest.mark.parametrize(
    ("record", "data", "format"),
    [
        (None, None, None),
        (by_id(1, b"\x04"), {"at": 2}, "AVRO"),
        (single_object(PLAIN, {"at": 2}), {"at": 2}, "AVRO"),
        (by_id(2, b"\x02raw"), b"\x02raw", "AVRO"),  # Confluent leaves out the length
        (by_id(2, b""), b"", "AVRO"),
        (single_object("bytes", b"\x02raw"), b"\x02raw", "AVRO"),
        (by_id(3, b"\x00\x08\x07"), {"a": 7}, "PROTOBUF"),
        (by_id(3, b"\x02\x00\x08\x07"), {"a": 7}, "PROTOBUF"),
        (by_id(3, b"\x04\x02\x00\x0a\x01x"), {"c": "x"}, "PROTOBUF"),
        (by_id(4, b"[0.10000000000000000001]"), [Decimal("0.10000000000000000001")], "JSONSCHEMA"),
        (b'{"n":1}', {"n": 1}, "JSON"),
        (b"42", 42, "JSON"),
        (b"null", "null", "STRING"),
        (b"", "", "STRING"),
        ("{é".encode(), "{é", "STRING"),
        (b'"\xff"', b'"\xff"', "BINARY"),
    ],
)
def test_values(decoder, record, data, format):
    decoded = decoder.value(record)
    assert (decoded.error, decoded.data, decoded.format) == (None, data, format)


def test_an_id_may_be_in_the_header(decoder):
    assert decoder.value(b"\x0a\x01x", [("__value_schema_id", by_id(3, b"\x04\x02\x00"))]).data == {"c": "x"}


def test_schemaless_keys_and_stated_formats(decoder):
    assert [decoder.key(key).data for key in (b"123", b'{"a":1}')] == ["123", {"a": 1}]
    told = Decoder(key_format="binary", value_format="string")
    assert (told.key(bytes(8)).data, told.value(b"42").data) == (bytes(8), "42")
    assert "not UTF-8" in told.value(b"\xff").error


@pytest.mark.parametrize(
    ("record", "headers", "problem"),
    [
        (by_id(9, b"\x04"), None, "id 9 needs a registry"),
        (by_id(1, b""), None, "Avro schema"),
        (b"text", [("__value_schema_id", b"\x01" + bytes(16))], "needs a registry"),
        (b"text", [("__value_schema_id", b"\x01short")], "neither"),
        (by_id(1, b"\x04\x04"), None, "left"),
        (by_id(3, b""), None, "message indexes"),
        (by_id(3, b"\x02\x01"), None, "message indexes"),
        (by_id(3, b"\x02\x08"), None, "no message at the indexes [4]"),
        (by_id(4, b"{"), None, "JSON"),
        (single_object("int", 1), None, "8f5c393f1ad57572 needs a schema folder"),
        (single_object("int", 1), header("int", "key"), "needs a schema folder"),
        (single_object("int", 1), header("long"), "but the record has 8f5c393f1ad57572"),
        (single_object("int", 1), header("itn"), "itn"),
        (single_object("int", 1), [("avro.schema.value", b'"int"')], "not gzipped"),
        (single_object("int", 1), [("avro.schema.value", header("int")[0][1][:-4])], "not gzipped"),
        (single_object("int", 1), header(" " * framing.MAX_EMBEDDED_SCHEMA_BYTES), "inflates to more than"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_record_is_reported_and_cannot_pass_for_a_tombstone(decoder, record, headers, problem):
    decoded = decoder.value(record, headers)
    assert problem in decoded.error and decoded.raw == record
    with pytest.raises(ValueError):
        _ = decoded.data


@given(st.sampled_from([b"", b"\xc3\x01", *(by_id(id, b"") for id in range(1, 5))]), st.binary(max_size=20))
def test_any_bytes_give_a_format_or_an_error(decoder, prefix, rest):
    decoded = decoder.value(prefix + rest)
    assert decoded.error or decoded.format


@given(st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=5).map(tuple))
def test_message_indexes_are_read_back(indexes):
    record = framing.confluent_prefix(7, indexes) + b"payload"
    assert framing.split_message_indexes(record[5:]) == (indexes, b"payload")


def test_schemas_that_share_a_fingerprint_keep_their_own_meanings(decoder, monkeypatch):
    inflated, inflate = [], framing.read_embedded_schema
    monkeypatch.setattr(framing, "read_embedded_schema", lambda gz: inflated.append(gz) or inflate(gz))
    record = single_object(PLAIN, {"at": 1000})
    for _ in range(2):
        assert decoder.value(record, header(TIMED)).data == {"at": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)}
        assert decoder.key(record, header(PLAIN, "key")).data == {"at": 1000}
        assert decoder.value(record).data == {"at": 1000}
    assert len(inflated) == 2


def test_an_ambiguous_folder_is_not_guessed_from(tmp_path):
    (tmp_path / "plain.id1.avsc").write_text(json.dumps(PLAIN))
    (tmp_path / "timed.id2.avsc").write_text(json.dumps(TIMED))
    decoder = Decoder(schemas=tmp_path)
    assert "differ in logical types" in decoder.value(single_object(PLAIN, {"at": 1})).error
    assert decoder.value(by_id(1, b"\x02")).data == {"at": 1}


@pytest.fixture
def registered(registry):
    return by_id(registry.register(uuid.uuid4().hex, json.dumps(PLAIN)), b"\x04")


def test_the_registry_is_asked_once_for_each_id_known_or_not(registry_proxy, registered):
    registry_proxy.authorization = "Bearer secret"
    decoder = Decoder(RegistrySettings(url=registry_proxy.url, token="secret"))
    with ThreadPoolExecutor(4) as threads:
        read = list(threads.map(decoder.value, [registered, by_id(2**31 - 1, b"\x04")] * 20))
    assert [each.data for each in read[::2]] == [{"at": 2}] * 20
    assert all("has no schema with id" in each.error for each in read[1::2])
    assert len(registry_proxy.calls) == 2


async def test_it_works_inside_an_event_loop(registry, registered):
    assert Decoder(registry.url).value(registered).data == {"at": 2}


def test_an_outage_raises_and_is_not_remembered_for_long(registry_proxy, registered, monkeypatch):
    monkeypatch.setattr(readers, "FAILURE_MAX_AGE", 0.2)
    decoder = Decoder(registry_proxy.url)
    registry_proxy.status = 503
    with pytest.raises(Unavailable):
        decoder.value(registered)
    registry_proxy.status = None
    assert wait_until(lambda: decoder.value(registered), "a new try", ignoring=Unavailable).data == {"at": 2}


def test_the_topic_is_named_to_the_registry_and_a_changed_id_is_followed(
    registry_proxy, registered, monkeypatch
):
    monkeypatch.setattr(readers, "ID_MAX_AGE", 0)
    decoder = Decoder(registry_proxy.url)
    assert decoder.value(registered, topic="t").data == {"at": 2}
    assert registry_proxy.calls[0].path.endswith("?subject=t-value")
    registry_proxy.status = 503
    assert decoder.value(registered, topic="t").data == {"at": 2}
    registry_proxy.answer = lambda *_: (200, "application/json", json.dumps({"schema": '"long"'}).encode())
    assert decoder.value(registered, topic="t").data == 2
