"""The broker's answer is lost or late, and the receipt, now and in the end, still matches the topic."""

import asyncio
from contextlib import suppress

import pytest
from confluent_kafka.admin import AclBindingFilter

from sidecar.backends.kafka import producer
from sidecar.errors import Cause, Unavailable
from tests.faults.relayed import READS_SETTINGS, causes, connected, messages, new_topic, send, stored, warm_up
from tests.faults.topics import PARTITIONS, wait_out_transactions
from tests.services.kafka_relay import END_TRANSACTION, PRODUCE, RelayedKafka
from tests.services.process import wait_until


@pytest.fixture(scope="module")
def own_kafka():
    with RelayedKafka(settings={"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}) as kafka:
        kafka.allow("alice", "sidecar-", resource="TRANSACTIONAL_ID", pattern="PREFIXED")
        yield kafka


async def until_stored(kafka, topic, value):
    def is_there():
        return value in [each.value() for each in kafka.read(topic, committed=False)]

    await asyncio.to_thread(wait_until, is_there, "the record")


def revoke_writing(kafka, topic):
    admin, rule = (
        kafka.admin(),
        AclBindingFilter("TOPIC", topic, "LITERAL", "User:alice", "*", "WRITE", "ALLOW"),
    )
    admin.delete_acls([rule])[rule].result()
    wait_until(lambda: not admin.describe_acls(rule).result(), "the ACL to go")


def lower_limit(kafka, topic):
    kafka.alter_topic(topic, {"max.message.bytes": 2000})


@pytest.mark.parametrize(
    ("operations", "change", "values"),
    [
        (READS_SETTINGS, lower_limit, [b"%d" % n * 200 for n in range(20)]),
        (READS_SETTINGS, lower_limit, [b"x" * 3000]),
        (READS_SETTINGS, revoke_writing, [b"a", b"b"]),
        (["WRITE"], lower_limit, [b"%d" % n * 200 for n in range(20)]),
    ],
    ids=["batch too large", "record too large", "denied", "isolated"],
)
async def test_a_refused_retry_proves_nothing(kafka, operations, change, values):
    topic = new_topic(kafka, operations)
    async with connected(kafka) as broker:
        kafka.relay.lose(PRODUCE)
        sending = asyncio.create_task(broker.send(messages(topic, *values)))
        await until_stored(kafka, topic, values[0])
        await asyncio.to_thread(change, kafka, topic)
        kafka.relay.restore()
        receipt = await sending
    on_topic = list(stored(kafka, topic).values())
    assert on_topic == values[: len(on_topic)]
    assert Cause.OUTCOME_UNKNOWN in causes(receipt)
    assert receipt.unwritten().isdisjoint(range(len(on_topic)))


async def test_a_refusal_that_comes_late_is_still_certain(kafka):
    topic = new_topic(kafka, ["WRITE"], {"cleanup.policy": "compact"})
    async with connected(kafka) as broker:
        await warm_up(broker, topic)
        kafka.freeze()
        sending = asyncio.create_task(broker.send(messages(topic, b"keyless", key=None)))
        await asyncio.sleep(0.4)  # longer than a retry would take
        kafka.thaw()
        assert causes(await sending) == {Cause.BAD_RECORD}


@pytest.mark.parametrize("stalled", [True, False])
async def test_anothers_refusal_never_doubles_a_record_under_a_success(kafka, monkeypatch, stalled):
    """A refusal has librdkafka renumber all that it holds. The backoff puts the retry after the refusal."""
    monkeypatch.setattr(producer, "STALLED_AFTER", 0.2 if stalled else 60)
    topic, other = new_topic(kafka), new_topic(kafka)
    backoff = {"retry.backoff.ms": "3000", "retry.backoff.max.ms": "3000"}
    async with connected(kafka, properties=backoff) as broker:
        kafka.relay.lose(PRODUCE)
        sending = asyncio.create_task(broker.send(messages(topic, b"once", keep_trying_for=60)))
        await until_stored(kafka, topic, b"once")
        kafka.relay.restore()
        await asyncio.sleep(0.3)
        await warm_up(broker, other, keep_trying_for=60)
        await asyncio.to_thread(lower_limit, kafka, other)
        refused = await broker.send(messages(other, b"x" * 3000, keep_trying_for=60))
        assert causes(refused) == {Cause.TOO_LARGE}
        receipt = await sending
    on_topic = stored(kafka, topic)
    assert causes(receipt) == {Cause.OUTCOME_UNKNOWN} or on_topic == {receipt.offsets[0]: b"once"}
    assert not stalled or list(on_topic.values()) == [b"once"]


async def test_a_refused_retry_of_a_commit_proves_nothing(kafka):
    topic = new_topic(kafka)
    admin = kafka.admin()
    rule = AclBindingFilter("TRANSACTIONAL_ID", "sidecar-", "PREFIXED", "User:alice", "*", "WRITE", "ALLOW")
    async with connected(kafka) as broker:
        kafka.relay.lose(END_TRANSACTION)
        sending = asyncio.create_task(send(broker, messages(topic, b"a"), atomic=True))
        await asyncio.to_thread(wait_until, lambda: kafka.read(topic), "the commit")
        try:
            admin.delete_acls([rule])[rule].result()
            wait_until(lambda: not admin.describe_acls(rule).result(), "the ACL to go")
            kafka.relay.restore()
            assert causes(await sending) == {Cause.OUTCOME_UNKNOWN}
        finally:
            kafka.allow("alice", "sidecar-", resource="TRANSACTIONAL_ID", pattern="PREFIXED")


@pytest.mark.parametrize(
    ("operations", "atomic"),
    [(READS_SETTINGS, False), (["WRITE"], False), (["WRITE"], True)],
    ids=["shared", "isolated", "atomic"],
)
async def test_an_unknown_outcome_resolves_to_the_true_offsets(kafka, operations, atomic):
    topic, values = new_topic(kafka, operations), [b"a" * 20, b"b" * 20]
    async with connected(kafka, delivery_timeout=2) as broker:
        await warm_up(broker, topic, atomic, keep_trying_for=60)
        kafka.relay.lose(END_TRANSACTION if atomic else PRODUCE)
        receipt = await send(broker, messages(topic, *values, keep_trying_for=60), atomic)
        assert causes(receipt) == {Cause.OUTCOME_UNKNOWN}
        assert not receipt.eventual.done()
        kafka.relay.restore()
        final = await receipt.eventual
    assert (final.failures, final.eventual) == ({}, None)
    assert stored(kafka, topic) == dict(zip(final.offsets, values, strict=True))
    assert causes(receipt) == {Cause.OUTCOME_UNKNOWN}


async def test_producers_do_not_pile_up_in_a_long_outage(kafka):
    topic, eventuals, most = new_topic(kafka), {}, 0
    async with connected(kafka, delivery_timeout=1) as broker:
        await warm_up(broker, topic, keep_trying_for=60)
        kafka.relay.lose(PRODUCE)
        while len(eventuals) < 6:
            value = b"%d" % len(eventuals)
            with suppress(Unavailable):
                eventuals[value] = (await broker.send(messages(topic, value, keep_trying_for=80))).eventual
            most = max(most, len(broker._producers.open))
            if len(eventuals) > 3:
                kafka.relay.hang_up()  # the last producer stays in use, and must look its topic up again
        kafka.relay.restore()
        offsets = {(await eventual).offsets[0]: value for value, eventual in eventuals.items()}
    assert most == 2 + 3 + 1  # those that are always open, those set aside, and the one in use
    assert stored(kafka, topic) == offsets


async def test_a_commit_that_never_arrived_resolves_to_not_written(kafka):
    topic = new_topic(kafka)
    async with connected(kafka, delivery_timeout=2) as broker:
        await warm_up(broker, topic, atomic=True)
        kafka.relay.lose(END_TRANSACTION, request_too=True)
        receipt = await send(broker, messages(topic, b"a", keep_trying_for=60), atomic=True)
        assert causes(receipt) == {Cause.OUTCOME_UNKNOWN}
        await asyncio.to_thread(wait_out_transactions, kafka, [topic])
        kafka.relay.restore()
        assert (await receipt.eventual).unwritten() == {0}
    assert stored(kafka, topic) == {}


async def test_an_outage_resolves_and_a_plain_timeout_does_not_cut_it_short(kafka):
    topic = new_topic(kafka)
    async with connected(kafka, delivery_timeout=2) as broker:
        await asyncio.gather(*(warm_up(broker, topic, keep_trying_for=seconds) for seconds in (0, 60)))
        await warm_up(broker, topic, queued=lambda: None)  # which never takes the express producer
        kafka.freeze()
        kept, plain = await asyncio.gather(
            broker.send(messages(topic, b"kept", keep_trying_for=80)), broker.send(messages(topic, b"plain"))
        )
        assert causes(kept) == causes(plain) == {Cause.OUTCOME_UNKNOWN}
        assert plain.eventual is None
        await asyncio.to_thread(kafka.restart)
        final = await kept.eventual
    assert stored(kafka, topic) == {final.offsets[0]: b"kept"}


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("closing", [False, True], ids=["time runs out", "closing"])
async def test_the_eventual_receipt_always_comes(kafka, atomic, closing):
    topic = new_topic(kafka)
    async with connected(kafka, delivery_timeout=1.5) as broker:
        await warm_up(broker, topic, atomic, keep_trying_for=60)
        kafka.relay.lose(END_TRANSACTION if atomic else PRODUCE)
        receipt = await send(broker, messages(topic, b"a", keep_trying_for=600 if closing else 1.5), atomic)
        if not closing:
            await receipt.eventual
    assert causes(receipt.eventual.result()) == {Cause.OUTCOME_UNKNOWN}


@pytest.mark.parametrize(
    "other", [{"key": None}, {"keep_trying_for": 60}], ids=["may be refused", "keeps trying"]
)
async def test_async_sends_that_never_pause_hold_up_no_other_producer(kafka, other):
    """They linger, and so overlap. The other send must follow only those that came before it."""
    topic = new_topic(kafka, ["WRITE"])
    async with connected(kafka, 10, {"linger.ms": "200"}) as broker:
        await warm_up(broker, topic, queued=lambda: None)
        sends, waiting = [], None
        while waiting is None or not waiting.done():
            records = messages(topic, b"warm", partitions=[len(sends) // 3 % PARTITIONS])
            sends.append(asyncio.create_task(broker.send(records, lambda: None)))
            await asyncio.sleep(0.02)
            waiting = waiting or asyncio.create_task(broker.send(messages(topic, b"late", **other)))
        await asyncio.gather(*sends)
        assert not waiting.result().failures
    assert list(stored(kafka, topic).values()) == [b"late"]
