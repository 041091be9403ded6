"""One question for the registry, whose answer can change at any time, and when to ask it again."""

import asyncio
import logging
import weakref
from collections.abc import Awaitable, Callable
from math import inf
from random import uniform
from time import monotonic

from msgspec import Struct

from sidecar import metrics
from sidecar.core import Schema, SchemaRef
from sidecar.errors import SidecarError, Unavailable
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

JITTER = 1.25  # a pause is up to this much longer, so that pods that started together drift apart
FREE_MISSES = 3  # of a pin, before backing off: its sender may be about to register it


class Timing(Struct, frozen=True):
    """In seconds."""

    patience: float = 2.0  # before the last answer stands in for a silent registry
    patience_in_outage: float = 0.1
    pin_max_age: float = 50.0
    first_backoff: float = 1.0  # after a miss or a failure; it triples with each one
    max_backoff: float = 50.0


class Lookup:
    def __init__(
        self, ref: SchemaRef, fetch: Callable[["Lookup"], Awaitable[Schema | None]], timing: Timing
    ) -> None:
        self.ref = ref
        self.schema: Schema | None = None
        self.seen = False  # whether `schema` is an answer; None then means that there is no such schema
        self.checked_at = -inf
        self.failure: SidecarError | None = None  # of the last fetch
        self._fetch = fetch
        self._timing = timing
        self._misses = 0  # fetches in a row that failed or found nothing
        self._running: asyncio.Future[None] | None = None
        self._next: asyncio.Future[None] | None = None
        self._started_at = 0.0  # of the newest fetch
        self._tried_at = -inf  # the start of the newest fetch that has ended
        self._silent_until = 0.0
        self._kept_within = inf  # the age at which a timer refreshes the answer
        self._timer: asyncio.TimerHandle | None = None
        self._used_at = -inf

    async def now(self, *, has_stand_in: bool) -> None:
        """Waits for a fetch that starts after this call. Raises if that fails with nothing to stand in."""
        await self._wait(self._next_fetch(), has_stand_in)

    async def within(self, max_age: float, *, has_stand_in: bool) -> None:
        """An answer in use is refreshed in the background, so only its first use, or after a lull, waits."""
        fresh = self._kept_within <= max_age or monotonic() - self._tried_at < self._pause(max_age)
        if fresh and (self.failure is None or (not self._refused and (has_stand_in or self._can_stand_in))):
            metrics.cache_lookups["hit",] += 1
            self._used_at = monotonic()
        else:
            await self._wait(self._running or self._next_fetch(), has_stand_in)
            if self.schema or not self.ref.pinned:  # a made-up pin must not cost calls of its own accord
                self._used_at = monotonic()
        if max_age < self._kept_within:
            self._kept_within = max_age
            self._set_timer()

    def learn(self, schema: Schema | None, as_of: float) -> None:
        if as_of >= self.checked_at:
            self.schema, self.seen, self.failure = schema, True, None
            self.checked_at = self._tried_at = as_of
            self._misses = 0 if schema else self._misses + 1
            self._set_timer()

    def expire(self, *, disproved: bool = False) -> None:
        """The next use waits for a fetch. A disproved answer does not stand in if that fails."""
        self._tried_at, self._kept_within = -inf, inf
        self.seen &= not disproved
        self._set_timer()

    @property
    def _refused(self) -> bool:
        """Whether the answer is a schema that we cannot write, so that no earlier answer may stand in."""
        return self.failure is not None and not isinstance(self.failure, Unavailable)

    @property
    def _can_stand_in(self) -> bool:
        """A pin that was missing may have been registered since, and a refusal would be taken as final."""
        return self.seen and (self.schema is not None or not self.ref.pinned)

    async def _wait(self, fetch: asyncio.Future[None], has_stand_in: bool) -> None:
        metrics.cache_lookups["miss",] += 1
        patience = None
        if has_stand_in or self._can_stand_in:
            patience = self._timing.patience_in_outage if self._is_silent() else self._timing.patience
        await asyncio.wait([fetch], timeout=patience)
        if not fetch.done():
            self._failed(Unavailable("the schema registry is slow to answer"))
        if self.failure is not None:
            if self._refused or not (has_stand_in or self._can_stand_in):
                raise self.failure.but()
            metrics.latest_fallbacks[()] += not self.ref.pinned

    def _is_silent(self) -> bool:
        """Judged by the registry's own pace. A caller's impatience must not keep an outage going."""
        now = monotonic()
        return now < self._silent_until or (
            self._running is not None and now - self._started_at > self._timing.patience
        )

    def _next_fetch(self) -> asyncio.Future[None]:
        """A fetch under way may already hold an old answer, so callers share the next one."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
            if self._running is None:
                spawn(self._run_fetches())
        return self._next

    async def _run_fetches(self) -> None:
        while self._next is not None:
            self._running, self._next = self._next, None
            started = self._started_at = monotonic()
            try:
                self.learn(await self._fetch(self), started)
            except Exception as error:
                if not isinstance(error, SidecarError):
                    metrics.background_failures[()] += 1
                    log.exception("a schema lookup failed")
                    error = Unavailable("the schema lookup failed", remedy="see the sidecar's log")
                self._failed(error.but())  # the copy has no traceback to keep the answer's body alive
                self._tried_at, self._misses = monotonic(), self._misses + 1
            ended, patience = monotonic(), self._timing.patience
            self._silent_until = ended + patience if ended - started > patience else 0.0
            self._running.set_result(None)
        self._running = None
        self._set_timer()

    def _failed(self, error: SidecarError) -> None:
        if self.failure is None and isinstance(error, Unavailable):
            log.warning(
                "cannot look up a schema, so the last one seen, if any, stands in: %s",
                error.message,
                extra={"fields": {"subject": self.ref.subject}},
            )
        if not (self._refused and isinstance(error, Unavailable)):
            self.failure = error

    def _pause(self, max_age: float) -> float:
        if not self._misses:
            return max_age
        backoffs = self._misses - (FREE_MISSES if self.ref.pinned and self.failure is None else 0)
        backoff = self._timing.first_backoff * 3.0 ** min(backoffs - 1, 20) if backoffs > 0 else 0
        return min(backoff, max_age, self._timing.max_backoff)

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._kept_within < inf and self._running is None:
            delay = self._tried_at + self._pause(self._kept_within) * uniform(1, JITTER) - monotonic()
            # Held weakly, so that a lookup that the cache evicts is freed and asks no more.
            refresh = weakref.WeakMethod(self._refresh)
            self._timer = asyncio.get_running_loop().call_later(max(delay, 0), _call_if_alive, refresh)

    def _refresh(self) -> None:
        if self._used_at >= min(self._tried_at, monotonic() - self._kept_within):
            self._next_fetch()
        else:
            self._kept_within = inf


def _call_if_alive(method: weakref.WeakMethod[Callable[[], None]]) -> None:
    if alive := method():
        alive()
