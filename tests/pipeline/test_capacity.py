from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.config import Limits
from sidecar.errors import Cause, Refused
from sidecar.pipeline.capacity import MIB, Capacity, Reservation


def reserve(capacity, caller, topic, payload):
    reservation = capacity.admit()
    reservation.assign(caller, topic)
    try:
        reservation.grow(payload)
    except Refused:
        reservation.release()
        raise
    return reservation


def flood(capacity, caller, topic, payload=100_000):
    with pytest.raises(Refused, match="max_memory_bytes") as refusal:
        while True:
            reserve(capacity, caller, topic, payload)
    assert refusal.value.cause is Cause.BUSY


@pytest.mark.parametrize("caller", ["", "orders"])
def test_stalled_topics_leave_room_for_their_callers_other_topics(caller):
    capacity = Capacity(Limits())
    for topic in ("sick", "sicker"):
        flood(capacity, caller, topic)
    for _ in range(100):
        reserve(capacity, caller, "healthy", 1000)
    assert capacity.memory <= capacity.budget


def test_a_caller_that_floods_many_topics_leaves_room_for_another_on_the_same_topics():
    capacity = Capacity(Limits())
    for topic in range(5):
        flood(capacity, "greedy", topic)
    reserve(capacity, "modest", 0, MIB // 2)


def test_what_could_never_fit_is_too_large_until_the_one_setting_is_raised():
    with pytest.raises(Refused, match="max_memory_bytes") as refusal:
        reserve(Capacity(Limits()), "", "t", 50 * MIB)
    assert refusal.value.cause is Cause.TOO_LARGE
    reserve(Capacity(Limits(max_memory_bytes=400 * MIB)), "", "t", 50 * MIB)


def test_caches_count_against_the_budget():
    capacity = Capacity(Limits())
    reserve(capacity, "", "t", 30 * MIB).release()
    capacity.caches.append(lambda: 40 * MIB)
    with pytest.raises(Refused):
        reserve(capacity, "", "t", 30 * MIB)


@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.integers(0, 3), st.integers(0, 40 * MIB))))
def test_the_budget_is_never_passed_and_all_of_it_comes_back(asks):
    capacity, granted = Capacity(Limits()), []
    for ask in asks:
        with suppress(Refused):
            granted.append(reserve(capacity, *ask))
        assert capacity.memory <= capacity.budget
    for reservation in granted:
        reservation.assign("moved", "elsewhere")
        reservation.release()
    assert (capacity.memory, capacity.bytes, capacity.requests, capacity.held) == (0, 0, 0, {})


def test_a_large_request_waits_for_a_crowd_of_connections_that_really_fills_memory(monkeypatch):
    monkeypatch.setattr("sidecar.process.resident_bytes", lambda: 170 * MIB)
    capacity = Capacity(Limits())
    connections, request = Reservation(capacity), Reservation(capacity)
    request.assign("", "topic")
    connections.take(0, 0, 50 * MIB)
    with pytest.raises(Refused) as refusal:
        request.grow(10 * MIB)
    assert refusal.value.cause is Cause.BUSY
    connections.release()
    request.grow(10 * MIB)
    assert capacity.bytes == 10 * MIB


def test_spooling_needs_real_room_for_every_copy_that_it_will_make(monkeypatch):
    capacity = Capacity(Limits())
    request, other = (reserve(capacity, "", topic, size * MIB) for topic, size in (("a", 10), ("b", 2)))
    monkeypatch.setattr("sidecar.process.resident_bytes", lambda: 160 * MIB)
    with pytest.raises(Refused) as refusal:
        request.grow_for_spool()
    assert refusal.value.cause is Cause.BUSY
    other.release()
    request.grow_for_spool()
    assert capacity.memory == 40 * MIB
