"""Cached and compiled schemas share one bound, and made-up ones cannot take all of it."""

import asyncio
import gc
import json
import weakref

import pytest

from sidecar.config import MIB, Limits, Settings, TopicSettings
from sidecar.core import Format, Schema, SchemaRef
from sidecar.errors import BadSchema, Cause, Refused
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.schemas.memory import SchemaMemory
from sidecar.serializers.cost import compiled_bytes
from sidecar.serializers.turns import Turns
from sidecar.serializers.writers import Writers
from tests.schemas.store import Store

BOUND = MIB


def wide(number, fields=20):
    fields = [{"name": f"f{n}", "type": "string"} for n in range(fields)]
    return json.dumps({"type": "record", "name": f"R{number}", "fields": fields})


@pytest.fixture
def store():
    return Store(*(Schema(Format.AVRO, wide(n), (), "t-value", n, n) for n in range(1, 41)))


@pytest.fixture
def writers(store):
    settings = Settings(
        limits=Limits(max_memory_bytes=5 * BOUND), topics={"open": TopicSettings(framing="embedded")}
    )
    return Writers(settings, SchemaCache(store, SchemaFolder()))


async def codec_of(writers, topic="t", **ref):
    return (await writers.choose((topic, "value", SchemaRef(**ref), None, None))).codec


async def test_the_least_recently_used_are_freed(writers):
    first, second = [weakref.ref(await codec_of(writers, id=id)) for id in (1, 2)]
    for id in range(3, 41):
        await codec_of(writers, id=id)
        assert await codec_of(writers, id=1) is first()
        assert 0 < writers.held_bytes <= BOUND
    writers.recent.clear()
    gc.collect()
    assert second() is None
    writers.flush()
    assert writers.held_bytes == 0


async def test_a_flood_of_made_up_schemas_leaves_registered_ones_alone(writers, store):
    codec = await codec_of(writers, id=1)
    for number in range(100, 140):
        await codec_of(writers, "open", text=wide(number))
        for ref in [{"id": 1000 * number + n} for n in range(20)] + [
            {"format": Format.AVRO, "text": wide(-number)}
        ]:
            with pytest.raises(Refused):
                await codec_of(writers, **ref)
        assert writers.held_bytes <= BOUND
    store.calls.clear()
    assert await codec_of(writers, id=1) is codec and store.calls == []


async def test_a_schema_that_cannot_fit_is_refused_and_a_bad_one_holds_nothing(writers):
    with pytest.raises(Refused, match=r"limits\.max_memory_bytes") as refusal:
        await codec_of(writers, "open", text=wide(1, 1000))
    assert refusal.value.cause is Cause.TOO_LARGE
    with pytest.raises(BadSchema):
        await codec_of(writers, "open", text="{")
    assert writers.held_bytes == 0


def test_the_count_of_schemas_is_bounded_too():
    memory = SchemaMemory(max_schemas=1)
    for number in range(9):
        memory.put(number, number, 0)
    assert memory.all(int) == [4, 5, 6, 7, 8]


async def test_topics_take_turns_and_a_long_queue_is_refused():
    turns, order = Turns(), []

    async def compile(topic):
        async with turns.take(topic, 100_000):
            order.append(topic)
            await asyncio.sleep(0)

    outcomes = await asyncio.gather(*map(compile, ["flood"] * 7 + ["quiet"]), return_exceptions=True)
    assert order == ["flood", "quiet", *["flood"] * 4]
    assert [outcome and outcome.cause for outcome in outcomes] == [*[None] * 5, Cause.BUSY, Cause.BUSY, None]


@pytest.mark.parametrize(
    "place", ['{"pattern": %s}', '{"\\u0070attern": %s}', '{"patternProperties": {%s: {}}}']
)
def test_a_pattern_is_charged_by_its_repeats(place):
    patterns = "^[a-z]+$", "^[a-z]{1,50}$", "^.{1,50}$", "^(.{1,50},){9}$", r"^\p{L}{1,50}$"
    charges = [compiled_bytes(Schema(Format.JSONSCHEMA, place % json.dumps(each))) for each in patterns]
    assert charges == sorted(set(charges))
