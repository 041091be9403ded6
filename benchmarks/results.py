"""What a run found."""

from dataclasses import dataclass

from benchmarks.grid import PEER_ROUTES, Cell

US = "sidecar"
BARE_PRODUCER = "bare producer"
BARE_ECHO = "bare echo"


class MeasurementError(Exception):
    """A server refused or lost records, so its figures would mean nothing."""


@dataclass
class Result:
    cell: Cell
    server: str  # US, a limit, or a kind of peer
    url: str | None = None  # tells apart two peers of one kind
    error: str | None = None
    records: int | None = None
    records_per_cpu_second: float | None = None
    records_per_second: float | None = None
    cores: float | None = None
    connections: int | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    peak_mb: float | None = None
    warm_up_peak_mb: float | None = None
    startup_seconds: float | None = None

    @property
    def is_peer(self) -> bool:
        return self.server in PEER_ROUTES

    @property
    def score(self) -> float:
        """The figure that the cell is about, signed so that more is better."""
        cost = {"lone": self.p50_ms, "half": self.p99_ms, "startup": self.startup_seconds}.get(self.cell.load)
        return self.records_per_cpu_second if cost is None else -cost


def best(results: list[Result], cell: Cell, server: str) -> Result | None:
    """Where several peers of a kind were measured, the better one counts."""
    found = [
        result for result in results if (result.cell, result.server, result.error) == (cell, server, None)
    ]
    return max(found, key=lambda result: result.score, default=None)
