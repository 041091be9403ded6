"""What holds for keys, whichever store keeps them."""

import asyncio
import json
import time
import uuid
from base64 import urlsafe_b64decode

import pytest

from sidecar.config import IdempotencySettings
from sidecar.core import Receipt
from sidecar.errors import Cause, Refused, Unavailable
from tests.state.keyed import UNWRITTEN, ScriptedBroker, post, still_trying


@pytest.fixture(params=["sqlite", "redis"])
def serve(request, start, tmp_path):
    url = request.getfixturevalue("redis").url if request.param == "redis" else None

    def serve(broker, **settings):
        idempotency = IdempotencySettings(redis_url=url, **settings)
        return start(broker, state=str(tmp_path), idempotency=idempotency, delivery_timeout=0.3)

    return serve


async def test_no_key_is_forgotten_for_later_ones_or_by_a_restart(serve):
    pipeline = serve(broker := ScriptedBroker(), max_bytes=20_000)
    keys, first = [f"key-{n}" for n in range(1500)], []
    for start in range(0, len(keys), 100):
        first += await asyncio.gather(*(post(pipeline, key, key) for key in keys[start : start + 100]))
        if start < 1000:
            await pipeline.state.local_keys.tidy()
    assert {reply.status for reply in first} == {200}
    for _ in range(2):
        assert await asyncio.gather(*(post(pipeline, key, key) for key in keys)) == first
        await pipeline.stop()
        pipeline = serve(broker)
    assert sum(map(len, broker.sendings)) == len(keys)


async def test_a_key_belongs_to_its_caller_and_its_body(serve):
    pipeline = serve(broker := ScriptedBroker())
    for caller, key in ("a", "bc"), ("ab", "c"), ("b", "c"), ("b", "\udcff"):
        assert (await post(pipeline, key, "one", caller=caller)).status == 200
    with pytest.raises(Refused) as refusal:
        await post(pipeline, "c", "two", caller="b")
    assert refusal.value.cause is Cause.IDEMPOTENCY_KEY_REUSED
    assert len(broker.given) == 4


async def test_a_key_expires(serve):
    pipeline = serve(broker := ScriptedBroker(), max_age=0.2)
    await post(pipeline, "k", "one")
    await asyncio.sleep(0.3)
    assert (await post(pipeline, "k", "two")).status == 200
    assert broker.sendings == [[b"one"], [b"two"]]


@pytest.mark.parametrize("values", [["a"], ["a", "b"]])
async def test_what_was_with_the_broker_when_the_process_died_is_never_sent_again(serve, values):
    pipeline = serve(broker := ScriptedBroker(asyncio.Future()))
    dying = asyncio.create_task(post(pipeline, "k", *values))
    await broker.is_given(1)
    dying.cancel()
    await pipeline.stop()
    pipeline = serve(broker)
    for _ in range(2):
        reply = await post(pipeline, "k", *values)
        assert reply.status == 504
        assert [each["outcome"] for each in json.loads(reply.body)["offsets"]] == ["unknown"] * len(values)
    assert len(broker.given) == 1


async def test_what_had_not_reached_the_broker_is_sent_by_the_retry(serve):
    broker, asked = ScriptedBroker(), asyncio.Event()

    async def never_answer(name):
        asked.set()
        await asyncio.Future()

    broker.require_topic = never_answer
    dying = asyncio.create_task(post(pipeline := serve(broker), "k", "a", "b"))
    await asked.wait()
    dying.cancel()
    await pipeline.stop()
    assert (await post(serve(ScriptedBroker()), "k", "a", "b")).status == 200


@pytest.mark.parametrize("written", [True, False])
async def test_a_504_resolves(serve, written):
    pipeline = serve(broker := ScriptedBroker(first := still_trying(3)))

    def attempt():
        return asyncio.gather(*(post(pipeline, key, key) for key in "abc"))

    if pipeline.state.keys.shared:  # each goes alone

        def attempt():
            return asyncio.gather(post(pipeline, "k", *"abc"))

    for _ in range(2):
        assert {reply.status for reply in await attempt()} == {504}
    assert pipeline.capacity.records == 3
    retries = attempt()
    first.eventual.set_result(Receipt([0] * 3, [0, 1, 2], {}) if written else Receipt.failed(3, UNWRITTEN))
    offsets = [each["offset"] for reply in await retries for each in json.loads(reply.body)["offsets"]]
    assert offsets == [0, 1, 2]
    assert sum(map(len, broker.sendings)) == (0 if written else 3)
    assert pipeline.capacity.memory == pipeline.capacity.requests == 0


async def test_a_lone_record_has_its_id_whatever_it_travels_with(serve):
    pipeline = serve(broker := ScriptedBroker(*[Unavailable("down")] * 3))
    await asyncio.gather(*(post(pipeline, key, key) for key in "abc"))
    await asyncio.gather(*(post(pipeline, key, key) for key in "ca"))
    sent = [
        (value, id)
        for each in broker.given
        for value, [(_, id)] in zip(each.values, each.headers, strict=True)
    ]
    assert len(sent) == 5
    assert len(set(sent)) == len({id for _, id in sent}) == 3


async def test_every_attempt_has_the_same_ids_and_sends_only_what_failed(serve):
    broker = ScriptedBroker(Unavailable("down"), Receipt([0, 0], [7, -1], {1: UNWRITTEN}))
    began = time.time_ns() // 10**6
    for status in (503, 500, 200):
        pipeline = serve(broker)
        reply = await post(pipeline, "k", "a", "b")
        assert reply.status == status
        await pipeline.stop()
    assert json.loads(reply.body)["offsets"][0]["offset"] == 7
    await post(serve(broker), "other", "a", "b")
    first, second, third, other = ([id for [(_, id)] in given.headers] for given in broker.given)
    assert (second, third) == (first, first[1:])
    assert len({*first, *other}) == 4
    for text in first:
        id = uuid.UUID(bytes=urlsafe_b64decode(text + b"=="))
        assert (len(text), id.version, id.variant) == (22, 7, uuid.RFC_4122)
        assert began <= id.int >> 80 <= time.time_ns() // 10**6
