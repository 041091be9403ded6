"""Posts ready bodies for a time: as fast as they are answered, or on a schedule."""

import asyncio
import math
import time
from collections.abc import Sequence
from itertools import cycle

import aiohttp
from yarl import URL

from sidecar.bench.client import error_text
from sidecar.bench.tally import Tally
from sidecar.http_client import explain


class Load:
    """With a `rate`, in requests a second, `concurrency` only caps what is in flight."""

    def __init__(self, seconds: float, concurrency: int, rate: float | None) -> None:
        self.seconds = seconds
        self.concurrency = concurrency
        self.rate = rate
        self.tally = Tally(seconds)
        self._slots = asyncio.Semaphore(concurrency)
        self._started = 0.0

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def stop(self) -> None:
        """No more is sent. What is in flight is still awaited and counted."""
        self.seconds = min(self.seconds, self.elapsed)

    async def run(self, session: aiohttp.ClientSession, url: URL, bodies: Sequence[bytes]) -> Tally:
        self._started, cpu_before = time.perf_counter(), time.process_time()
        async with asyncio.TaskGroup() as requests:
            for sent, body in enumerate(cycle(bodies)):
                due = await self._turn(sent)
                if due is None:
                    if self.rate:
                        self.tally.not_sent = max(0, math.ceil(round(self.seconds * self.rate, 6)) - sent)
                    break
                requests.create_task(self._post(session, url, body, due))
        self.tally.seconds = max(self.seconds, self.elapsed)
        self.tally.cpu_seconds = time.process_time() - cpu_before
        return self.tally

    async def _turn(self, sent: int) -> float | None:
        """Waits until the next request may go, and gives the time that its latency counts from."""
        await self._slots.acquire()
        if self.elapsed >= self.seconds:
            return None
        if self.rate is None:
            return self.elapsed
        # Counting from the schedule charges a stalled server for the requests that it held up.
        due = sent / self.rate
        if due < self.seconds and (early := due - self.elapsed) > 0:
            await asyncio.sleep(early)
        return min(due, self.elapsed) if due < self.seconds else None  # a timer may fire a little early

    async def _post(self, session: aiohttp.ClientSession, url: URL, body: bytes, due: float) -> None:
        try:
            async with session.post(url, data=body, allow_redirects=False) as reply:
                answer = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.tally.fail("timeout" if isinstance(error, TimeoutError) else "no answer", explain(error))
        else:
            # light-4j's own sidecar answers 200 for records that failed.
            if reply.status in (200, 202) and b'"errorCode"' not in answer:
                now = self.elapsed
                self.tally.succeed(now, now - due)
            else:
                self.tally.fail(str(reply.status), error_text(answer))
        finally:
            self._slots.release()
