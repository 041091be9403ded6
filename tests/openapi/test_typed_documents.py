"""/openapi.json?topic=T, against real services."""

import json
import time
from random import Random
from urllib.parse import quote, urlencode

import pytest
import schemathesis

from sidecar.codec.protobuf import native_definition
from sidecar.openapi.topics import MAX_TOPICS
from tests.e2e.tallies import tally_schema
from tests.openapi import schemas
from tests.openapi.draw import Drawer
from tests.openapi.replies import check_reply
from tests.services import pulsar_topics
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer

V2_JSON = "application/vnd.kafka.json.v2+json"


def ask(sidecar, *topics, headers=None):
    query = "&".join(f"topic={quote(topic, safe='')}" for topic in topics)
    return sidecar.request("GET", f"/openapi.json?{query}", headers=headers)


def draw_request(drawer, operation):
    """Its query, body and content type."""
    query = {"dryRun": "true"}
    for parameter in operation["parameters"]:
        if "schema" in parameter:
            type = parameter["schema"]
            value = drawer.draw(type.get("contentSchema", type))
            is_text = isinstance(value, str) and "contentSchema" not in type
            query[parameter["name"]] = value if is_text else json.dumps(value)
    [(content_type, content)] = operation["requestBody"]["content"].items()
    body = drawer.draw(content["schema"])
    if operation["operationId"].startswith("produce"):
        for record in body["records"]:
            # Which partitions exist, and how far ahead a time may be, is for the broker to say.
            record.pop("partition", None)
            if (record.get("timestamp") or 0) > time.time() * 1000:
                del record["timestamp"]
    return urlencode(query), json.dumps(body) if content_type == "application/json" else body, content_type


def try_drawn_requests(sidecar, document):
    drawer = Drawer(document, Random(4), formats=True)
    for path, item in document["paths"].items():
        for _ in range(25):
            query, body, content_type = draw_request(drawer, item["post"])
            reply = sidecar.post(f"{path}?{query}", body, {"Content-Type": content_type})
            assert reply.status == 200, (path, query, body, reply.text)
            check_reply(document, path, reply)


def test_requests_that_are_valid_under_the_document_are_accepted(sidecar, topics):
    document = ask(sidecar, *vars(topics).values()).checked().json
    schemathesis.openapi.from_dict(document).validate()
    assert document["paths"].keys() == {
        f"/{route}/{topic}" for route in ("producers", "events") for topic in vars(topics).values()
    }
    try_drawn_requests(sidecar, document)


def test_the_same_on_pulsar(pulsar, start_sidecar):
    leaves = schemas.record("Leaves", **{f"f{at}": leaf for at, leaf in enumerate(schemas.LEAVES[:16])})
    kinds = {
        "AVRO": leaves,
        "JSON": leaves,
        "PROTOBUF_NATIVE": native_definition(schemas.PROTO_EVENT),
        "STRING": "",
    }
    names = [pulsar.create_topic() for _ in kinds]
    for name, kind in zip(names, kinds, strict=True):
        pulsar_topics.upload(pulsar, name, kind, kinds[kind])
    names[0] = f"persistent://public/default/{names[0]}"
    sidecar = start_sidecar(*pulsar_topics.flags(pulsar))
    document = ask(sidecar, *names).checked().json
    assert f"/producers/{quote(names[0], safe='')}" in document["paths"]
    try_drawn_requests(sidecar, document)


def test_the_topics_settings_shape_its_request(kafka, registry, start_sidecar):
    formats = {kafka.create_topic(): format for format in ("string", "binary", "json")}
    blobs, by_record, lacking = (kafka.create_topic() for _ in range(3))
    registry.register(f"{blobs}-value", json.dumps(schemas.record("Blob", content="bytes")))
    settings = {name: {"value_format": format, "key_format": format} for name, format in formats.items()}
    settings[blobs] = {"bytes_encoding": "avro"}
    settings[by_record] = {"value_subject_strategy": "record_name"}
    settings[lacking] = {"value_format": "avro"}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config={"topics": settings})
    try_drawn_requests(sidecar, ask(sidecar, blobs, *formats).checked().json)
    for topic, words in (by_record, "no one type"), (lacking, "has no schema"):
        reply = ask(sidecar, blobs, topic)
        assert reply.status == 400 and topic in reply.text and words in reply.text


def test_a_new_version_changes_the_document(sidecar, kafka, registry):
    topic = kafka.create_topic()
    for fields in {"a": "int"}, {"a": "int", "later": "int"}:
        registry.register(f"{topic}-value", json.dumps(schemas.record("R", **fields)))
        assert ('"later"' in ask(sidecar, topic).checked().text) == ("later" in fields)


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("topic=no-such-topic", 404, "no-such-topic"),
        ("topic=", 400, "empty"),
        ("topics=orders", 400, "did you mean"),
        ("&".join(f"topic=t{at}" for at in range(MAX_TOPICS + 1)), 400, f"at most {MAX_TOPICS}"),
    ],
    ids=["unknown", "empty", "misspelt", "too many"],
)
def test_bad_queries_are_refused(sidecar, query, status, words):
    reply = sidecar.request("GET", f"/openapi.json?{query}")
    assert (reply.status, words in reply.text) == (status, True), reply.text


def test_a_caller_sees_only_the_topics_that_it_may_write_to(kafka, registry, topics, start_sidecar, tmp_path):
    signer = Signer()
    (tmp_path / "key").write_bytes(signer.pem)
    jwt = CLAIMS_SETTINGS | {"key_file": str(tmp_path / "key")}
    config = {"auth": {"jwt": jwt, "rules": [{"subject": "*", "topics": [topics.order]}]}}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)
    assert ask(sidecar, topics.order).status == 401
    assert ask(sidecar, topics.order, headers=signer.bearer()).status == 200
    for other in topics.event, "no-such-topic":
        assert ask(sidecar, topics.order, other, headers=signer.bearer()).status == 403


def test_the_general_document_lists_every_kind_of_reply(kafka, registry, start_sidecar, tmp_path):
    strict, lenient, letters, spooled = (kafka.create_topic() for _ in range(4))
    id, _ = (registry.register(f"{topic}-value", tally_schema()) for topic in (lenient, strict))
    settings = {lenient: {"dead_letter": letters}, spooled: {"spool": True, "value_format": "json"}}
    config = {"state": str(tmp_path), "topics": settings}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)
    document, bad = sidecar.request("GET", "/openapi.json").json, [{"value": 1}, {"value": 2}]
    v2, v3 = (
        {"Content-Type": "application/vnd.kafka.avro.v2+json"},
        "/v3/clusters/{cluster}/topics/{topic}/records",
    )
    for path, topic, body, headers, member in [
        ("/producers/{topic}", strict, {"records": bad}, {}, "errors"),
        ("/producers/{topic}", lenient, {"records": bad}, {}, "deadLetters"),
        ("/producers", "", {"batches": [{"topic": lenient, "records": bad}]}, {}, "deadLetters"),
        ("/topics/{topic}", lenient, {"value_schema_id": id, "records": bad}, v2, "dead_letters"),
        (v3, lenient, {"value": {"data": 1}}, {}, "dead_letter"),
        (f"{v3}:batch", lenient, {"entries": [{"id": "a", "value": {"data": 1}}]}, {}, "dead_letter"),
        ("/events/{topic}", lenient, 1, {}, "deadLetters"),
        ("/events/{topic}", spooled, 1, {}, "spooled"),
        ("/producers/{topic}", spooled, {"records": bad}, {}, "spooled"),
        ("/producers", "", {"batches": [{"topic": spooled, "records": bad}]}, {}, "spooled"),
        ("/topics/{topic}", spooled, {"records": bad}, {"Content-Type": V2_JSON}, "spooled"),
        (v3, spooled, {"value": {"data": 1}}, {}, "offset"),
        (f"{v3}:batch", spooled, {"entries": [{"id": "a", "value": {"data": 1}}]}, {}, "spooled"),
    ]:
        reply = sidecar.post(path.format(topic=topic, cluster="c"), body, headers)
        assert f'"{member}"' in reply.text
        check_reply(document, path, reply)
