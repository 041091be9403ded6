"""What is cached follows a registry that is wiped and refilled."""

import asyncio
import json
from io import BytesIO

import fastavro
import pytest
from msgspec import Raw

from sidecar.config import Settings, TopicSettings
from sidecar.core import Format, Schema, SchemaRef
from sidecar.errors import BadSchema, Refused, Unavailable
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.schemas.lookup import Timing
from sidecar.serializers import folder_check
from sidecar.serializers.writers import Writers
from tests.schemas.store import Store

PAYMENT = {"account": 7, "amount": 500}


def payment(*fields, subject="t-value", version=1, id=1):
    record = {"type": "record", "name": "Pay", "fields": [{"name": name, "type": "long"} for name in fields]}
    return Schema(Format.AVRO, json.dumps(record), (), subject, version, id)


BEFORE, AFTER = payment("account", "amount"), payment("amount", "account")
PINS = [SchemaRef(id=1), SchemaRef(version=1)]


def writers_of(store, folder=(), pin_max_age=3600, **topic_settings):
    cache = SchemaCache(store, SchemaFolder(folder), timing=Timing(pin_max_age=pin_max_age))
    return Writers(Settings(topic_defaults=TopicSettings(**topic_settings)), cache)


async def read_back(writers, store, ref, topic="t"):
    """What a consumer makes of a payment that is written now."""
    writer = await writers.choose((topic, "value", ref, None, None))
    [record] = writer.codec.encode([Raw(json.dumps(PAYMENT).encode())], writer.prefix)
    schema = SchemaFolder(store.schemas).find(SchemaRef(id=int.from_bytes(record[1:5])))
    return fastavro.schemaless_reader(BytesIO(record[5:]), json.loads(schema.text))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("folder", [(), [BEFORE]], ids=["fetched", "in the folder"])
@pytest.mark.parametrize("pin", PINS, ids=["id", "version"])
async def test_a_pin_in_use_is_rechecked_with_no_request_waiting(pin, folder, caplog):
    store = Store(BEFORE)
    writers = writers_of(store, folder, pin_max_age=0.02)
    for _ in range(2):  # the first also compiles, which may outlast a recheck
        assert await read_back(writers, store, pin) == PAYMENT
    store.schemas = [AFTER]
    await until(lambda: "records now follow the registry" in caplog.text or "no longer used" in caplog.text)
    assert writers.recent == {}
    assert await read_back(writers, store, pin) == PAYMENT


async def test_a_recheck_of_an_id_is_one_call():
    store = Store(BEFORE)
    await read_back(writers := writers_of(store, pin_max_age=0.02), store, SchemaRef(id=1))
    await until(lambda: len(store.calls) == 2)
    assert store.calls[1] == SchemaRef(subject="t-value", version=1) and writers


@pytest.mark.parametrize("folder", [(), [BEFORE]], ids=["fetched", "in the folder"])
async def test_a_latest_that_shows_a_refill_corrects_every_pin_at_once(folder):
    other = payment("account", "amount", subject="u-value", id=2)
    store = Store(BEFORE, other)
    writers = writers_of(store, folder)
    by_text = SchemaRef(Format.AVRO, text=BEFORE.text)
    for pin in (*PINS, by_text):
        await read_back(writers, store, pin)
    await read_back(writers, store, SchemaRef(id=2), "u")

    store.schemas = [AFTER, payment("amount", "account", subject="u-value", id=2)]
    for ref in (SchemaRef(), *PINS):
        assert await read_back(writers, store, ref) == PAYMENT
    assert await read_back(writers, store, SchemaRef(id=2), "u") == PAYMENT
    with pytest.raises(Refused, match="not registered"):
        await read_back(writers, store, by_text)


async def test_a_pin_known_to_be_wrong_does_not_stand_in_during_an_outage():
    store = Store(BEFORE)
    writers = writers_of(store)
    await read_back(writers, store, SchemaRef(version=1))
    store.schemas = [payment("amount", "account", subject="u-value")]
    await read_back(writers, store, SchemaRef(), "u")
    store.failure = Unavailable("down")
    with pytest.raises(Unavailable):
        await read_back(writers, store, SchemaRef(version=1))


async def test_a_version_past_the_latest_is_asked_for_again():
    store = Store(BEFORE, payment("amount", "account", version=2, id=2))
    writers = writers_of(store)
    await read_back(writers, store, SchemaRef(version=2))
    store.schemas = [BEFORE]
    await read_back(writers, store, SchemaRef())
    with pytest.raises(Refused, match="has no version 2"):
        await read_back(writers, store, SchemaRef(version=2))


async def test_the_folder_does_not_lend_its_id_to_a_subject_that_the_registry_lost():
    store = Store(payment("amount", "account", subject="u-value"))
    with pytest.raises(Refused, match="has no schema"):
        await read_back(writers_of(store, [BEFORE]), store, SchemaRef())


@pytest.mark.parametrize("framing", ["confluent", "auto"])
async def test_a_write_rule_that_shows_after_an_outage_stops_the_folders_schema(framing, monkeypatch, caplog):
    monkeypatch.setattr(folder_check, "RETRY_INTERVAL", 0.01)
    store, folder = Store(), SchemaFolder([BEFORE])
    store.failure = Unavailable("down")
    await folder_check.require_agreement(folder, store)
    writers = Writers(Settings(topic_defaults=TopicSettings(framing=framing)), SchemaCache(store, folder))
    questions = [("t", "value", ref, None, None) for ref in (*PINS, SchemaRef(Format.AVRO, text=BEFORE.text))]
    for question in questions:
        await writers.choose(question)
    store.failure = BadSchema('it has the rule "encrypt"')
    await until(lambda: "no longer used" in caplog.text)
    for question in questions:
        with pytest.raises(BadSchema, match="encrypt"):
            await writers.choose(question)
