"""What became of a run's requests, in memory that does not grow with their number."""

import math
from collections import Counter
from dataclasses import dataclass

_BUCKET_RATIO = 1.01  # so a percentile is at most 1% too high
_SHORTEST_SECONDS = 1e-6
_TIMELINE_POINTS = 100
_SHORTEST_INTERVAL_SECONDS = 0.5


class Latencies:
    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self._longest = 0.0

    def add(self, seconds: float) -> None:
        self._buckets[math.ceil(math.log(max(seconds, _SHORTEST_SECONDS), _BUCKET_RATIO))] += 1
        self._longest = max(self._longest, seconds)

    def percentile_ms(self, percent: float) -> float | None:
        """None if nothing was added."""
        remaining = round(self._buckets.total() * percent / 100, 6)
        for bucket, count in sorted(self._buckets.items()):
            remaining -= count
            if remaining <= 0:
                return 1000 * min(_BUCKET_RATIO**bucket, self._longest)
        return None


@dataclass
class Failed:
    first_error: str
    requests: int = 0


class Tally:
    """Only acknowledged requests have a latency and a place on the timeline."""

    def __init__(self, planned_seconds: float) -> None:
        self.acknowledged = 0
        self.latencies = Latencies()
        self.failures: dict[str, Failed] = {}  # by status, or by what came in place of one
        self.not_sent = 0  # due at a fixed rate, and still waiting their turn at the end
        self.interval_seconds = max(_SHORTEST_INTERVAL_SECONDS, planned_seconds / _TIMELINE_POINTS)
        self.timeline: Counter[int] = Counter()  # requests acknowledged in each interval
        self.seconds = 0.0
        self.cpu_seconds = 0.0  # the generator's own

    @property
    def failed(self) -> int:
        return sum(failure.requests for failure in self.failures.values())

    def succeed(self, at_seconds: float, latency_seconds: float) -> None:
        self.acknowledged += 1
        self.latencies.add(latency_seconds)
        self.timeline[int(at_seconds / self.interval_seconds)] += 1

    def fail(self, status: str, error: str) -> None:
        self.failures.setdefault(status, Failed(error)).requests += 1
