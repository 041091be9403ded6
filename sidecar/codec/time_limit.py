"""The CPU time that one value may take. Values are encoded on the event loop, where all else waits."""

from threading import local
from time import monotonic, thread_time

from sidecar.errors import Cause, InvalidValue


class TimeLimit(local):
    """Counts CPU time, so that a busy or throttled machine refuses no more than an idle one."""

    def __init__(self, seconds: float, work: str) -> None:
        self.seconds = seconds
        self._work = work
        self._deadline = self._safe_until = 0.0

    def start(self) -> None:
        self._deadline = thread_time() + self.seconds
        self._safe_until = monotonic() + self.seconds

    def check(self) -> float:
        """Seconds for which work may go on before the next check. Raises InvalidValue if there are none."""
        # The CPU clock is costly to read, and cannot run faster than the wall clock.
        if (left := self._safe_until - monotonic()) > 0:
            return left
        if (left := self._deadline - thread_time()) > 0:
            self._safe_until = monotonic() + left
            return left
        raise InvalidValue(
            f"{self._work} takes over {self.seconds} s of CPU, the limit for one value",
            remedy="split the value up",
            cause=Cause.TOO_LARGE,
        )
