"""One broker, or the registry, fails under load, and every answer still holds."""

from confluent_kafka.admin import NewPartitions

from tests.e2e.tallies import metric
from tests.faults.callers import Callers, post
from tests.faults.topics import numbered_topic, wait_out_transactions
from tests.services.process import wait_until


def test_the_broker_stops_and_returns(serve, kafka, registry, topics):
    sidecar, idle = serve(delivery_timeout=3), numbered_topic(kafka, registry)
    with Callers(sidecar, topics) as callers:

        def send_to_idle(atomic):
            return post(sidecar, callers.note([idle] * 3, atomic=atomic)).status

        callers.wait_until_served()
        wait_until(lambda: send_to_idle(atomic=True) == 200, "a transaction")
        # Kafka 4.3.1 can leave a transaction hanging for good if its only broker is killed in one.
        wait_out_transactions(kafka, [idle])
        kafka.kill()
        try:
            callers.wait_for(503)
            # Nothing on this topic has failed. Had the request been sent, it would wait and get a 504.
            assert send_to_idle(atomic=False) == 503
            assert send_to_idle(atomic=True) == 503
        finally:
            kafka.restart()
        callers.wait_until_served()
        wait_until(lambda: send_to_idle(atomic=True) == 200, "a transaction")
    wait_out_transactions(kafka, [idle])
    callers.check(kafka, idle)


def test_the_broker_freezes(serve, kafka, registry, topics):
    sidecar, atomic_topics = serve(delivery_timeout=3), [numbered_topic(kafka, registry) for _ in range(2)]
    with Callers(sidecar, topics) as plain, Callers(sidecar, atomic_topics, atomic=True) as atomic:
        plain.wait_until_served()
        atomic.wait_until_served(30)
        kafka.freeze()
        plain.wait_for(504)
        wait_until(lambda: atomic.statuses() & {503, 504}, "a transaction to fail")
        kafka.thaw()
        plain.wait_until_served()
        atomic.wait_until_served(30)
    plain.check(kafka)
    wait_out_transactions(kafka, atomic_topics)
    atomic.check(kafka)


def test_the_broker_freezes_holding_batches_of_mixed_ages(serve, kafka, topics):
    """As in any backlog. When a batch's oldest records time out, the others must not be written twice."""
    with Callers(serve(delivery_timeout=3, properties={"linger.ms": 2000}), topics[:1]) as callers:
        callers.wait_until_served(10)
        kafka.freeze()
        callers.wait_for(504)
        kafka.thaw()
        callers.wait_until_served(10)
    callers.check(kafka)


def test_the_registry_stops_and_returns(serve, kafka, registry, registry_proxy, topics):
    sidecar, unseen = serve(registry_url=registry_proxy.url), numbered_topic(kafka, registry)
    with Callers(sidecar, topics) as callers:
        callers.wait_until_served()
        registry_proxy.stop()
        callers.wait_until_served()
        assert metric(sidecar, "sidecar_latest_fallbacks_total") > 0
        assert post(sidecar, callers.note([topics[0], unseen])).status == 503
        registry_proxy.start()
        wait_until(lambda: post(sidecar, callers.note([topics[0], unseen])).status == 200, "the registry")
        callers.wait_until_served()
    assert callers.statuses() == {200}
    callers.check(kafka, unseen)


def test_a_topic_is_recreated_smaller_and_then_grows(serve, kafka, registry):
    sidecar, topic, admin = serve(), numbered_topic(kafka, registry), kafka.admin()
    with Callers(sidecar, [topic]) as before:
        before.wait_until_served()
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not (kafka.folder / "data-1" / f"{topic}-0").exists(), "the deletion")
    kafka.create_topic(topic, partitions=2)
    with Callers(sidecar, [topic]) as callers:
        callers.wait_until_served()
        admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
        # Bad requests name a partition that is not there, which has the sidecar count them again.
        wait_until(lambda: any(r.get("partition") == 3 for r in callers.entries[-1].results or ()), "growth")
    assert callers.statuses() <= {200, 500, 503}
    callers.check(kafka)
