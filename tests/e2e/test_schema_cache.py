import subprocess
import sys

import pytest

from tests.e2e.tallies import metric, post_together, schema_id, tallies, tally_schema, texts
from tests.services.process import wait_until
from tests.services.proxy import RegistryProxy


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


@pytest.fixture
def serve(start_sidecar, kafka, registry_proxy):
    return lambda *args, **options: start_sidecar(
        "--kafka", kafka.servers, "--registry", registry_proxy.url, *args, **options
    )


def calls_about_values(proxy):
    return [call for call in proxy.calls if "-key/" not in call.path]


def test_cold_requests_share_one_fetch_and_warm_ones_wait_for_none(serve, registry, registry_proxy, topic):
    id = registry.register(f"{topic}-value", tally_schema())
    sidecar, request = serve(), (f"/producers/{topic}", tallies(1, valueSchemaId=id))
    registry_proxy.delay = 0.3
    assert {status for status, _ in post_together(sidecar, [request] * 200)} == {200}
    membership, schema = calls_about_values(registry_proxy)
    assert membership.path.startswith(f"/schemas/ids/{id}/versions")
    assert schema.path == f"/subjects/{topic}-value/versions/1"

    registry_proxy.delay = 3600  # any request that waited would count as a fallback, or fail
    assert {status for status, _ in post_together(sidecar, [request] * 10_000, concurrency=50)} == {200}
    assert len(calls_about_values(registry_proxy)) == 2
    assert metric(sidecar, "sidecar_latest_fallbacks_total") == 0


def test_an_unpinned_request_sees_a_version_registered_just_before(serve, registry, topic):
    sidecar = serve()
    for field in "abcde":
        id = registry.register(f"{topic}-value", tally_schema(field))
        assert sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == id


def test_requests_that_arrive_during_a_lookup_share_the_next(serve, registry, registry_proxy, topic):
    registry.register(f"{topic}-value", tally_schema())
    sidecar = serve()
    registry_proxy.delay = 0.5
    assert {status for status, _ in post_together(sidecar, [(f"/producers/{topic}", tallies(1))] * 100)} == {
        200
    }
    assert len(calls_about_values(registry_proxy)) <= 5


def test_an_aged_schema_that_refuses_a_record_is_checked_afresh(serve, registry, registry_proxy, topic):
    old = registry.register(f"{topic}-value", tally_schema())
    sidecar = serve(config={"topic_defaults": {"latest_max_age": 600}})
    assert sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == old
    new = registry.register(f"{topic}-value", tally_schema("unit"))
    assert sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == old
    assert len(calls_about_values(registry_proxy)) == 1
    reply = sidecar.post(f"/producers/{topic}", {"records": [{"value": {"count": 1, "unit": "kg"}}]})
    assert reply.json["value_schema_id"] == new
    assert sidecar.post(f"/producers/{topic}", {"records": [{"value": {"nonsense": 1}}]}).status == 400


def test_latest_max_age_refreshes_in_the_background(serve, registry, topic):
    registry.register(f"{topic}-value", tally_schema())
    sidecar = serve(config={"topic_defaults": {"latest_max_age": 0.3}})
    sidecar.post(f"/producers/{topic}", tallies(1))
    new = registry.register(f"{topic}-value", tally_schema("unit"))
    wait_until(
        lambda: sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == new,
        "the new version",
    )


def test_new_subjects_are_noticed_without_a_request_waiting(serve, registry, topic):
    sidecar = serve()
    assert sidecar.post(f"/producers/{topic}", texts("a", key="k")).json.get("key_schema_id") is None
    key_id = registry.register(f"{topic}-key", '"string"')
    wait_until(
        lambda: sidecar.post(f"/producers/{topic}", texts("a", key="k")).json.get("key_schema_id") == key_id,
        "the key schema",
    )
    registry.register(f"{topic}-value", tally_schema())
    wait_until(lambda: sidecar.post(f"/producers/{topic}", texts("a")).status == 400, "the schemaless guard")


@pytest.mark.parametrize("outage", ["stopped", "failing", "hanging"])
def test_in_an_outage_warm_traffic_goes_on_and_the_rest_is_a_503(
    serve, kafka, registry, registry_proxy, topic, outage
):
    id, unseen = registry.register(f"{topic}-value", tally_schema()), kafka.create_topic()
    sidecar = serve(config={"registry": {"timeout": 2.5}})
    assert sidecar.post(f"/producers/{topic}", tallies(1)).status == 200
    if outage == "stopped":
        registry_proxy.stop()
    elif outage == "failing":
        registry_proxy.status = 500
    else:
        registry_proxy.delay = 3600
    for pin in ({}, {"valueSchemaId": id}, {"valueSchemaVersion": 1}):
        assert sidecar.post(f"/producers/{topic}", tallies(1, **pin)).json["value_schema_id"] == id
    assert metric(sidecar, "sidecar_latest_fallbacks_total") >= 1
    assert "stands in" in sidecar.log()
    requests = [
        (f"/producers/{unseen}", body) for body in (tallies(1), tallies(1, valueSchemaId=id), texts("a"))
    ]
    for status, reply in post_together(sidecar, requests):
        assert (status, reply["offsets"][0]["outcome"]) == (503, "not_written")
        assert "registry" in reply["description"]
    assert kafka.read(unseen) == []


def test_ids_versions_and_topics_are_never_confused(start_sidecar, kafka, tmp_path):
    a, a1 = kafka.create_topic("confusable"), kafka.create_topic("confusable1")
    (tmp_path / f"{a}-value.v1.id2.avsc").write_text(tally_schema("x"))
    (tmp_path / f"{a}-value.v2.id1.avsc").write_text(tally_schema("y"))
    (tmp_path / f"{a1}-value.v1.id11.avsc").write_text(tally_schema("z"))
    sidecar = start_sidecar("--kafka", kafka.servers, "--schemas", tmp_path)
    for pin in ({"valueSchemaId": 1}, {"valueSchemaVersion": 1}) * 2:
        assert sidecar.post(f"/producers/{a}", tallies(0, **pin)).status == 200
    assert [(schema_id(m), m.value()[-1:]) for m in kafka.read(a)] == [(1, b"y"), (2, b"x")] * 2
    assert sidecar.post(f"/producers/{a1}", tallies(0, valueSchemaId=1)).status == 400


def test_an_id_cached_for_one_topic_is_checked_for_another(serve, kafka, registry, topic):
    twin, stranger = kafka.create_topic(), kafka.create_topic()
    registry.register(f"{twin}-value", tally_schema("first"))
    id = registry.register(f"{topic}-value", tally_schema("shared"))
    assert registry.register(f"{twin}-value", tally_schema("shared")) == id
    sidecar = serve()
    statuses = [
        sidecar.post(f"/producers/{name}", tallies(1, valueSchemaId=id)).status
        for name in (topic, twin, stranger)
    ]
    assert statuses == [200, 200, 400]
    assert sidecar.post(f"/producers/{twin}", tallies(1, valueSchemaVersion=1)).json["value_schema_id"] != id


def test_the_folder_lets_a_pod_start_in_an_outage(serve, kafka, registry, registry_proxy, topic, tmp_path):
    id = registry.register(f"{topic}-value", tally_schema())
    (tmp_path / f"{topic}-value.v1.id{id}.avsc").write_text(tally_schema())
    registry_proxy.stop()
    sidecar = serve("--schemas", tmp_path)
    assert sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == id
    assert kafka.read(topic)[0].key() == b"k1"
    assert sidecar.post(f"/producers/{kafka.create_topic()}", tallies(1)).status == 503
    newer = registry.register(f"{topic}-value", tally_schema("unit"))
    registry_proxy.start()
    wait_until(
        lambda: sidecar.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == newer,
        "the registry",
    )


def test_a_folder_schema_without_an_id_gets_the_registrys(serve, registry, topic, tmp_path):
    id = registry.register(f"{topic}-value", tally_schema())
    (tmp_path / f"{topic}-value.avsc").write_text(tally_schema())
    reply = serve("--schemas", tmp_path).post(f"/producers/{topic}", tallies(1, valueSchemaVersion=1))
    assert reply.json["value_schema_id"] == id


@pytest.mark.parametrize("wrong", ["id", "text", "unregistered"])
def test_a_folder_that_contradicts_the_registry_stops_the_start(kafka, registry, topic, tmp_path, wrong):
    id = registry.register(f"{topic}-value", tally_schema())
    name, text = {
        "id": (f"v1.id{id + 1}", tally_schema()),
        "text": (f"v1.id{id}", tally_schema("other")),
        "unregistered": ("v2.id999999", tally_schema("other")),
    }[wrong]
    (tmp_path / f"{topic}-value.{name}.avsc").write_text(text)
    flags = ["--port", "0", "--kafka", kafka.servers, "--registry", registry.url, "--schemas", tmp_path]
    run = subprocess.run(
        [sys.executable, "-m", "sidecar", "serve", *flags], capture_output=True, text=True, timeout=60
    )
    assert run.returncode == 1
    assert f"{name}.avsc in the schema folder contradicts the registry" in run.stderr


def test_the_admin_routes_show_and_flush_the_cache(serve, registry, registry_proxy, topic):
    id = registry.register(f"{topic}-value", tally_schema())
    sidecar = serve()
    sidecar.post(f"/producers/{topic}", tallies(1, valueSchemaVersion=1))
    cached = sidecar.request("GET", "/admin/schema-cache").json
    assert cached["pinned"] == [{"subject": f"{topic}-value", "version": 1, "id": id, "format": "AVRO"}]
    assert [(row["subject"], row["missing"]) for row in cached["latest"]] == [(f"{topic}-key", True)]
    assert sidecar.request("DELETE", "/admin/schema-cache").json["pinned"] == []
    sidecar.post(f"/producers/{topic}", tallies(1, valueSchemaVersion=1))
    assert len(calls_about_values(registry_proxy)) == 2


@pytest.mark.parametrize("kind", ["basic", "basic in the url", "bearer", "tls", "context"])
def test_reaching_the_registry(start_sidecar, kafka, registry, topic, kind):
    id = registry.register(f"{topic}-value", tally_schema())
    options = {
        "bearer": {"authorization": "Bearer p@ss"},
        "tls": {"tls": True, "client_certificate": True},
        "context": {"prefix": "/contexts/.team"},
    }.get(kind, {"authorization": "Basic bWU6cEBzcw=="})
    with RegistryProxy(registry.url, **options) as proxy:
        settings = {
            "basic": lambda: {"username": "me", "password": "p@ss"},
            "basic in the url": lambda: {"url": proxy.origin.replace("//", "//me:p%40ss@") + "/"},
            "bearer": lambda: {"token": "p@ss"},
            "tls": lambda: {
                "ca_file": str(proxy.ca_file),
                "cert_file": str(proxy.client_cert_file),
                "key_file": str(proxy.client_key_file),
            },
            "context": lambda: {"context": "team"},
        }[kind]()
        right = start_sidecar("--kafka", kafka.servers, config={"registry": {"url": proxy.origin} | settings})
        assert right.post(f"/producers/{topic}", tallies(1)).json["value_schema_id"] == id
        without = start_sidecar("--kafka", kafka.servers, "--registry", proxy.origin)
        assert without.post(f"/producers/{topic}", texts("not to be taken as schemaless")).status == 503
        proxy.stop()
        assert (
            "p%40ss"
            not in right.post(f"/producers/{topic}", tallies(1, valueSchemaId=id + 1)).text + right.log()
        )


def test_an_unknown_topic_is_not_asked_about(serve, registry_proxy):
    assert serve().post("/producers/mistyped", tallies(1)).status == 404
    assert registry_proxy.calls == []


def test_no_batch_registers_a_schema_unless_all_are_good(serve, registry, topic):
    sidecar = serve(config={"topic_defaults": {"auto_register": True}})
    new = {"topic": topic, **tallies(1, valueFormat="avro", valueSchema=tally_schema("new"))}
    assert sidecar.post("/producers", {"batches": [new, {"topic": "absent", **texts("a")}]}).status == 404
    assert registry.request("GET", f"/subjects/{topic}-value/versions").status == 404
    assert sidecar.post("/producers", {"batches": [new, new]}).status == 200
    assert registry.request("GET", f"/subjects/{topic}-value/versions").json == [1]


def test_a_topic_pins_a_version_for_callers_that_name_none(serve, kafka, registry, topic):
    old, new = (registry.register(f"{topic}-value", tally_schema(*extra)) for extra in (["unit"], []))
    key_id, _ = (registry.register(f"{topic}-key", text) for text in ('"string"', '"long"'))
    unregistered = kafka.create_topic()
    pins = {
        topic: {"value_schema_version": 1, "key_schema_version": 1},
        unregistered: {"value_schema_version": 3},
    }
    sidecar = serve(config={"topics": pins})
    reply = sidecar.post(
        f"/producers/{topic}", {"records": [{"key": "k", "value": {"count": 1, "unit": "kg"}}]}
    )
    assert (reply.json["key_schema_id"], reply.json["value_schema_id"]) == (key_id, old)
    sidecar.post(f"/producers/{topic}", tallies(1, valueSchemaVersion=2)).checked()
    assert list(map(schema_id, kafka.read(topic))) == [old, new]
    refusal = sidecar.post(f"/producers/{unregistered}", tallies(1))
    assert refusal.status == 400 and f"topics.{unregistered}.value_schema_version" in refusal.text


def test_the_right_to_the_value_subject_is_enough_with_a_key_format(
    serve, kafka, registry, registry_proxy, topic
):
    undeclared = kafka.create_topic()
    for name in (topic, undeclared):
        registry.register(f"{name}-value", tally_schema())
    registry_proxy.denied = "-key"
    sidecar = serve(config={"topics": {topic: {"key_format": "string"}}})
    sidecar.post(f"/producers/{topic}", tallies(1)).checked()
    assert kafka.read(topic)[0].key() == b"k1"
    assert sidecar.request("GET", f"/producers/{topic}").checked().json["key"] is None
    refusal = sidecar.post(f"/producers/{undeclared}", tallies(1))
    assert refusal.status == 503 and f"{undeclared}-key" in refusal.text and "key_format" in refusal.text
