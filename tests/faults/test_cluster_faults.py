"""One broker of three fails under load, with the sidecar's default timeouts."""

import pytest
from confluent_kafka import KafkaException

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
