"""The broker seam against a real Pulsar that falls silent, dies or is slow on one topic."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, contextmanager

import pytest
from msgspec.structs import replace

from sidecar import metrics
from sidecar.backends.pulsar import window
from sidecar.backends.pulsar.broker import PulsarBroker
from sidecar.backends.pulsar.client import on_loop
from sidecar.backends.pulsar.metadata import Topic
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Messages
from sidecar.errors import Cause, Refused, Unavailable
from tests.services.process import wait_until
from tests.services.proxy import RegistryProxy
from tests.services.pulsar_topics import id_of, read, subscribe


@pytest.fixture
async def open_broker(pulsar):
    async with AsyncExitStack() as stack:

        def open_broker(**settings):
            broker = PulsarBroker(
                PulsarSettings(**{"url": pulsar.url, "admin_url": pulsar.admin_url} | settings)
            )
            stack.push_async_callback(broker.close)
            return broker

        yield open_broker


@pytest.fixture
def topic(pulsar):
    return subscribe(pulsar, pulsar.create_topic())


def records(topic, *values, **options):
    """Each under a key of its own, and so in a batch of its own."""
    encoded = [value.encode() for value in values]
    return Messages(topic, [value[:20] for value in encoded], encoded, **options)


def texts(pulsar, topic):
    return [message.data().decode() for message in read(pulsar, topic)]


def causes(receipt):
    return [receipt.failures[n].cause if n in receipt.failures else None for n in range(len(receipt.offsets))]


async def warm_up(broker, topic):
    """A busy machine may need more than a short delivery timeout to open a producer."""
    async with asyncio.timeout(60):
        while True:
            try:
                if not (await broker.send(records(topic, "warm"))).failures:
                    return
            except Unavailable:
                await asyncio.sleep(0.1)


def after_warm_up(pulsar, topic):
    return [text for text in texts(pulsar, topic) if text != "warm"]


@contextmanager
def frozen(pulsar):
    os.kill(pulsar.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pulsar.pid, signal.SIGCONT)


async def test_records_that_were_stored_unheard_resolve_and_are_there_once(pulsar, open_broker, topic):
    broker = open_broker(delivery_timeout=1)
    await warm_up(broker, topic)
    with frozen(pulsar):
        first = await broker.send(records(topic, "a", "b", keep_trying_for=60))
        with pytest.raises(Unavailable, match="delivery_timeout"):
            await broker.send(records(topic, "never", keep_trying_for=60))
    final = await first.eventual
    assert (causes(first), causes(final), final.eventual) == ([Cause.OUTCOME_UNKNOWN] * 2, [None] * 2, None)
    assert final.message_ids == ["-1:-1:-1:0"] * 2  # the broker had them, and does not say where
    await warm_up(broker, topic)
    assert after_warm_up(pulsar, topic) == ["a", "b"]


async def test_records_that_died_with_the_broker_are_sent_only_if_still_wanted(pulsar, open_broker, topic):
    broker = open_broker(delivery_timeout=1)
    await warm_up(broker, topic)
    os.kill(pulsar.pid, signal.SIGSTOP)
    try:
        kept, dropped, lapsed, also_kept = await asyncio.gather(
            broker.send(records(topic, "a", "b", keep_trying_for=120)),
            broker.send(records(topic, "dropped")),
            broker.send(records(topic, "lapsed", keep_trying_for=0.2)),
            broker.send(records(topic, "c", keep_trying_for=120)),
        )
        assert causes(await lapsed.eventual) == causes(dropped) == [Cause.OUTCOME_UNKNOWN]
    finally:
        await asyncio.to_thread(pulsar.restart)
    finals = [await kept.eventual, await also_kept.eventual]
    assert (dropped.eventual, finals[0].failures, finals[1].failures) == (None, {}, {})
    assert after_warm_up(pulsar, topic) == ["a", "b", "c"]
    assert finals[0].message_ids + finals[1].message_ids == list(map(id_of, read(pulsar, topic)[-3:]))


async def test_closing_resolves_every_send(pulsar, open_broker, topic):
    broker = open_broker(delivery_timeout=1, timeout=1)
    other = pulsar.create_topic()
    for name in (topic, other):
        await warm_up(broker, name)
    with frozen(pulsar):
        first, queued = await broker.send(records(topic, "a", keep_trying_for=600)), asyncio.Event()
        sending = asyncio.create_task(broker.send(records(other, "b", keep_trying_for=600), queued.set))
        await queued.wait()
        await broker.close()
    assert causes(first.eventual.result()) == [Cause.OUTCOME_UNKNOWN]
    assert ((await sending).eventual, len((await sending).failures)) == (None, 1)


async def test_a_throttled_topic_delays_no_other_and_what_it_held_back_is_unwritten(
    pulsar, open_broker, topic, monkeypatch
):
    monkeypatch.setattr(window, "WINDOW_BYTES", 4_000_000)
    slow, broker = subscribe(pulsar, pulsar.create_topic()), open_broker(delivery_timeout=4)
    for name in (topic, slow):
        await warm_up(broker, name)
    path = f"/admin/v2/persistent/public/default/{slow}/publishRate"
    pulsar.request("POST", path, {"publishThrottlingRateInMsg": 5}).checked()
    wait_until(lambda: pulsar.request("GET", path).body, "the policy")
    values = [f"{n:<1000}" for n in range(2000)]
    hanging = asyncio.create_task(broker.send(records(slow, *values)))
    await asyncio.sleep(0.2)
    for n in range(5):
        assert (await broker.send(records(topic, str(n)))).failures == {}
    assert not hanging.done()
    found = causes(await hanging)
    sent = len(found) - found.count(Cause.UNAVAILABLE)
    assert 0 < sent < 2000 and Cause.UNAVAILABLE not in found[:sent]
    pulsar.request("DELETE", path).checked()
    pulsar.request("PUT", f"/admin/v2/persistent/public/default/{slow}/unload").checked()
    stored = after_warm_up(pulsar, slow)
    assert stored == values[: len(stored)] and found.count(None) <= len(stored) <= sent


async def test_a_send_that_is_many_windows_long_keeps_its_order(pulsar, open_broker, monkeypatch):
    monkeypatch.setattr(window, "WINDOW_BYTES", 50_000)
    topic, values = pulsar.create_topic(partitions=3), [str(n) for n in range(600)]
    receipt = await open_broker().send(records(topic, *values))
    by_partition = sorted(range(600), key=receipt.partitions.__getitem__)
    assert [(message.data().decode(), id_of(message).split(":")[:2]) for message in read(pulsar, topic)] == [
        (values[n], receipt.message_ids[n].split(":")[:2]) for n in by_partition
    ]


async def test_a_refused_batch_is_not_taken_for_a_duplicate_of_a_later_one(
    pulsar, open_broker, topic, monkeypatch
):
    path = f"/admin/v2/persistent/public/default/{topic}/maxMessageSize"
    pulsar.request("POST", path, 2000).checked()
    wait_until(lambda: pulsar.request("GET", path).text == "2000", "the policy")
    monkeypatch.setattr(Topic, "set_limit", lambda own, _, real=Topic.set_limit: real(own, 0))  # as if hidden
    broker = open_broker(delivery_timeout=60)
    async with asyncio.timeout(30):  # it gives up early, since each try drops the connection
        receipt = await broker.send(records(topic, "x" * 3000, "later"))
    assert causes(receipt)[0] is Cause.OUTCOME_UNKNOWN
    assert (await broker.send(records(topic, "next"))).failures == {}
    assert texts(pulsar, topic) == ["later", "next"]


async def test_a_silent_admin_api_takes_only_the_sends_own_time(pulsar, open_broker, topic):
    with RegistryProxy(pulsar.admin_url) as admin:
        admin.delay = 2
        with pytest.raises(Unavailable, match="delivery_timeout"):
            await open_broker(admin_url=admin.url, delivery_timeout=0.2).send(records(topic, "x"))


async def test_a_mistyped_topic_costs_one_call_and_no_producer(pulsar, open_broker):
    with RegistryProxy(pulsar.admin_url) as admin:
        broker = open_broker(admin_url=admin.url)
        sends = [broker.send(records(f"mistyped-{n}", "x")) for n in range(30)]
        errors = await asyncio.gather(*sends, return_exceptions=True)
        assert {(type(error), error.cause) for error in errors} == {(Refused, Cause.UNKNOWN_TOPIC)}
        assert len(admin.calls) == 30
    assert "sidecar_open_producers 0.0" in metrics.render().decode()


async def test_messages_are_left_as_they_were(pulsar, open_broker):
    messages = records(f"{pulsar.create_topic(partitions=2)}-partition-1", "x")
    before, broker = replace(messages), open_broker()
    await broker.check(messages)
    assert ((await broker.send(messages)).partitions, messages) == ([1], before)


async def test_a_callback_that_fails_is_reported(caplog):
    before = metrics.background_failures[()]
    await asyncio.to_thread(on_loop(lambda: 1 / 0))
    await asyncio.sleep(0)  # the thread may finish before the loop has had a turn
    assert (metrics.background_failures[()], "ZeroDivisionError" in caplog.text) == (before + 1, True)
