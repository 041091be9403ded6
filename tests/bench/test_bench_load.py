import asyncio
from random import Random

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.bench.client import connect
from sidecar.bench.load import Load
from sidecar.bench.tally import Latencies


async def run_against(handler, load, bodies=(b"{}",), timeout=30):
    async with RawTestServer(handler) as server, connect({}, True, timeout) as session:
        return await load.run(session, server.make_url("/"), bodies)


def test_percentiles_are_at_most_one_percent_high():
    random, latencies = Random(0), Latencies()
    seconds = sorted(random.lognormvariate(-5, 1.5) for _ in range(10_000))
    for each in seconds:
        latencies.add(each)

    for percent, rank in ((50, 5000), (99, 9900), (99.9, 9990), (100, 10_000)):
        exact_ms = 1000 * seconds[rank - 1]
        assert exact_ms <= latencies.percentile_ms(percent) <= 1.01 * exact_ms
    assert Latencies().percentile_ms(50) is None


async def test_at_a_fixed_rate_a_slow_server_is_charged_for_the_requests_that_it_held_up():
    load, answered = Load(60, 1, rate=1000), 0

    async def slow(request):
        nonlocal answered
        await asyncio.sleep(0.05)
        answered += 1
        if answered == 6:
            load.stop()
        return web.Response()

    tally = await run_against(slow, load)

    assert tally.acknowledged == 6
    assert tally.latencies.percentile_ms(100) > 280  # due at 5 ms, and answered after six waits of 50
    assert tally.not_sent == pytest.approx(load.seconds * 1000 - 6, abs=1)


async def test_only_a_clean_200_counts():
    bodies = [b"good", b"hidden", b"busy", b"dropped"]
    load = Load(60, 1, rate=None)

    async def faulty(request):
        match await request.read():
            case b"good":
                return web.Response(text='{"offsets":[{"partition":0,"offset":1}]}')
            case b"hidden":
                return web.Response(text='{"offsets":[{"errorCode":50003,"error":"timed out"}]}')
            case b"busy":
                return web.json_response({"description": "too many\x1b[2J"}, status=429)
        load.stop()
        request.transport.abort()
        return web.Response()

    tally = await run_against(faulty, load, bodies)

    assert (tally.acknowledged, tally.timeline.total()) == (1, 1)
    assert {status: failed.requests for status, failed in tally.failures.items()} == {
        "200": 1,
        "429": 1,
        "no answer": 1,
    }
    assert tally.failures["429"].first_error == "too many [2J"
