"""Keys, replicas and the spool through outages, lost answers, a full disk and kill -9, on both brokers.

OUTAGE_SECONDS in the environment makes each outage that much longer.
"""

import json
import resource
import time
from contextlib import contextmanager
from random import Random

import msgspec
import pytest

from sidecar import app
from sidecar.backends.pulsar.admin import Admin
from sidecar.backends.pulsar.backend import PulsarBackend
from sidecar.config import Settings
from sidecar.core import Caller, Messages
from sidecar.errors import Cause
from sidecar.schemas.folder import load_folder
from tests.cli.commands import config_file, run
from tests.e2e.tallies import metric, texts, values
from tests.faults.rigs import CALLERS, KafkaRig, PulsarRig, Retriers
from tests.services import pulsar_topics
from tests.services.kafka_relay import END_TRANSACTION, RelayedKafka
from tests.services.process import HOST, free_port, wait_until
from tests.services.pulsar import Pulsar
from tests.services.redis import Redis

SPOOLED = {"topic_defaults": {"spool": True}}


@pytest.fixture(scope="module")
def own_kafka():
    with RelayedKafka(settings={"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}) as kafka:
        kafka.allow("alice", "sidecar-", resource="TRANSACTIONAL_ID", pattern="PREFIXED")
        kafka.allow("alice", "sidecar-spool-", "READ", resource="GROUP", pattern="PREFIXED")
        yield kafka


@pytest.fixture
def on_kafka(kafka):
    yield KafkaRig(kafka)
    kafka.relay.restore()


@pytest.fixture(scope="module")
def on_pulsar():
    with Pulsar() as pulsar:
        yield PulsarRig(pulsar)


@pytest.fixture(params=["on_kafka", "on_pulsar"])
def rig(request):
    return request.getfixturevalue(request.param)


@contextmanager
def full_disk(sidecar):
    """No file of its own can be written, its log included."""
    before = resource.prlimit(sidecar.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(sidecar.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(sidecar.pid, resource.RLIMIT_FSIZE, before)


def wait_until_drained(sidecar, folder):
    def drained():
        return not metric(sidecar, "sidecar_spool_records ") and "waiting" not in status(folder)

    wait_until(drained, "the spool to drain", seconds=120)


def status(folder):
    return run("spool", "--state", folder).stdout


def test_keys(rig, start_sidecar, tmp_path):
    def serve():
        return start_sidecar("--state", tmp_path, config=rig.config)

    random, kills = Random(1), 3
    with Retriers([serve()], [rig.topic(), rig.topic()]) as callers:
        callers.wait_for(200, 50)
        with rig.losing_answers():
            callers.wait_for(504)
        callers.wait_for(200, 50)
        with rig.outage():
            wait_until(lambda: {503, 504} & set(callers.answers[-1:]), "a failure")
        callers.wait_for(200, 50)
        with full_disk(callers.sidecars[0]):
            callers.wait_for(200, 50)
        wait_until(lambda: not metric(callers.sidecars[0], "sidecar_idempotency_keys_in"), "the disk")
        callers.wait_for(200, 50)
        assert {entry.status for entry in callers.entries} == {200}
        for _ in range(kills):
            time.sleep(random.uniform(0, 0.3))
            callers.sidecars[0].kill()
            callers.sidecars = [serve()]
            callers.wait_for(200, 20)
    assert len(callers.check(rig)) <= kills * CALLERS


def test_replicas(rig, start_sidecar):
    with Redis() as redis:
        config = rig.config | {"idempotency": {"redis_url": redis.url}}
        replicas = [start_sidecar(config=config) for _ in range(2)]
        with Retriers(replicas, [rig.topic(), rig.topic()]) as callers:
            callers.wait_for(200, 50)
            with rig.losing_answers():
                callers.wait_for(504)
            callers.wait_for(200, 50)
            redis.kill()
            callers.wait_for(503, CALLERS)
            redis.restart()
            callers.wait_for(200, 50)
            assert {entry.status for entry in callers.entries} == {200}
            replicas.pop(0).kill()
            callers.wait_for(200, 20)
    assert len(callers.check(rig)) <= CALLERS


def test_the_spool(rig, start_sidecar, tmp_path):
    def serve():
        return start_sidecar("--state", tmp_path, config=rig.config | SPOOLED)

    def kill_and_start():
        time.sleep(random.uniform(0, 0.5))
        callers.sidecars[0].kill()
        callers.sidecars = [serve()]
        callers.wait_for(202, 20)

    random = Random(2)
    with Retriers([serve()], [rig.topic(), rig.topic()], atomic=rig.atomic) as callers:
        callers.wait_for(202, 100)
        wait_until(lambda: metric(callers.sidecars[0], "sidecar_spool_forwarded_total"), "forwarding")
        with rig.losing_answers():
            callers.wait_for(202, 20)
            callers.sidecars[0].kill()
        callers.sidecars = [serve()]
        for _ in range(3):
            kill_and_start()
        with full_disk(callers.sidecars[0]):
            callers.wait_for(429, 20)
        with rig.outage():
            kill_and_start()  # from cold
            assert metric(callers.sidecars[0], "sidecar_spool_oldest_record_seconds") > 0
        wait_until(
            lambda: metric(callers.sidecars[0], "sidecar_spool_forwarded_total"), "forwarding", seconds=120
        )
        for _ in range(2):
            kill_and_start()
    wait_until_drained(callers.sidecars[0], tmp_path)
    assert status(tmp_path) == "the spool is empty\n"
    assert callers.check(rig) == []


@pytest.mark.parametrize("fate", ["committed", "not committed", "offsets expired"])
def test_a_kill_while_committing(on_kafka, kafka, start_sidecar, tmp_path, fate):
    def serve():
        return start_sidecar("--state", tmp_path, config=on_kafka.config | SPOOLED)

    topic, sidecar, admin = on_kafka.topic(partitions=1), serve(), kafka.admin()
    assert sidecar.post(f"/producers/{topic}", texts("before")).status == 202
    wait_until(lambda: metric(sidecar, "sidecar_spool_forwarded_total"), "forwarding")
    kafka.relay.lose(END_TRANSACTION, request_too=fate == "not committed")
    assert sidecar.post(f"/producers/{topic}", texts("a", "b")).status == 202
    assert kafka.relay.triggered.wait(60)
    sidecar.kill()
    if fate != "not committed":
        wait_until(lambda: len(kafka.read(topic)) == 3, "the commit")
    kafka.relay.restore()
    if fate == "offsets expired":
        groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
        for deleted in admin.delete_consumer_groups(groups).values():
            deleted.result()
    sidecar = serve()
    assert sidecar.post(f"/producers/{topic}", texts("after")).status == 202
    wait_until_drained(sidecar, tmp_path)
    assert values(kafka, topic) == ["before", "a", "b", "after"]
    expected = "2: it may or may not be written" if fate == "offsets expired" else "the spool is empty"
    assert expected in status(tmp_path)


def test_only_the_record_that_kafka_refuses_is_set_aside(on_kafka, kafka, start_sidecar, tmp_path):
    """The sidecar may not read this topic's limit, so it learns of it from the broker."""
    topic = on_kafka.topic(config={"max.message.bytes": 2000}, partitions=1)
    other = on_kafka.topic(partitions=1)
    sidecar = start_sidecar("--state", tmp_path, config=on_kafka.config | SPOOLED)
    small, large = ["x" * 900, "y" * 900, "z" * 900], "L" * 3000
    unit = {"batches": [{"topic": other, **texts("with it")}, {"topic": topic, **texts(large)}]}
    for path, body in [
        (f"/producers/{topic}", texts(*small[:2], large, small[2])),
        ("/producers?atomic=true", unit),
        (f"/producers/{other}", texts("later")),
    ]:
        assert sidecar.post(path, body).status == 202
    wait_until_drained(sidecar, tmp_path)
    assert (values(kafka, topic), values(kafka, other)) == (small, ["later"])
    assert f"{topic}: 2 records set aside" in status(tmp_path)
    assert "max.message.bytes" in status(tmp_path)
    assert metric(sidecar, "sidecar_spool_records_set_aside") == 3
    kafka.alter_topic(topic, {"max.message.bytes": 100_000})
    assert run("spool", "retry", "--state", tmp_path).stdout == "3 records put back in the spool\n"
    wait_until_drained(sidecar, tmp_path)
    assert (values(kafka, topic), values(kafka, other)) == ([*small, large, large], ["later", "with it"])


def test_pulsar_keeps_schemas_times_and_order_from_a_cold_start(on_pulsar, start_sidecar, tmp_path):
    pulsar, config = on_pulsar.service, on_pulsar.config | SPOOLED
    topic = pulsar_topics.subscribe(pulsar, pulsar.create_topic())
    schema = {"type": "record", "name": "Tally", "fields": [{"name": "count", "type": "int"}]}
    pulsar_topics.upload(pulsar, topic, "AVRO", schema)

    def post(value, query=""):
        return sidecar.post(f"/producers/{topic}{query}", {"records": [{"value": value}]}).status

    sidecar, began = start_sidecar("--state", tmp_path, config=config), time.time()
    assert (post({"count": 1}), post({"count": 1}, "?atomic=true")) == (202, 400)
    assert sidecar.terminate() == 0
    assert status(tmp_path) == "the spool is empty\n"
    config["pulsar"] = config["pulsar"] | dict(zip(("url", "admin_url"), closed_urls(), strict=True))
    sidecar = start_sidecar("--state", tmp_path, config=config)
    assert [post({"count": 2}), post({"count": "three"}), post(None), post({"count": 4})] == [
        202,
        400,
        202,
        202,
    ]
    accepted = time.time()
    assert sidecar.terminate() == 0
    [left] = [json.loads(line) for line in sidecar.log().splitlines() if "left in the spool" in line]
    assert left["records"] == 3
    drained = run("spool", "drain", "--state", tmp_path, "--config", config_file(tmp_path, on_pulsar.config))
    assert (drained.returncode, drained.stdout) == (0, "the spool is empty\n")
    stored = pulsar_topics.read(pulsar, topic)
    assert [each.data() for each in stored] == [b"\x02", b"\x04", b"", b"\x08"]
    assert all(began - 1 < each.event_timestamp() / 1000 <= accepted for each in stored)
    assert len({each.properties()["spool.id"] for each in stored}) == 4


async def test_pulsar_takes_a_shipment_once_until_it_forgets_the_producer(on_pulsar):
    pulsar, notes = on_pulsar.service, []
    topic = pulsar_topics.subscribe(pulsar, pulsar.create_topic())
    backend = PulsarBackend(msgspec.convert(on_pulsar.config, Settings))
    forwarder = backend.forwarder("test")

    async def remember(note):
        notes.append(note)

    try:
        for value in b"a", b"b":
            shipment = [Messages(topic, [b"1", b"2", b"2"], [value] * 3)]
            await forwarder.send(shipment, remember)
            assert not (await forwarder.resume(shipment, notes[-1]))[0].failures
        assert [each.data() for each in pulsar_topics.read(pulsar, topic)] == [b"a"] * 3 + [b"b"] * 3
        await forwarder.close()
        forwarder = backend.forwarder("unheard-of")
        [receipt] = await forwarder.resume(shipment, notes[-1])
        assert [failure.cause for failure in receipt.failures.values()] == [Cause.OUTCOME_UNKNOWN] * 3
        assert len(pulsar_topics.read(pulsar, topic)) == 6
    finally:
        await forwarder.close()
        await backend.broker.close()


async def test_only_the_records_that_pulsar_refuses_are_set_aside(on_pulsar, tmp_path, monkeypatch):
    """The sidecar may not read this topic's limit, and the broker only ever drops the connection."""
    pulsar = on_pulsar.service
    topic = pulsar_topics.subscribe(pulsar, pulsar.create_topic(partitions=2))
    path = f"/admin/v2/persistent/public/default/{topic}/maxMessageSize"
    pulsar.request("POST", path, 2000).checked()
    wait_until(lambda: pulsar.request("GET", path).text == "2000", "the policy")

    async def forbidden(admin, method, path, *rest, call=Admin.call, **options):
        return (403, b"") if "maxMessageSize" in path else await call(admin, method, path, *rest, **options)

    monkeypatch.setattr(Admin, "call", forbidden)
    settings = msgspec.convert(on_pulsar.config | SPOOLED | {"state": str(tmp_path), "port": 0}, Settings)
    good = [b"a" * 1100, b"b" * 1100, b"c"]  # the first two fit only in batches of their own
    async with app.running(app.open_backend(settings), load_folder(None)) as (pipeline, _):
        sent = [*good[:2], b"L" * 3000, good[2], b"M" * 3000]
        messages = Messages(topic, [b"k"] * 5, sent, [0, 0, 0, 0, 1])
        await pipeline.spool.accept([messages], Caller(), False, ())
        await pipeline.spool.drain(time.monotonic() + 90, patience=90)
    assert [each.data() for each in pulsar_topics.read(pulsar, topic)] == good
    assert "2 records set aside" in status(tmp_path)
    assert "maxMessageSize" in status(tmp_path)


def closed_urls():
    return f"pulsar://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}"
