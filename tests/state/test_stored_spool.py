"""A folder from the first format version, forwarded through a broker that does as a test says."""

import json
import math
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.backends.kafka.forwarder import _Note
from sidecar.backends.pulsar.forwarder import _Plan
from sidecar.config import Settings
from sidecar.core import Caller, Messages, Receipt
from sidecar.errors import Cause, Refused
from sidecar.pipeline.spool import Spool
from tests.cli.commands import run
from tests.state.keyed import ScriptedBroker, post


@pytest.fixture
def folder(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as db:
        db.executescript(Path(__file__).with_name("version_1.sql").read_text())
    return tmp_path


class Forwarder:
    transactional, max_records = True, 100

    def __init__(self):
        self.given = []

    async def send(self, batches, remember):
        return await self.resume(batches, None)

    async def resume(self, batches, note):
        self.given += [(messages, note) for messages in batches]
        return [Receipt([0] * len(each.values), [0] * len(each.values), {}) for each in batches]

    async def close(self):
        pass


@asynccontextmanager
async def opened(start, folder, broker, forwarder):
    pipeline = start(broker, state=str(folder))
    await pipeline.state.open()
    backend = SimpleNamespace(
        broker=broker, names=KafkaNames(), settings=Settings(), forwarder=lambda _: forwarder
    )
    spool = Spool(backend, pipeline.state, pipeline.capacity, lambda *_: None)
    yield spool
    await spool.close()
    assert pipeline.capacity.memory == 0


def exported(folder):
    return list(map(json.loads, run("spool", "export", "--state", folder).stdout.splitlines()))


async def test_its_keys_are_known(start, folder):
    pipeline = start(broker := ScriptedBroker(), state=str(folder))
    await pipeline.state.local_keys.tidy()
    replies = [await post(pipeline, "indexed", "a"), await post(pipeline, "partial", "a", "b")]
    assert [[each["offset"] for each in json.loads(reply.body)["offsets"]] for reply in replies] == [
        [41],
        [42, 0],
    ]
    assert broker.sendings == [[b"b"]]


async def test_its_records_are_forwarded(start, folder):
    async with opened(start, folder, ScriptedBroker(), forwarder := Forwarder()) as spool:
        await spool.drain(math.inf, patience=0)
    assert forwarder.given == [
        (Messages("t", [b"k"], [value], [0], [[("spool.id", b"id.0")]], [1_800_000_000_000], size=20), note)
        for value, note in [(b"in doubt", b"note"), (b"waiting", None)]
    ]
    [aside] = exported(folder)
    assert (aside["value"], aside["reason"], aside["schema_version"]) == ("cmVmdXNlZA==", "too large", 3)


def test_its_notes_are_read():
    kafka, pulsar = map(bytes.fromhex, ["93a2696402919291009107", "94cb3ff8000000000000099192009200019100"])
    assert msgspec.msgpack.decode(kafka, type=_Note) == _Note("id", 2, [([0], [7])])
    assert msgspec.msgpack.decode(pulsar, type=_Plan) == _Plan(1.5, 9, [(0, [0, 1])], [0])


async def test_records_for_a_topic_that_stays_missing_are_set_aside(start, folder, monkeypatch):
    async def refuse(*_):
        raise Refused("there is no topic", Cause.UNKNOWN_TOPIC)

    broker, forwarder = ScriptedBroker(), Forwarder()
    broker.require_topic = broker.check = forwarder.resume = refuse
    async with opened(start, folder, broker, forwarder) as spool:
        await spool.drain(math.inf, patience=0)
        assert spool.count("waiting") == 2
        monkeypatch.setattr("sidecar.pipeline.forwarding.REFUSED_FOR_GOOD_SECONDS", 0)
        await spool.drain(math.inf, patience=60)
    assert [each["cause"] for each in exported(folder)] == ["too_large", "outcome_unknown", "unknown_topic"]


async def test_the_last_of_the_disk_is_kept_for_draining(start, folder, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=15 * 2**20))
    async with opened(start, folder, ScriptedBroker(), forwarder := Forwarder()) as spool:
        with pytest.raises(Refused, match="disk is full") as refusal:
            await spool.accept([Messages("t", [None], [b"more"])], Caller(), False, ())
        await spool.drain(math.inf, patience=0)
    assert refusal.value.cause is Cause.BUSY
    assert len(forwarder.given) == 2
