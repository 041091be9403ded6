import json
import socket

from tests.e2e.tallies import post_together, tallies, tally_schema, texts, values
from tests.e2e.test_broker_refusals import secure_config
from tests.services.process import wait_until


def keyed(key):
    return {"Idempotency-Key": key}


def test_twins_and_retries_get_the_first_answer(sidecar, kafka):
    topic = kafka.create_topic()
    request = f"/producers/{topic}", texts("a", "b"), keyed(topic)
    replies = post_together(sidecar, [request] * 20) + post_together(sidecar, [request])
    assert replies == [replies[0]] * 21 and replies[0][0] == 200
    assert values(kafka, topic) == ["a", "b"]


def test_a_key_belongs_to_one_body_and_topic(sidecar, kafka):
    topic, other = kafka.create_topic(), kafka.create_topic()
    assert sidecar.post(f"/producers/{topic}?dryRun=true", texts("a"), keyed(topic)).status == 200
    assert sidecar.post(f"/producers/{topic}", texts(1), keyed(topic)).status == 400
    assert sidecar.post(f"/producers/{topic}", texts("a"), keyed(topic)).status == 200
    assert sidecar.post(f"/producers/{topic}", texts("b"), keyed(topic)).status == 422
    assert sidecar.post(f"/producers/{other}", texts("a"), keyed(topic)).status == 422
    assert (values(kafka, topic), values(kafka, other)) == (["a"], [])


def test_a_retry_after_hanging_up_writes_nothing_again(sidecar, kafka):
    topic, body = kafka.create_topic(), json.dumps(texts("once"))
    with socket.create_connection(("127.0.0.1", sidecar.port)) as caller:
        head = f"POST /producers/{topic} HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: {topic}\r\n"
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: kafka.read(topic), "the record")
    assert sidecar.post(f"/producers/{topic}", body, keyed(topic)).json["offsets"] == [
        {"partition": 0, "offset": 0}
    ]
    assert values(kafka, topic) == ["once"]


def test_after_a_partial_failure_only_what_failed_is_resent(start_sidecar, kafka):
    allowed, late = kafka.create_topic(), kafka.create_topic()
    kafka.allow("carol", allowed)
    kafka.allow("carol", late, ["DESCRIBE"])
    sidecar = start_sidecar(config=secure_config(kafka, "carol"))
    body = {"batches": [{"topic": allowed, **texts("a")}, {"topic": late, **texts("b", "c")}]}
    first = sidecar.post("/producers", body, keyed("k"))
    assert first.status == 500
    assert [at.get("errorCode") for batch in first.json["batches"] for at in batch["offsets"]] == [
        None,
        40301,
        40301,
    ]
    kafka.allow("carol", late)
    wait_until(lambda: sidecar.post("/producers", body, keyed("k")).status == 200, "the new ACL")
    assert sidecar.post("/producers", body, keyed("k")).json["batches"][0] == first.json["batches"][0]
    assert (values(kafka, allowed), values(kafka, late)) == (["a"], ["b", "c"])


def test_several_topics_in_one_request(sidecar, kafka, registry):
    avro, plain = kafka.create_topic(), kafka.create_topic()
    id = registry.register(f"{avro}-value", tally_schema())
    for query in ("", "?atomic=true"):
        batches = [
            {"topic": plain, **texts("a")},
            {"topic": avro, **tallies(1, 2)},
            {"topic": plain, **texts("b")},
        ]
        answers = sidecar.post(f"/producers{query}", {"batches": batches}).json["batches"]
        assert [(len(a["offsets"]), a.get("value_schema_id")) for a in answers] == [
            (1, None),
            (2, id),
            (1, None),
        ]
    assert values(kafka, plain) == ["a", "b"] * 2
    assert len(kafka.read(avro)) == 4


def test_one_bad_batch_stops_all(sidecar, kafka):
    topic = kafka.create_topic()
    for bad, status, mentions in [
        ({"topic": "absent", **texts("b")}, 404, "batches[1]: there is no topic"),
        ({"topic": topic, **texts(5)}, 400, "batches[1]: records[0].value"),
        ({"topic": topic, **texts("b", partition=9)}, 400, "batches[1]: records[0].partition"),
        ({"topic": topic, "records": []}, 400, "batches[1].records"),
        ({"topc": topic, **texts("b")}, 400, 'did you mean "topic"'),
    ]:
        reply = sidecar.post("/producers", {"batches": [{"topic": topic, **texts("a")}, bad]})
        assert reply.status == status
        assert mentions in reply.json["description"]
    assert kafka.read(topic) == []


def test_concurrent_atomic_requests_are_each_whole(sidecar, kafka):
    topic = kafka.create_topic(partitions=3)
    bodies = [
        {"valueFormat": "string", "records": [{"value": f"{n}-{p}", "partition": p} for p in range(3)]}
        for n in range(20)
    ]
    replies = post_together(sidecar, [(f"/producers/{topic}?atomic=true", body) for body in bodies])
    assert {status for status, _ in replies} == {200}
    assert sorted(values(kafka, topic)) == sorted(f"{n}-{p}" for n in range(20) for p in range(3))
