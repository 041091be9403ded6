import asyncio

import pytest

from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, Unavailable
from sidecar.schemas import latest as module
from sidecar.schemas.latest import Latest

OLD, NEW = (Schema(Format.AVRO, '"int"', version=version) for version in (1, 2))


class Source:
    def __init__(self, answer):
        self.answer, self.delay = answer, 0

    async def fetch(self):
        await asyncio.sleep(self.delay)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


async def test_one_failed_lookup_does_not_make_a_distant_registry_look_down():
    source = Source(OLD)
    latest = Latest("s", source.fetch)
    await latest.now(has_stand_in=False)
    source.answer = Unavailable("a blip")
    await latest.now(has_stand_in=False)
    assert latest.schema == OLD
    source.answer, source.delay = NEW, 2 * module.PATIENCE_IN_OUTAGE
    await latest.now(has_stand_in=False)
    assert latest.schema == NEW


async def test_a_silent_registry_is_waited_for_only_once(monkeypatch):
    monkeypatch.setattr(module, "PATIENCE", 0.05)
    source = Source(OLD)
    latest = Latest("s", source.fetch)
    await latest.now(has_stand_in=False)
    source.delay = 3600
    await latest.now(has_stand_in=False)
    await asyncio.sleep(0.02)
    waits, wait = [], asyncio.wait
    monkeypatch.setattr(asyncio, "wait", lambda on, timeout: waits.append(timeout) or wait(on, timeout=0))
    await latest.now(has_stand_in=False)
    assert (waits, latest.schema) == ([module.PATIENCE_IN_OUTAGE], OLD)


@pytest.mark.parametrize("before", [None, OLD])
async def test_a_version_that_we_cannot_write_is_not_passed_over(before):
    source = Source(before)
    latest = Latest("s", source.fetch)
    await latest.within(30, has_stand_in=False)
    for source.answer in (BadSchema("it has a rule"), Unavailable("down")):
        await latest._look_up()  # as the background refresh does
        with pytest.raises(Exception, match="it has a rule"):
            await latest.within(30, has_stand_in=False)
    source.answer = NEW
    await latest.within(30, has_stand_in=False)
    assert latest.schema == NEW
