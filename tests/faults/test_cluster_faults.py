"""One broker of three fails under load, with the sidecar's default timeouts."""

import asyncio

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.errors import Unavailable
from tests.faults.callers import Callers, post
from tests.faults.topics import numbered_topic
from tests.services.kafka import Kafka
from tests.services.process import wait_until


@pytest.fixture(scope="module")
def own_kafka():
    with Kafka(3) as cluster:
        yield cluster


def wait_for_successor(kafka, topic, leader):
    wait_until(lambda: kafka.leader(topic) not in (leader, -1), "another leader", ignoring=KafkaException)


def test_a_leader_freezes(serve, kafka, registry):
    topic = numbered_topic(kafka, registry)
    with Callers(serve(), [topic]) as callers:
        callers.wait_until_served()
        leader = kafka.leader(topic)
        kafka.freeze(leader)
        callers.wait_until_served()
        wait_for_successor(kafka, topic, leader)
        kafka.thaw()  # it still holds requests, and believes that it leads
        callers.wait_until_served()
    callers.check(kafka)


async def test_a_sick_partition_holds_up_no_healthy_one(kafka):
    """Partition 0 of each topic stays well. Broker 3's death takes partition 1's leader, or a replica."""
    admin = kafka.admin()
    created = admin.create_topics(
        [
            NewTopic("leaderless", 2, replica_assignment=[[1], [3]], config={"min.insync.replicas": "1"}),
            NewTopic("short", 2, replica_assignment=[[1, 2], [1, 3]]),
            NewTopic("elects", 2, replica_assignment=[[1, 2, 3], [3, 1, 2]]),
        ]
    )
    for future in created.values():
        future.result()
    for topic in created:
        wait_until(lambda topic=topic: kafka.leader(topic, 1) > 0, "leaders", ignoring=KafkaException)
    # A healthy send that waited for a sick one would wait for all of this, and so fail the test.
    broker = KafkaBroker(KafkaSettings(servers=tuple(kafka.servers.split(",")[:2]), delivery_timeout=300))
    await broker.start()

    def records(topic, value, *partitions, key=None, **options):
        return Messages(
            topic, [key] * len(partitions), [value] * len(partitions), list(partitions), **options
        )

    async def send(messages, atomic=False):
        return (await broker.send_atomic([messages]))[0] if atomic else await broker.send(messages)

    async def require_healthy_served():
        for topic in created:
            for atomic in (False, True):
                assert not (await send(records(topic, b"healthy", 0), atomic)).failures

    try:
        async with asyncio.timeout(150):
            for topic in created:
                assert not (await send(records(topic, b"warm", 0, 1))).failures
            await require_healthy_served()
            kafka.kill(3)
            # The cluster takes seconds to notice, so these are given to producers and stall there.
            stalled = [
                asyncio.create_task(send(records("leaderless", b"stalled", 1), atomic))
                for atomic in [False, *[True] * 20]
            ]
            assert not (await send(records("elects", b"elected", 1))).failures
            await require_healthy_served()
            for topic, problem in (("leaderless", "has no leader"), ("short", "min.insync.replicas")):
                await broker.metadata.find(topic, max_age=0)
                for atomic in (False, True):
                    with pytest.raises(Unavailable, match=f"partition 1 .*{problem}"):
                        await send(records(topic, b"refused", 0, 1), atomic)
                with pytest.raises(Unavailable, match=problem):
                    await broker.check(records(topic, b"refused", None, key=b"d"))  # which hashes to 1
                assert (await send(records(topic, b"healthy", None, key=b"a"))).partitions == [0]
                for _ in range(10):
                    assert (await send(records(topic, b"healthy", None))).partitions == [0]
                mixed = await send(records(topic, b"mixed", 1, 0, 1, independent=True))
                assert mixed.unwritten() == set(mixed.failures) == {0, 2}
            await require_healthy_served()
            await asyncio.to_thread(kafka.restart, 3)
            ended = await asyncio.gather(*stalled, return_exceptions=True)
            assert all(isinstance(each, Unavailable) or not each.failures for each in ended)
            for topic in created:
                await broker.metadata.find(topic, max_age=0)
                assert not (await send(records(topic, b"again", 1))).failures
    finally:
        await broker.close()
    written = [each.value() for topic in created for each in kafka.read(topic)]
    assert (written.count(b"refused"), written.count(b"mixed"), written.count(b"elected")) == (0, 2, 1)
    assert written.count(b"stalled") == sum(not isinstance(each, Unavailable) for each in ended)


def test_a_leader_is_killed(serve, kafka, registry):
    sidecar, topic = serve(), numbered_topic(kafka, registry)
    needs_all = numbered_topic(kafka, registry, config={"min.insync.replicas": 3})
    with Callers(sidecar, [topic]) as callers:
        callers.wait_until_served()
        leader = kafka.leader(topic)
        kafka.kill(leader)
        callers.wait_until_served()
        wait_for_successor(kafka, topic, leader)
        callers.wait_until_served()
        refused = post(sidecar, callers.note([needs_all] * 3))
    assert refused.status == 503
    assert "min.insync.replicas" in refused.results[0]["error"]
    callers.check(kafka, needs_all)
