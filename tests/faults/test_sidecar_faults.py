"""The sidecar is stopped, or its callers go away, under load, and every answer still holds."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import IsolationLevel

from tests.e2e.tallies import metric
from tests.faults.callers import BUSY_CALLERS, Callers, hang_up, post
from tests.faults.ledger import read_back
from tests.faults.topics import end_offsets, numbered_topic, wait_out_transactions
from tests.services.process import wait_until


def requests_of(stored):
    return {record.number[:2] for record in stored}


def unanswered(callers):
    return {(entry.caller, entry.request) for entry in callers.entries if entry.status is None}


def hold_requests_in_flight(sidecar, kafka):
    kafka.freeze()
    wait_until(lambda: metric(sidecar, "sidecar_requests_in_flight") > BUSY_CALLERS, "requests in flight")


def test_sigterm_answers_all_that_was_accepted(serve, kafka, topics):
    successor, sidecar = serve(), serve(delivery_timeout=60)
    with Callers(sidecar, topics) as callers:
        callers.wait_until_served()
        hold_requests_in_flight(sidecar, kafka)
        sidecar.send_signal(signal.SIGTERM)
        wait_until(lambda: sidecar.request("GET", "/ready").status == 500, "it to stop being ready")
        assert post(sidecar, callers.note(topics)).status == 503
        assert metric(sidecar, "sidecar_records_in_flight") > 0
        kafka.thaw()
        assert sidecar.wait() == 0
        callers.wait_for(None)
        callers.sidecar = successor
        callers.wait_until_served()
    assert callers.statuses() <= {200, 503, None}
    assert not unanswered(callers) & requests_of(callers.check(kafka))


def test_kill_loses_nothing_that_was_acknowledged(serve, kafka, topics):
    sidecars = [serve() for _ in range(3)]
    with Callers(sidecars[0], topics) as callers:
        for successor in sidecars[1:]:
            callers.wait_until_served()
            if successor is sidecars[-1]:  # once in full flow, and once with records surely in flight
                hold_requests_in_flight(callers.sidecar, kafka)
            callers.sidecar.kill()
            kafka.thaw()
            callers.wait_for(None, BUSY_CALLERS)
            callers.sidecar = successor
        callers.wait_until_served()
    callers.check(kafka)


def test_callers_hang_up(serve, kafka, topics):
    def send(sidecar, entry):
        if entry.request % 3 == 0:
            post(sidecar, entry)
        else:
            # Short of a byte, the body is not the whole request.
            hang_up(sidecar, entry, unsent_bytes=entry.request % 3 - 1)

    sidecar = serve()
    with Callers(sidecar, topics, send=send) as callers:
        callers.wait_until_served()
    gauges = [f"sidecar_{what}_in_flight" for what in ("requests", "records", "bytes")]
    wait_until(lambda: not any(metric(sidecar, gauge) for gauge in gauges), "their room to be given back")
    assert sidecar.terminate() == 0
    for entry in callers.entries:
        entry.atomic = True  # with a healthy broker, a sending that has begun is finished
    written = unanswered(callers) & requests_of(callers.check(kafka))
    assert {request % 3 for _, request in written} == {1}


def test_callers_hang_up_and_retry_with_an_idempotency_key(serve, kafka, topics):
    def send(sidecar, entry):
        key = {"Idempotency-Key": f"{entry.caller}-{entry.request}"}
        for _ in range(1 + entry.request % 2):
            hang_up(sidecar, entry, key)
        post(sidecar, entry, key)

    sidecar = serve(delivery_timeout=60)
    with Callers(sidecar, topics, send=send) as callers:
        callers.wait_until_served()
        hold_requests_in_flight(sidecar, kafka)  # so that retries meet first attempts that are still running
        kafka.thaw()
        callers.wait_until_served()
    assert callers.statuses() == {200}
    assert metric(sidecar, "sidecar_idempotent_replays_total") > 0
    callers.check(kafka)


def test_retries_without_a_key_fail_the_check(serve, kafka, topics):
    def send_twice(sidecar, entry):
        post(sidecar, post(sidecar, entry))

    with Callers(serve(), topics, send=send_twice) as callers:
        callers.wait_until_served(20)
    with pytest.raises(AssertionError, match="duplicated"):
        callers.check(kafka)


def test_kill_in_the_middle_of_atomic_requests(serve, kafka, registry, topics):
    admin, halted_topics = kafka.admin(), [numbered_topic(kafka, registry) for _ in range(2)]
    # This one sends full batches at once, and sits on the rest of a request.
    halting = serve(delivery_timeout=10, properties={"batch.num.messages": 10, "linger.ms": 9000})
    successor, sidecar = serve(), serve(delivery_timeout=10)
    with Callers(sidecar, topics, atomic=True) as callers, ThreadPoolExecutor() as pool:
        callers.wait_until_served(50)
        halted = callers.note([halted_topics[0]] * 200 + [halted_topics[1]] * 5, atomic=True)
        pool.submit(post, halting, halted)
        wait_until(
            lambda: end_offsets(admin, halted_topics, IsolationLevel.READ_UNCOMMITTED), "a first batch"
        )
        halting.kill()
        sidecar.kill()
        callers.wait_for(None)
        callers.sidecar = successor
        callers.wait_until_served(50)
        after = post(successor, callers.note(halted.topics, atomic=True))
    wait_out_transactions(kafka, topics + halted_topics)
    assert (halted.status, after.status) == (None, 200)
    reached_the_log = len(read_back(kafka, halted_topics, committed=False)) - len(after.topics)
    assert 0 < reached_the_log < len(halted.topics)
    assert (halted.caller, halted.request) not in requests_of(callers.check(kafka, *halted_topics))
