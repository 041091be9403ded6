"""Records that only the broker refuses must fail their own request and no other."""

import time

import pytest

from tests.e2e.tallies import metric, post_together, texts, values

STRICT = {"cleanup.policy": "compact", "max.message.bytes": "20000", "min.cleanable.dirty.ratio": "1"}


def poisons():
    hours_ahead = int(time.time() * 1000) + 5 * 3_600_000
    return {
        "large": ({"key": "k", "value": "bad" * 10_000}, 413, "max.message.bytes"),
        "keyless": ({"value": "bad"}, 400, "compacted"),
        "ahead": ({"key": "k", "value": "bad", "timestamp": hours_ahead}, 400, "timestamp"),
    }


def request(topic, *records, query=""):
    return f"/producers/{topic}{query}", {"valueFormat": "string", "records": list(records)}


def good(name, count=3):
    return [{"key": f"{name}-{n}", "value": f"{name}-{n}"} for n in range(count)]


@pytest.fixture(params=["may read settings", "may only write"])
def strict(request, start_sidecar, kafka):
    topic = kafka.create_topic(config=STRICT)
    if request.param == "may read settings":
        return request.getfixturevalue("sidecar"), topic
    kafka.allow("alice", topic)
    kafka.allow("alice", "sidecar-", resource="TRANSACTIONAL_ID", pattern="PREFIXED")
    return start_sidecar(config=secure_config(kafka, "alice")), topic


def secure_config(kafka, user, **overrides):
    properties = {name: str(value) for name, value in kafka.client_properties(user).items()} | overrides
    return {"kafka": {"servers": properties.pop("bootstrap.servers"), "properties": properties}}


def test_among_many_callers_only_the_guilty_fail(strict, kafka):
    sidecar, topic = strict
    requests, expected = [], []
    for n in range(300):
        requests.append(request(topic, *good(f"r{n}")))
        expected.append((200, ""))
        if n % 10 == 5:
            record, status, mentions = list(poisons().values())[n // 10 % 3]
            requests.append(request(topic, record))
            expected.append((status, mentions))
    for (status, reply), (wanted, mentions) in zip(
        post_together(sidecar, requests, 64), expected, strict=True
    ):
        assert status == wanted, reply
        assert mentions in reply.get("description", "")
    written = values(kafka, topic)
    assert sorted(written) == sorted(f"r{n}-{i}" for n in range(300) for i in range(3))
    assert all(
        written.index(f"r{n}-0") < written.index(f"r{n}-1") < written.index(f"r{n}-2") for n in range(300)
    )


@pytest.mark.parametrize("kind", poisons())
def test_the_reply_names_the_record_and_matches_the_topic(strict, kafka, kind):
    sidecar, topic = strict
    record, refusal, mentions = poisons()[kind]
    reply = sidecar.post(*request(topic, *good("before"), record, *good("after")))
    assert "records[3]" in reply.json["description"] and mentions in reply.json["description"]
    written = values(kafka, topic)
    assert reply.status == (500 if written else refusal)
    assert written == [f"before-{n}" for n, at in enumerate(reply.json.get("offsets", [])) if "offset" in at]


@pytest.mark.parametrize("query", ["", "?atomic=true"])
def test_legal_records_are_not_failed_for_the_size_of_their_batch(strict, kafka, query):
    sidecar, topic = strict
    sent = [f"{n}" + "x" * 9000 for n in range(25)]
    for _ in range(2):
        reply = sidecar.post(*request(topic, *({"key": "k", "value": value} for value in sent), query=query))
        assert reply.status == 200, reply.text
    assert values(kafka, topic) == sent * 2


@pytest.mark.parametrize("kind", poisons())
def test_an_atomic_request_with_a_refused_record_writes_none(strict, kafka, kind):
    sidecar, topic = strict
    record, status, mentions = poisons()[kind]
    reply = sidecar.post(*request(topic, *good("before"), record, *good("after"), query="?atomic=true"))
    assert reply.status == status
    assert "records[3]" in reply.json["description"] and mentions in reply.json["description"]
    assert sidecar.post(*request(topic, *good("next", 1), query="?atomic=true")).status == 200
    assert values(kafka, topic) == ["next-0"]


def test_the_size_limit_is_the_brokers_to_the_byte(sidecar, kafka):
    topic = kafka.create_topic(config={"max.message.bytes": "2000"})
    largest = 2000 - 61 - 9 - len("X-Correlation-Id") - 22 - 2
    assert sidecar.post(f"/producers/{topic}", texts("x" * largest)).status == 200
    assert sidecar.post(f"/producers/{topic}", texts("a", "x" * (largest + 1))).status == 413
    assert len(kafka.read(topic)) == 1


def test_a_record_over_a_megabyte_goes_where_the_topic_allows_it(sidecar, kafka):
    topic = kafka.create_topic(config={"max.message.bytes": "5000000"})
    assert sidecar.post(f"/producers/{topic}", texts("x" * 3_000_000)).status == 200


def test_compression_lets_a_large_record_through(start_sidecar, kafka):
    topic = kafka.create_topic(config={"max.message.bytes": "2000"})
    sidecar = start_sidecar(
        "--kafka", kafka.servers, env={"SIDECAR_KAFKA_PROPERTIES_COMPRESSION_TYPE": "zstd"}
    )
    assert sidecar.post(f"/producers/{topic}", texts("x" * 50_000)).status == 200
    assert values(kafka, topic) == ["x" * 50_000]


def test_records_that_fall_with_anothers_are_sent_again(start_sidecar, kafka):
    """The topic becomes compacted after its settings were read, so nothing can be known beforehand."""
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

    topic = kafka.create_topic()
    sidecar = start_sidecar(config={"kafka": {"servers": kafka.servers, "properties": {"linger.ms": 1000}}})
    assert sidecar.post(*request(topic, *good("warm", 20))).status == 200
    compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    admin = kafka.admin()
    for done in admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[compact])]
    ).values():
        done.result()
    time.sleep(0.5)  # the broker applies it after the controller has answered
    requests = [request(topic, *good(f"r{n}", 20)) for n in range(20)]
    requests.insert(10, request(topic, {"value": "bad"}))
    assert [status for status, _ in post_together(sidecar, requests)] == [200] * 10 + [400] + [200] * 10
    assert metric(sidecar, "sidecar_records_resent_total") > 20
    written = values(kafka, topic)
    assert len(written) == len(set(written)) == 21 * 20


def test_a_wrong_password_and_a_denied_topic_say_so(start_sidecar, kafka):
    allowed, denied, read_only = kafka.create_topic(), kafka.create_topic(), kafka.create_topic()
    kafka.allow("bob", allowed)
    kafka.allow("bob", read_only, ["READ"])
    sidecar = start_sidecar(config=secure_config(kafka, "bob"))
    for topic in (denied, read_only):
        reply = sidecar.post(f"/producers/{topic}", texts("a"))
        assert reply.status == 403
        assert "denied" in reply.json["description"]
    assert sidecar.post(f"/producers/{allowed}", texts("a")).status == 200
    reply = sidecar.post(f"/producers/{allowed}?atomic=true", texts("b"))
    assert (reply.status, "transactional" in reply.text) == (403, True)

    wrong = start_sidecar(config=secure_config(kafka, "bob", **{"sasl.password": "not-the-password"}))
    reply = wrong.post(f"/producers/{allowed}", texts("c"))
    assert (reply.status, "password" in reply.json["description"]) == (503, True)
    assert "not-the-password" not in reply.text + wrong.log()
    assert values(kafka, allowed) == ["a"]
