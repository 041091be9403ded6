"""What a run found."""

from dataclasses import dataclass

from benchmarks.grid import PEERS, Cell

US = "sidecar"
BARE_PRODUCER = "bare producer"
BARE_ECHO = "bare echo"


class MeasurementError(Exception):
    """A server refused or lost records, so its figures would mean nothing."""


@dataclass
class Result:
    cell: Cell
    server: str  # US, a baseline, a limit, or a kind of peer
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
        return self.server in PEERS

    @property
    def score(self) -> float:
        """The figure that the cell is about, signed so that more is better."""
        cost = {"lone": self.p50_ms, "half": self.p99_ms, "startup": self.startup_seconds}.get(self.cell.load)
        return self.records_per_cpu_second if cost is None else -cost


def best(results: list[Result], cell: Cell, server: str) -> Result | None:
    """Where several peers of a kind were measured, the better one counts."""
    return _best([result for result in results if (result.cell, result.server) == (cell, server)])


def rivals(results: list[Result], cell: Cell) -> list[Result]:
    """What the peers made of the cell's job, each on its own route, failures included."""
    return [result for result in results if result.is_peer and result.cell.job == cell.job]


def best_peer(results: list[Result], cell: Cell) -> Result | None:
    return _best(rivals(results, cell))


def _best(results: list[Result]) -> Result | None:
    return max((r for r in results if not r.error), key=lambda result: result.score, default=None)
