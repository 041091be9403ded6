import asyncio
import time

import pytest

from sidecar import metrics
from sidecar.core import Format, Schema, SchemaRef
from sidecar.errors import BadSchema, Unavailable
from sidecar.schemas.lookup import Lookup, Timing

OLD, NEW = (Schema(Format.AVRO, '"int"', version=version) for version in (1, 2))


class Source:
    def __init__(self, answer):
        self.answer, self.delay, self.fetches = answer, 0, 0

    def lookup(self, version=None, **timing):
        return Lookup(SchemaRef(subject="s", version=version), self.fetch, Timing(**timing))

    async def fetch(self, _):
        self.fetches += 1
        await asyncio.sleep(self.delay)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


async def test_one_failed_lookup_does_not_make_a_distant_registry_look_down():
    source = Source(OLD)
    latest = source.lookup()
    await latest.now(has_stand_in=False)
    source.answer = Unavailable("a blip")
    await latest.now(has_stand_in=False)
    assert latest.schema == OLD
    source.answer, source.delay = NEW, 2 * Timing().patience_in_outage
    await latest.now(has_stand_in=False)
    assert latest.schema == NEW


async def test_a_silent_registry_is_waited_for_only_once():
    source = Source(OLD)
    latest = source.lookup(patience=0.05, patience_in_outage=3600)
    await latest.now(has_stand_in=False)
    source.delay = 3600
    await latest.now(has_stand_in=False)
    await asyncio.sleep(0.02)
    assert latest.schema == OLD
    with pytest.raises(TimeoutError):  # the other patience applies now, which this test has made endless
        await asyncio.wait_for(latest.now(has_stand_in=False), 0.2)


async def test_a_missing_subject_is_asked_for_less_and_less_often():
    source = Source(None)
    latest = source.lookup(first_backoff=0.01)
    started = time.monotonic()
    while source.fetches < 5:
        await latest.within(30, has_stand_in=False)
        await asyncio.sleep(0.001)
    assert time.monotonic() - started >= 0.39  # 0.01 + 0.03 + 0.09 + 0.27, less the clock's grain


async def test_a_missing_pin_is_found_once_registered_and_is_no_answer_in_an_outage():
    source = Source(None)
    pin = source.lookup(version=1)
    await pin.within(50, has_stand_in=False)
    await asyncio.sleep(0.01)
    source.answer = Unavailable("down")
    with pytest.raises(Unavailable):
        await pin.within(50, has_stand_in=False)
    source.answer = OLD
    await pin.within(50, has_stand_in=False)
    assert pin.schema == OLD


async def test_an_answer_out_of_use_is_not_refreshed_and_then_not_trusted():
    source = Source(OLD)
    pin = source.lookup(version=1)
    await pin.within(0.02, has_stand_in=False)
    for _ in range(10):  # in steps, so that each timer gets its turn on a busy machine too
        await asyncio.sleep(0.03)
    assert source.fetches == 2
    source.answer = NEW
    await pin.within(0.02, has_stand_in=False)
    assert pin.schema == NEW


async def test_a_fault_of_ours_is_counted_and_does_not_end_the_refreshing():
    source, before = Source(OLD), metrics.background_failures[()]
    pin = source.lookup(version=1)
    await pin.within(0.01, has_stand_in=False)
    source.answer = KeyError("a bug")
    async with asyncio.timeout(60):
        while metrics.background_failures[()] < before + 2:
            await pin.within(0.01, has_stand_in=False)
            await asyncio.sleep(0.001)
    assert pin.schema == OLD


@pytest.mark.parametrize("before", [None, OLD])
async def test_a_version_that_we_cannot_write_is_not_passed_over(before):
    source = Source(before)
    latest = source.lookup()
    await latest.within(30, has_stand_in=False)
    for source.answer in (BadSchema("it has a rule"), Unavailable("down")):
        await latest._next_fetch()  # as the background refresh does
        with pytest.raises(Exception, match="it has a rule"):
            await latest.within(30, has_stand_in=False)
    source.answer = NEW
    await latest.within(30, has_stand_in=False)
    assert latest.schema == NEW
