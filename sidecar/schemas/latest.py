"""One subject's latest version, which anyone can change at any time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from sidecar import metrics
from sidecar.core import Schema
from sidecar.errors import SidecarError, Unavailable
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

PATIENCE = 2.0  # seconds before the last answer stands in for a silent registry
PATIENCE_IN_OUTAGE = 0.1
RECHECK_INTERVAL = 0.8  # so that a new subject is in use within a second
WATCHED_FOR = 60.0  # after its last use, a missing subject is still rechecked


class Latest:
    def __init__(self, subject: str, fetch: Callable[[], Awaitable[Schema | None]]) -> None:
        self.schema: Schema | None = None
        self.seen = False  # whether `schema` is an answer; None then means that the subject is missing
        self.checked_at = 0.0
        self._subject = subject
        self._fetch = fetch
        self._failure: SidecarError | None = None
        self._next: asyncio.Future[None] | None = None
        self._looking = False
        self._started_at = 0.0  # of the newest lookup
        self._silent_until = 0.0
        self._watching = False
        self._used_at = 0.0

    async def now(self, *, has_stand_in: bool) -> None:
        """Waits for a lookup that starts after this call. Raises if that fails with nothing to stand in."""
        metrics.cache_lookups["miss",] += 1
        silent = self._is_silent()
        lookup = self._look_up()
        patience = None
        if self.seen or has_stand_in:
            patience = PATIENCE_IN_OUTAGE if silent else PATIENCE
        await asyncio.wait([lookup], timeout=patience)
        if not lookup.done():
            self._failed(Unavailable("the schema registry is slow to answer"))
        if self._failure is not None:
            if patience is None or self._refused:
                raise SidecarError(self._failure.message, self._failure.cause)
            metrics.latest_fallbacks[()] += 1

    async def within(self, max_age: float, *, has_stand_in: bool) -> None:
        """Waits only if nothing usable is known; what has aged is refreshed in the background."""
        self._used_at = monotonic()
        if self._refused or (self.schema is None and not self._watching):
            await self.now(has_stand_in=has_stand_in)
            if self.schema is None and not self._watching:
                self._watching = True
                spawn(self._watch())
            return
        metrics.cache_lookups["hit",] += 1
        if self.schema is not None and self._used_at - self.checked_at > max_age and not self._looking:
            self._look_up()

    @property
    def _refused(self) -> bool:
        """Whether the latest version is one that we cannot write, so that no earlier answer may stand in."""
        return self._failure is not None and not isinstance(self._failure, Unavailable)

    def _is_silent(self) -> bool:
        """Judged by the registry's own pace. A caller's impatience must not keep an outage going."""
        now = monotonic()
        return now < self._silent_until or (self._looking and now - self._started_at > PATIENCE)

    def _look_up(self) -> asyncio.Future[None]:
        """A lookup under way may already hold an old answer, so callers share the next one."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
            if not self._looking:
                self._looking, self._started_at = True, monotonic()
                spawn(self._run_lookups())
        return self._next

    async def _run_lookups(self) -> None:
        while self._next is not None:
            lookup, self._next = self._next, None
            started = self._started_at = monotonic()
            try:
                self.schema = await self._fetch()
                self.seen, self.checked_at, self._failure = True, started, None
            except SidecarError as error:
                self._failed(error)
            except Exception:
                log.exception("a schema lookup failed")
                self._failed(Unavailable("the schema lookup failed; see the sidecar's log"))
            ended = monotonic()
            self._silent_until = ended + PATIENCE if ended - started > PATIENCE else 0.0
            lookup.set_result(None)
        self._looking = False

    async def _watch(self) -> None:
        while self.schema is None and monotonic() - self._used_at < WATCHED_FOR:
            await asyncio.sleep(RECHECK_INTERVAL)
            await self._look_up()
        self._watching = False

    def _failed(self, error: SidecarError) -> None:
        if self._failure is None and isinstance(error, Unavailable):
            log.warning(
                "cannot look up the latest schema, so the last one seen, if any, stands in: %s",
                error.message,
                extra={"fields": {"subject": self._subject}},
            )
        if not (self._refused and isinstance(error, Unavailable)):
            self._failure = error
