import asyncio

import pytest

from sidecar.backends.kafka import pacing
from sidecar.backends.kafka.pending import PendingSend
from sidecar.core import Messages

LINGER, BATCH_BYTES = 0.002, 1000


class Rig:
    """A pacer on a clock that moves only when told."""

    def __init__(self):
        self.now, self.handed = 100.0, []
        self.pacer = pacing.Pacer(self.handed.append, LINGER, BATCH_BYTES)

    async def add(self, records, topic="t", size=1, partitions=1):
        messages = Messages(topic, [None] * records, [b""] * records, size=size)
        send = PendingSend(messages, 0, self.now, asyncio.Future(), records, [], [-1] * records, {})
        self.pacer.add(send, partitions)
        await asyncio.sleep(0)
        return send

    async def finish(self, send):
        self.pacer.finished(send)
        await asyncio.sleep(0)


@pytest.fixture
async def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(pacing, "monotonic", lambda: rig.now)
    yield rig
    rig.pacer.close()


async def test_sends_join_during_the_linger_and_then_wait_in_order_for_the_answer(rig):
    first, joining = await rig.add(5), await rig.add(1)
    rig.now += 2 * LINGER
    late, later, elsewhere = await rig.add(9), await rig.add(1), await rig.add(1, topic="other")
    assert rig.handed == [first, joining, elsewhere]
    await rig.finish(first)
    assert rig.handed[3:] == [late]  # which is many again, and behind a send that has left
    await rig.finish(joining)
    assert rig.handed[3:] == [late, later]


@pytest.mark.parametrize(("records", "partitions"), [(4, 1), (20, 50)])
async def test_a_few_unconfirmed_records_hold_nothing_back(rig, records, partitions):
    first = await rig.add(records, partitions=partitions)
    rig.now += 2 * LINGER
    assert [first, await rig.add(100)] == rig.handed


async def test_what_would_not_fit_in_a_batch_waits(rig):
    first, second = await rig.add(5, size=600), await rig.add(5, size=600)
    assert rig.handed == [first]
    await rig.finish(first)
    assert rig.handed == [first, second]


async def test_a_stuck_send_holds_others_up_only_once(rig):
    stuck = await rig.add(5)
    rig.now += 2 * LINGER
    waiting = await rig.add(5)
    assert rig.handed == [stuck]
    rig.now += pacing.LONGEST_WAIT
    async with asyncio.timeout(30):
        while waiting not in rig.handed:
            await asyncio.sleep(0.01)
    assert [stuck, waiting, await rig.add(5)] == rig.handed
