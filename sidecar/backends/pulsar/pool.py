"""The bounded set of producers, and the clock that gives each send its deadline."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any

from sidecar import metrics, tasks
from sidecar.backends.pulsar.metadata import Topic, within
from sidecar.backends.pulsar.pending import PendingSend
from sidecar.backends.pulsar.producer import PartitionProducer
from sidecar.backends.pulsar.window import SendWindow
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Schema
from sidecar.errors import Cause, Refused, Unavailable

# A lost connection must be noticed before the client reconnects by itself, which it does after 100 ms.
TICK_INTERVAL = 0.04

_Key = tuple[str, Schema | None]  # a partition's name, and the schema


class ProducerPool:
    def __init__(
        self, settings: PulsarSettings, open_handle: Callable[[Topic, int, Schema | None], Awaitable[Any]]
    ) -> None:
        self._settings = settings
        self._open_handle = open_handle
        self._window = SendWindow()
        self._producers: dict[_Key, PartitionProducer] = {}
        self._wanted: Counter[_Key] = Counter()  # by sends that are waiting for others to connect
        self._pending: dict[PendingSend, dict[int, PartitionProducer]] = {}
        self._ticking: asyncio.Task[None] | None = None
        self._stopped = False
        metrics.gauge("open_producers", "Pulsar producers that are open.", lambda: len(self._producers))

    async def connected(
        self, topic: Topic, partitions: set[int], schema: Schema | None, deadline: float
    ) -> dict[int, PartitionProducer]:
        """By partition, to be given to `queue` before the next await."""
        keys = {at: (topic.partition_name(at), schema) for at in partitions}
        found = {at: own for at, key in keys.items() if (own := self._producers.get(key)) and own.connected}
        if len(found) < len(keys):
            self._wanted.update(keys.values())
            try:
                found = self._find_or_add(topic, keys)
                # In an outage this fails with nothing sent, where a send would end with its outcome unknown.
                attempts = [producer.connect() for producer in found.values() if not producer.connected]
                await within(deadline, _all_succeed(attempts))
            finally:
                self._wanted -= Counter(keys.values())
        return found

    def queue(self, pending: PendingSend, producers: dict[int, PartitionProducer]) -> None:
        if self._stopped:
            pending.give_up("AlreadyClosed")
            return
        self._pending[pending] = producers
        now = monotonic()
        for group in pending.groups:
            producers[group.partition].add(pending, group, now)

    def forget(self, pending: PendingSend) -> None:
        """Frees its records now, and not at the next tick."""
        if pending.settled:
            self._pending.pop(pending, None)

    def stop(self) -> None:
        self._stopped = True
        if self._ticking:
            self._ticking.cancel()
        for producer in self._producers.values():
            producer.stop()
        for pending in self._pending:
            pending.give_up("the sidecar is shutting down")
        for producer in self._producers.values():
            producer.forget_settled()

    def _find_or_add(self, topic: Topic, keys: dict[int, _Key]) -> dict[int, PartitionProducer]:
        if self._stopped:
            raise _shutting_down()
        if len(keys) > self._settings.max_producers:
            raise Refused(
                f"the records go to {len(keys)} partitions, which is more than pulsar.max_producers",
                Cause.TOO_LARGE,
                remedy="raise it, or send fewer in each request",
            )
        missing = {at: key for at, key in keys.items() if key not in self._producers}
        self._make_room(len(self._producers) + len(missing) - self._settings.max_producers)
        if missing:
            topic.connection = self._connection_for(topic)
        for at, key in missing.items():
            open_handle = partial(self._open_handle, topic, at, key[1])
            self._producers[key] = PartitionProducer(topic, open_handle, self._window)
        self._ticking = self._ticking or tasks.repeat(TICK_INTERVAL, self._tick)
        return {at: self._producers[key] for at, key in keys.items()}

    def _connection_for(self, topic: Topic) -> int:
        """Topics share as little as they can, as the broker throttles one by not reading its connection."""
        taken = {producer.topic.name.full: producer.topic.connection for producer in self._producers.values()}
        load = Counter(taken.values())
        return taken.get(
            topic.name.full, min(range(self._settings.connections_per_broker), key=load.__getitem__)
        )

    def _make_room(self, count: int) -> None:
        if count <= 0:
            return
        idle = [key for key, producer in self._producers.items() if producer.idle and key not in self._wanted]
        if len(idle) < count:
            raise Refused("all of pulsar.max_producers are in use", Cause.BUSY, remedy="try again shortly")
        for key in sorted(idle, key=lambda key: self._producers[key].used_at)[:count]:
            self._producers.pop(key).disconnect()

    def _tick(self) -> None:
        now = monotonic()
        late: set[PartitionProducer] = set()
        for pending, producers in list(self._pending.items()):
            if now >= pending.deadline:
                pending.time_out()
                late.update(producers.values())
            self.forget(pending)
        for producer in late:
            producer.forget_settled()
        unused_since = now - self._settings.producer_idle_timeout
        for key, producer in list(self._producers.items()):
            if not producer.idle:
                producer.tick(now - self._settings.delivery_timeout / 2)
            elif key not in self._wanted and (
                not producer.connected
                or (producer.used_at < unused_since and not producer.topic.needs_producer)
            ):
                self._producers.pop(key).disconnect()


async def _all_succeed(attempts: list[asyncio.Task[None]]) -> None:
    """The attempts are shared, so they go on if this is cancelled."""
    if attempts:
        done, _ = await asyncio.wait(attempts, return_when=asyncio.FIRST_EXCEPTION)
        for attempt in done:
            if attempt.cancelled():
                raise _shutting_down()
            attempt.result()


def _shutting_down() -> Unavailable:
    return Unavailable("the sidecar is shutting down")
