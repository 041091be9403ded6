"""The bound on what the native client holds. It keeps kilobytes for each message until the broker answers."""

import asyncio
from collections.abc import Callable

from sidecar.backends.pulsar.batching import MAX_BATCH_MEMORY
from sidecar.backends.pulsar.client import guarded
from sidecar.backends.pulsar.metadata import Topic

WINDOW_BYTES = 16 * 1024 * 1024


class SendWindow:
    """A topic's share is a part of what is still free, so topics that are stuck never take all of it."""

    def __init__(self) -> None:
        self.used = 0
        self._blocked: dict[Callable[[], None], None] = {}

    def has_room(self, topic: Topic, held_by_producer: int, wanted: int) -> bool:
        # A producer's own bytes count more, so that a stuck partition leaves room for its topic's others.
        share = topic.unacknowledged_bytes + 3 * held_by_producer
        if share:
            return share < WINDOW_BYTES - self.used
        return wanted <= MAX_BATCH_MEMORY or self.used < 2 * WINDOW_BYTES  # any topic may have one batch out

    def take(self, topic: Topic, size: int) -> None:
        self.used += size
        topic.unacknowledged_bytes += size

    def release(self, topic: Topic, size: int) -> None:
        self.take(topic, -size)
        if self._blocked:
            first, *others = self._blocked
            self._blocked.clear()
            for resume in (*others, first):  # so that they take turns at being first
                asyncio.get_running_loop().call_soon(guarded, resume)

    def call_on_release(self, resume: Callable[[], None]) -> None:
        self._blocked[resume] = None
