"""The metrics that several packages share. One that has its own declares it with `counter` or `gauge`.

Counting is a dict update on the event loop; prometheus_client, which costs ten times that, only renders.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client import Metric

Counts = defaultdict[tuple[str | int, ...], int]

_counters: list[tuple[str, str, tuple[str, ...], Counts]] = []
_gauges: dict[str, tuple[str, Callable[[], float]]] = {}
_labelled_gauges: dict[str, tuple[str, str, Callable[[], dict[str, float]]]] = {}


def counter(name: str, help: str, *labels: str) -> Counts:
    counts: Counts = defaultdict(int)
    _counters.append((name, help, labels, counts))
    return counts


def gauge(name: str, help: str, read: Callable[[], float]) -> None:
    _gauges[name] = help, read


def labelled_gauge(name: str, help: str, label: str, read: Callable[[], dict[str, float]]) -> None:
    _labelled_gauges[name] = help, label, read


requests = counter("requests", "HTTP requests answered.", "route", "status")
records_resent = counter(
    "records_resent",
    "Records sent again after another request's record got their batch refused, or a sign-in failed.",
)
cache_lookups = counter("schema_cache_lookups", "Schema choices, by whether they waited.", "result")
registry_calls = counter("registry_calls", "Calls to the schema registry.", "outcome")
latest_fallbacks = counter("latest_fallbacks", "Times an outage made an older schema stand in for latest.")
broker_errors = counter("broker_errors", "Connection and producer errors.", "error")
idempotent_replays = counter("idempotent_replays", "Retries answered from an earlier attempt.")
audit_dropped = counter("audit_dropped", "Audit records that could not be written.")
log_lines_dropped = counter("log_lines_dropped", "Log lines that standard error did not take.")
background_failures = counter("background_failures", "Faults in work that no request waits for.")

_LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
_latency_counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_LATENCY_BOUNDS) + 1))
_latency_sums: defaultdict[str, float] = defaultdict(float)


def count_request(route: str, status: int, seconds: float) -> None:
    requests[route, status] += 1
    _latency_counts[route][bisect_left(_LATENCY_BOUNDS, seconds)] += 1
    _latency_sums[route] += seconds


class _Collector:
    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import ProcessCollector, core

        for name, help, labels, counts in _counters:
            family = core.CounterMetricFamily(f"sidecar_{name}", help, labels=labels)
            for values, count in (counts if labels else {(): counts[()]}).items():
                present = {label: text for label, text in zip(labels, map(str, values), strict=True) if text}
                family.add_sample(f"sidecar_{name}_total", present, count)
            yield family
        for name, (help, read) in _gauges.items():
            yield core.GaugeMetricFamily(f"sidecar_{name}", help, read())
        for name, (help, label, read_all) in _labelled_gauges.items():
            gauges = core.GaugeMetricFamily(f"sidecar_{name}", help, labels=[label])
            for value, reading in read_all().items():
                gauges.add_metric([value], reading)
            yield gauges
        latency = core.HistogramMetricFamily("sidecar_request_seconds", "Time to answer.", labels=["route"])
        bounds = [*map(str, _LATENCY_BOUNDS), "+Inf"]
        for route, buckets in _latency_counts.items():
            latency.add_metric(
                [route], list(zip(bounds, accumulate(buckets), strict=True)), _latency_sums[route]
            )
        yield latency
        yield from ProcessCollector(registry=None).collect()


def render() -> bytes:
    from prometheus_client import generate_latest

    return generate_latest(_Collector())
