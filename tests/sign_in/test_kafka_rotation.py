"""Credentials change under load, by way of broken files, and every request is written once and in order."""

import asyncio
import json
import signal
import time
from base64 import b64encode
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import msgspec
import pytest

from sidecar import secrets
from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.backends.kafka.producers import MAX_PRODUCERS
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from tests.cli.commands import config_file, parse_line, start
from tests.faults.callers import Callers, post, spell
from tests.faults.ledger import KEY_SCHEMA, VALUE_SCHEMA
from tests.faults.topics import numbered_topic
from tests.services.process import wait_until
from tests.sign_in.checker import signed
from tests.sign_in.guarded import SESSION_SECONDS


def post_async(sidecar, entry):
    with suppress(ConnectionError, HTTPException):
        records = json.loads(spell(entry)[1])["records"]
        body = {
            "key_schema": json.dumps(KEY_SCHEMA),
            "value_schema": json.dumps(VALUE_SCHEMA),
            "records": records,
        }
        path = f"/topics/{entry.topics[0]}?async=true"
        status = sidecar.post(path, body, {"Content-Type": "application/vnd.kafka.avro.v2+json"}).status
        # As the ledger knows them: accepted with no offsets, and refused.
        entry.status = {204: 202, 404: 400, 422: 400}.get(status, status)


def post_keyed(sidecar, entry):
    post(sidecar, entry, {"Idempotency-Key": f"{entry.caller}-{entry.request}"})


@pytest.fixture
def under_load(start_sidecar, kafka, registry):
    """Gives the sidecar, and a function that waits for a line of its log and then for more answers."""

    @contextmanager
    def loaded(settings, **registry_settings):
        sidecar = start_sidecar(
            config={"kafka": settings, "registry": {"url": registry.url} | registry_settings}
        )
        kinds = [({}, 200), ({"atomic": True}, 200), ({"send": post_keyed}, 200), ({"send": post_async}, 202)]
        with ExitStack() as sending:
            groups = [(Callers(sidecar, [numbered_topic(kafka, registry)], **how), ok) for how, ok in kinds]
            for callers, _ in groups:
                sending.enter_context(callers)

            def served_after(text="", times=1):
                wait_until(lambda: sidecar.log().count(text) >= times, f"{text!r} in the log")
                for callers, ok in groups:
                    callers.wait_for(ok, 10)

            served_after()
            warm = [len(callers.entries) for callers, _ in groups]
            yield sidecar, served_after
            served_after()
        assert sidecar.terminate() == 0
        for (callers, ok), first in zip(groups, warm, strict=True):
            assert {entry.status for entry in callers.entries[first:] if not entry.bad} == {ok}, sidecar.log()
            callers.check(kafka)

    return loaded


def test_a_password(under_load, kafka, tmp_path):
    file = tmp_path / "password"
    file.write_text("first-password\n")
    kafka.set_password("scram", "first-password")
    kafka.admit("scram")
    with under_load(kafka.by_password("scram", file)) as (sidecar, served_after):
        file.write_text("second-pa")
        served_after("stays in use until Kafka accepts")
        sidecar.send_signal(signal.SIGHUP)
        file.write_text("second-password\n")
        kafka.set_password("scram", "second-password")
        served_after("Kafka accepts the new kafka.property_files.sasl.password")
        time.sleep(SESSION_SECONDS)
    assert "second-pa" not in sidecar.log()


def test_a_certificate(under_load, kafka, tmp_path):
    certificate, key, authority = (tmp_path / name for name in ("tls.crt", "tls.key", "ca.crt"))
    old, new, trusted = kafka.certificate("old"), kafka.certificate("new"), Path(kafka.ca_file).read_bytes()
    for file, content in zip((certificate, key, authority), (*old, trusted), strict=True):
        file.write_bytes(content)
    kafka.admit("old")
    kafka.admit("new")
    with under_load(kafka.by_certificate(certificate=certificate, key=key, ca=authority)) as (
        _,
        served_after,
    ):
        certificate.write_bytes(new[0])  # which does not fit the key
        served_after("stays in use until Kafka accepts")
        authority.write_bytes(trusted[:300])
        key.write_bytes(new[1])
        served_after("stays in use until Kafka accepts", 2)
        authority.write_bytes(trusted)
        served_after("Kafka accepts the new")
        time.sleep(4)
        kafka.expel("old")


def test_a_token(under_load, kafka, tmp_path):
    file, first, second = tmp_path / "token", signed("bearer"), signed("bearer", 7200)
    file.write_text(first)
    kafka.admit("bearer")
    settings = kafka.by_token({"sasl.oauthbearer.extensions": "cluster=c1, pool=p=1"}, token_file=str(file))
    with under_load(settings) as (sidecar, served_after):
        file.write_text(second[:-9])
        served_after("stays in use until Kafka accepts")
        file.write_text(second)
        served_after("Kafka accepts the new kafka.token_file")
        kafka.checker.revoked.add(first)
        time.sleep(SESSION_SECONDS)
    assert kafka.checker.extensions == {"cluster=c1", "pool=p=1"}
    assert "eyJ" not in sidecar.log()


def test_a_registry_password(under_load, kafka, registry_proxy, tmp_path):
    def require(password):
        registry_proxy.authorization = "Basic " + b64encode(f"orders:{password}".encode()).decode()

    file = tmp_path / "password"
    file.write_text("first")
    require("first")
    settings = {"url": registry_proxy.url, "username": "orders", "password_file": str(file)}
    with under_load({"servers": kafka.servers}, **settings) as (sidecar, served_after):
        file.write_text("")
        served_after("stays in use")
        file.write_text("sec")
        served_after("those from before are tried")
        file.write_text("second")
        require("second")
        served_after("registry.password_file has changed", 2)
        assert sidecar.request("DELETE", "/admin/schema-cache").status < 300


@asynccontextmanager
async def broker_with_certificate(kafka, file, properties=None):
    file.write_bytes(b"".join(kafka.certificate("busy")))
    kafka.admit("busy")
    settings = kafka.by_certificate(certificate=file, key=file) | {"servers": [kafka.mutual_servers]}
    settings["properties"] |= properties or {}
    broker = KafkaBroker(msgspec.convert(settings, KafkaSettings))
    await broker.start()
    try:
        yield broker
    finally:
        await broker.close()


async def test_a_new_producer_does_not_overtake_the_old(kafka, tmp_path):
    """One record lingers in the old producer, where two fill a batch and would leave at once."""
    file, topic, queued = tmp_path / "client.pem", kafka.create_topic(), asyncio.Event()
    async with broker_with_certificate(
        kafka, file, {"linger.ms": "4000", "batch.num.messages": "2"}
    ) as broker:
        first = asyncio.create_task(broker.send(Messages(topic, [None], [b"1"]), queued.set))
        await queued.wait()
        old = broker._producers.open[:]
        file.write_bytes(b"".join(kafka.certificate("busy")))
        async with asyncio.timeout(60):
            while not all(producer.retired for producer in old):
                await asyncio.sleep(0.05)
        await asyncio.gather(first, broker.send(Messages(topic, [None, None], [b"2", b"3"])))
    assert [message.value() for message in kafka.read(topic)] == [b"1", b"2", b"3"]


async def test_a_full_house_of_producers_is_replaced_within_the_bound(kafka, tmp_path):
    file = tmp_path / "client.pem"
    async with broker_with_certificate(kafka, file) as broker:
        producers = broker._producers
        outdated = [producers.add({}) for _ in range(MAX_PRODUCERS - 4 - len(producers.open))]
        file.write_bytes(b"".join(kafka.certificate("busy")))
        async with asyncio.timeout(60):
            while outdated:
                await asyncio.sleep(0)
                for producer in [each for each in outdated if each.retired]:
                    outdated.remove(producer)
                    producers.add({})  # which raises at the bound
        assert secrets.ages()["kafka.properties.ssl.key.location"] <= time.time() - file.stat().st_mtime


def test_tail_goes_on_from_where_it_was_with_a_new_certificate(kafka, start_sidecar, tmp_path):
    file, topic = tmp_path / "client.pem", kafka.create_topic()
    file.write_bytes(b"".join(kafka.certificate("early")))
    kafka.admit("early")
    kafka.admit("late")
    sidecar = start_sidecar("--kafka", kafka.servers)
    config = config_file(tmp_path, {"kafka": kafka.by_certificate(certificate=file, key=file)})
    with start("tail", topic, "--follow", "--config", config) as tail:

        def echo(value):
            sidecar.post(
                f"/producers/{topic}", {"valueFormat": "json", "records": [{"value": value}]}
            ).checked()
            return parse_line(tail.stdout.readline())["value"]

        try:
            assert echo(1) == 1
            file.write_bytes(b"".join(kafka.certificate("late")))
            time.sleep(8)
            kafka.expel("early")
            assert [echo(2), echo(3)] == [2, 3]
        finally:
            tail.kill()
