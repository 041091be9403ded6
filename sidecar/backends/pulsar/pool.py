"""The bounded set of open producers."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import monotonic

from sidecar import metrics
from sidecar.backends.pulsar.client import Client
from sidecar.backends.pulsar.producer import PartitionProducer
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Schema
from sidecar.errors import Cause, Refused
from sidecar.tasks import SingleFlight

# The client reconnects after 100 ms, and that would create a topic that was deleted under it.
TICK_INTERVAL = 0.04

_Key = tuple[str, Schema | None]  # a partition's name, and the schema


class ProducerPool:
    def __init__(self, client: Client, settings: PulsarSettings) -> None:
        self._client = client
        self._settings = settings
        self._open: dict[_Key, PartitionProducer] = {}
        self._openings: SingleFlight[PartitionProducer] = SingleFlight()
        self._opening = 0
        self._wanted: Counter[_Key] = Counter()  # by requests that are waiting for others to open
        self._timer: asyncio.TimerHandle | None = None
        metrics.gauge("open_producers", "Pulsar producers that are open.", lambda: len(self._open))

    async def ready(
        self, names: dict[int, str], schema: Schema | None, confirm: Callable[[], Awaitable[None]]
    ) -> dict[int, PartitionProducer]:
        """By partition, to be used before the next await. `confirm` is awaited before any is opened."""
        found = {at: producer for at, name in names.items() if (producer := self._open.get((name, schema)))}
        if len(found) == len(names) and all(producer.connected for producer in found.values()):
            return found
        if len(names) > self._settings.max_producers:
            raise Refused(
                f"the records go to {len(names)} partitions, which is more than pulsar.max_producers",
                Cause.TOO_LARGE,
                remedy="raise it, or send fewer in each request",
            )
        await confirm()  # in an outage this fails at once, where a send would time out
        keys = [(name, schema) for name in names.values()]
        self._sweep(keys)
        self._wanted.update(keys)
        try:
            openings = [self._openings.run(key, partial(self._open_producer, key)) for key in keys]
            outcomes = await asyncio.gather(*openings, return_exceptions=True)
        finally:
            self._wanted -= Counter(keys)
        for at, outcome in zip(names, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                raise outcome
            found[at] = outcome
        return found

    def stop(self) -> None:
        """Closing the client closes the producers, and it logs an error for each that is closing already."""
        if self._timer:
            self._timer.cancel()

    async def _open_producer(self, key: _Key) -> PartitionProducer:
        if key in self._open:
            return self._open[key]
        if len(self._open) + self._opening >= self._settings.max_producers:
            self._make_room()
        self._opening += 1
        try:
            producer = self._open[key] = PartitionProducer(await self._client.open_producer(*key))
        finally:
            self._opening -= 1
        self._keep_ticking()
        return producer

    def _make_room(self) -> None:
        idle = [key for key, producer in self._open.items() if producer.idle and key not in self._wanted]
        if not idle:
            raise Refused("all of pulsar.max_producers are in use", Cause.BUSY, remedy="try again shortly")
        self._open.pop(min(idle, key=lambda key: self._open[key].used_at)).close()

    def _sweep(self, keys: Iterable[_Key]) -> None:
        stale_before = monotonic() - self._settings.producer_idle_timeout
        for key in keys:
            producer = self._open.get(key)
            if producer is None:
                continue
            unused = producer.idle and key not in self._wanted
            if producer.closed or (unused and (producer.used_at < stale_before or not producer.connected)):
                self._open.pop(key).close()

    def _keep_ticking(self) -> None:
        if self._open and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(TICK_INTERVAL, self._tick)

    def _tick(self) -> None:
        self._timer = None
        overdue_before = monotonic() - self._settings.delivery_timeout
        for producer in self._open.values():
            if not producer.idle:
                producer.tick(overdue_before)
        self._sweep(list(self._open))
        self._keep_ticking()
