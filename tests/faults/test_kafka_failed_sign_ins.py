"""A sign-in fails with requests waiting on its connection, and they are still written once and in order."""

import asyncio

import pytest
from confluent_kafka import KafkaError, KafkaException

from sidecar import metrics
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.producers import Producers
from sidecar.errors import Cause
from tests.faults.relayed import causes, connected, messages, new_topic, send, stored, warm_up
from tests.services.kafka_relay import PRODUCE, RelayedKafka

SESSION_SECONDS = 2
ONE_AT_A_TIME = {"max.in.flight.requests.per.connection": "1"}


@pytest.fixture(scope="module")
def own_kafka():
    settings = {
        "connections.max.reauth.ms": SESSION_SECONDS * 1000,
        "connection.failed.authentication.delay.ms": (SESSION_SECONDS + 2) * 1000,
    }
    with RelayedKafka(settings=settings) as kafka:
        kafka.allow("alice", "sidecar-", resource="TRANSACTIONAL_ID", pattern="PREFIXED")
        yield kafka


async def fail_the_next_renewal(relay):
    """A batch's answer comes only when every session has run out, and before any renewal has been refused.

    So the next partition's batch, or the commit, is left waiting for a sign-in that fails.
    """
    assert await asyncio.to_thread(relay.triggered.wait, 30)
    relay.spoils_sign_ins = True
    await asyncio.sleep(SESSION_SECONDS + 0.5)
    relay.resume()
    await asyncio.sleep(1.5)
    relay.spoils_sign_ins = False


def by_partition(kafka, topic):
    found = {0: [], 1: []}
    for message in kafka.read(topic):
        if message.value() != b"warm":
            found[message.partition()].append(int(message.value()))
    return found


def pair(topic, first):
    return messages(topic, b"%d" % first, b"%d" % (first + 1), partitions=[0, 1])


@pytest.mark.parametrize(("queued", "count"), [(lambda: None, 40), (None, 2)], ids=["async", "awaited"])
async def test_dropped_batches_go_again_in_their_order(kafka, queued, count):
    topic, sends = new_topic(kafka), []

    async with connected(kafka, properties=ONE_AT_A_TIME) as broker:
        await warm_up(broker, topic, queued=queued)
        resent = metrics.records_resent[()]
        kafka.relay.delay(PRODUCE)
        for first in range(0, count, 2):
            sends.append(asyncio.create_task(broker.send(pair(topic, first), queued)))
            await asyncio.sleep(0.01)
        await fail_the_next_renewal(kafka.relay)
        receipts = await asyncio.gather(*sends)
    assert metrics.records_resent[()] > resent
    assert not any(receipt.failures for receipt in receipts)
    assert by_partition(kafka, topic) == {0: list(range(0, count, 2)), 1: list(range(1, count, 2))}
    places = {(each.partition(), each.offset()): each.value() for each in kafka.read(topic)}
    told = [int(places[at]) for each in receipts for at in zip(each.partitions, each.offsets, strict=True)]
    assert told == list(range(count))


async def test_a_later_send_waits_for_records_that_are_about_to_be_taken_over(kafka, monkeypatch):
    topic = new_topic(kafka)
    async with connected(kafka, properties=ONE_AT_A_TIME) as broker:
        await warm_up(broker, topic, queued=lambda: None)
        kafka.relay.delay(PRODUCE)
        monkeypatch.setattr(Producers, "_hand_over", lambda *_: None)
        monkeypatch.setattr(Producer, "enforce_deadlines", lambda _: None)
        first = asyncio.create_task(broker.send(pair(topic, 0), lambda: None))
        await fail_the_next_renewal(kafka.relay)
        while not any(producer.signed_out for producer in broker._producers.open):
            await asyncio.sleep(0.01)
        second = asyncio.create_task(broker.send(pair(topic, 2), lambda: None))
        await asyncio.wait([second], timeout=2)
        monkeypatch.undo()
        await asyncio.gather(first, second)
    assert by_partition(kafka, topic) == {0: [0, 2], 1: [1, 3]}


@pytest.mark.parametrize("partitions", [[0, 1], [0, 0]], ids=["batch", "commit"])
async def test_a_transaction_is_begun_again(kafka, partitions):
    topic = new_topic(kafka)
    async with connected(kafka, properties=ONE_AT_A_TIME | {"linger.ms": "50"}) as broker:
        await warm_up(broker, topic, atomic=True)
        kafka.relay.delay(PRODUCE)
        sending = asyncio.create_task(send(broker, messages(topic, b"0", b"1", partitions=partitions), True))
        await fail_the_next_renewal(kafka.relay)
        assert not (await sending).failures
    assert sorted(each.value() for each in kafka.read(topic)) == [b"0", b"1", b"warm"]
    attempts = [each for each in kafka.read(topic, committed=False) if each.value() != b"warm"]
    assert len(attempts) == 2 + partitions.count(0)


async def test_a_commit_that_cannot_be_undone_is_not_repeated(kafka, monkeypatch):
    async def dropped_on_retry(producer, blocking, *arguments):
        await call(producer, blocking, *arguments)
        if blocking.__name__ == "commit_transaction":
            raise KafkaException(KafkaError(KafkaError._AUTHENTICATION))

    topic, call = new_topic(kafka), Producer.call
    async with connected(kafka) as broker:
        await warm_up(broker, topic, atomic=True)
        monkeypatch.setattr(Producer, "call", dropped_on_retry)
        receipt = await send(broker, messages(topic, b"once"), atomic=True)
    assert causes(receipt) == {Cause.OUTCOME_UNKNOWN}
    assert list(stored(kafka, topic).values()) == [b"once"]
