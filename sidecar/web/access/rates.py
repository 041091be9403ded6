"""A limit on how fast each caller may send."""

import math
from collections.abc import Callable
from time import monotonic

from sidecar.errors import Cause, Refused

MAX_CALLERS = 10_000
BURST_SECONDS = 1.0


class OverRate(Refused):
    def __init__(self, what: str, per_second: float, retry_after: int) -> None:
        super().__init__(
            f"this caller is over auth.rate_limit.{what}_per_second ({per_second:g}); nothing was "
            f"written, so send the request again in {retry_after} s",
            Cause.BUSY,
        )
        self.retry_after = retry_after


class RateLimiter:
    """A caller that is not in debt may send any amount, and then waits it off.

    Asking for the whole amount up front would refuse a large request for ever, or starve it among small ones.
    """

    def __init__(self, what: str, per_second: float, clock: Callable[[], float] = monotonic) -> None:
        self._what = what
        self._per_second = per_second
        self._clock = clock
        self._credit_seconds = max(0.0, BURST_SECONDS - 0.999 / per_second)
        self._paid_at: dict[str, float] = {}  # by caller, the least recently charged first

    @classmethod
    def of(cls, what: str, per_second: float | None) -> "RateLimiter | None":
        return None if per_second is None else cls(what, per_second)

    def charge(self, caller: str, count: int) -> None:
        now = self._clock()
        paid_at = max(now, self._paid_at.get(caller, now))
        wait = paid_at - now - self._credit_seconds
        if wait > 0:
            raise OverRate(self._what, self._per_second, math.ceil(wait))
        self._paid_at.pop(caller, None)
        if len(self._paid_at) >= MAX_CALLERS:
            del self._paid_at[next(iter(self._paid_at))]
        self._paid_at[caller] = paid_at + count / self._per_second
