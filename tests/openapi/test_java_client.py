"""openapi-generator's Java client, made from each document, compiled, and run against a real sidecar."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import fastavro
import pytest
from google.protobuf import empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.openapi import schemas
from tests.openapi.conftest import FIRST_OFFSET
from tests.services.java import QUICK_FLAGS, fetch_classpath, java_command, run_tool

GENERATOR = ["org.openapitools:openapi-generator-cli:7.27.0"]
LIBRARIES = [
    "com.fasterxml.jackson.core:jackson-databind:2.21.8",
    "com.fasterxml.jackson.datatype:jackson-datatype-jsr310:2.21.8",
    "org.openapitools:jackson-databind-nullable:0.2.13",
    "com.google.code.findbugs:jsr305:3.0.2",
    "jakarta.annotation:jakarta.annotation-api:1.3.5",
    "org.apache.httpcomponents:httpmime:4.5.14",
]


def generate(folder, package, document):
    (file := folder / f"{package}.json").write_bytes(document)
    generator = [
        "-cp",
        fetch_classpath("openapi-generator", GENERATOR),
        "org.openapitools.codegen.OpenAPIGenerator",
    ]
    options = [
        "--library",
        "native",
        "--api-package",
        f"{package}.api",
        "--model-package",
        f"{package}.model",
    ]
    run_tool(
        [*java_command(), *generator, "generate", "-g", "java", "-i", file, "-o", folder / package, *options]
    )
    return list((folder / package / "src" / "main").rglob("*.java"))


@pytest.fixture(scope="module")
def client(sidecar, kafka, registry, topics, tmp_path_factory):
    """The generated sources, and what the program printed."""
    odd, leaves = kafka.create_topic(), kafka.create_topic()
    registry.register(f"{odd}-value", json.dumps(schemas.ODD_JSON_SCHEMA), "JSON")
    registry.register(f"{odd}-key", schemas.ODD_PROTO, "PROTOBUF")
    registry.register(f"{leaves}-value", json.dumps(schemas.ALL_LEAVES))
    query = "&".join(f"topic={topic}" for topic in [*vars(topics).values(), odd, leaves])
    folder = tmp_path_factory.mktemp("client")
    sources = generate(folder, "typed", sidecar.request("GET", f"/openapi.json?{query}").checked().body)
    sources += generate(folder, "general", sidecar.request("GET", "/openapi.json").checked().body)
    classpath = os.pathsep.join([fetch_classpath("openapi-client", LIBRARIES), str(folder / "classes")])
    javac = ["javac", *(f"-J{flag}" for flag in QUICK_FLAGS), "-encoding", "UTF-8", "-cp", classpath]
    run_tool([*javac, "-d", folder / "classes", *sources, Path(__file__).with_name("Publish.java")])
    printed = run_tool([*java_command(), "-cp", classpath, "Publish", sidecar.url])
    return sources, dict(line.split(": ", 1) for line in printed.splitlines())


def test_an_avro_record_is_written_as_meant_at_an_offset_past_32_bits(client, kafka, topics):
    assert client[1]["order"] == str(FIRST_OFFSET)
    message, named = kafka.read(topics.order)[0], {}
    fastavro.parse_schema(schemas.MONEY, named)
    assert fastavro.schemaless_reader(
        BytesIO(message.value()[5:]), fastavro.parse_schema(schemas.ORDER, named)
    ) == {
        "id": 2**53 + 1,
        "placed": datetime(2027, 1, 2, 11, 0, 0, 250_000, UTC),
        "total": {"amount": Decimal("123456789012345678.91"), "currency": "EUR"},
        "status": "PAID",
        "receipt": b"\x01\x02\xff",
        "due": date(2027, 3, 4),
        "detail": 7,
        # What the program left unset gets its default.
        "payment": "DONE",
        "channel": "web",
        "tags": ["untagged"],
        "counts": {"all": 1},
        **dict.fromkeys(["note", "parent", "token", "nothing"]),
    }
    assert (message.key()[5:], message.offset(), message.timestamp()[1]) == (
        b"\x06",
        FIRST_OFFSET,
        1798880017000,
    )


def test_a_protobuf_record_has_only_the_fields_that_were_set(client, kafka, topics):
    payload = kafka.read(topics.event)[0].value()[6:]
    fields = {
        field.field_number: field.data for field in UnknownFieldSet(empty_pb2.Empty.FromString(payload))
    }
    assert fields.keys() == {1, 2, 9, 11, 20, 30}
    assert (fields[1], fields[2], fields[9], fields[20]) == (2**40, 2**64 - 1, 1, b"chosen")


def test_a_json_schema_record_has_only_the_members_that_were_set(client, kafka, topics):
    customer = {"id": 2**40, "name": "Ann", "address": {"city": "Oslo"}}
    written = [(message.key(), json.loads(message.value()[5:])) for message in kafka.read(topics.customer)]
    assert written == [(None, customer), (b"ann", customer)]  # by /producers, then by /events


def test_only_a_value_set_to_null_is_a_tombstone(client, kafka, topics):
    results = client[1]
    assert {results[f"unset {name}"] for name in ("order", "plain", "general")} == {"status 400"}
    assert json.loads(results["unset v2"]).keys() == {"key"} and json.loads(results["unset v3"]).keys() == {
        "type"
    }
    assert [m.offset() for m in kafka.read(topics.order) if m.value() is None] == [int(results["tombstone"])]
    assert all(message.value() is not None for message in kafka.read(topics.plain))


def test_the_general_client_has_64_bit_offsets_and_timestamps(client, kafka, topics):
    message = kafka.read(topics.plain)[0]
    assert client[1]["general"] == str(FIRST_OFFSET)
    assert (message.value(), message.timestamp()[1]) == (b'{"n":1}', 1798880017000)


def test_odd_schema_text_does_not_reach_the_code(client):
    assert [source.name for source in client[0] if "ODD" in source.read_text("utf-8")] == []
