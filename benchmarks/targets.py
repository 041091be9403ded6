"""The project's performance targets, each as a ratio of figures from one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from benchmarks.grid import BASE, GROUPS, HEADLINE_ROUTES, JSON_SINGLE, LONE, SINGLE, Cell, on_routes
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US, Result, best, best_peer, rivals

_FORMAT_NAMES = {
    "avro": "Avro",
    "json": "Schemaless JSON",
    "jsonschema": "JSON Schema",
    "protobuf": "Protobuf",
}
_MAX_MB = 70

Ratio = tuple[float | None, str]  # None if a measurement failed; then the cell
Cost = Callable[[Result], float]


@dataclass(frozen=True)
class Target:
    claim: str
    bound: float
    at_least: bool
    ratios: list[Ratio]  # the worst of them counts

    @property
    def worst(self) -> Ratio | None:
        return (min if self.at_least else max)((r for r in self.ratios if r[0] is not None), default=None)

    @property
    def misses(self) -> list[Ratio]:
        found = [(ratio, cell) for ratio, cell in self.ratios if ratio is not None]
        return [r for r in found if (r[0] < self.bound if self.at_least else r[0] > self.bound)]

    @property
    def verdict(self) -> str:
        if self.misses:
            return "missed"
        if any(ratio is None for ratio, _ in self.ratios):
            return "incomplete"
        return "met" if self.ratios else "not measured"


def judge(results: list[Result], baseline: str | None = None) -> list[Target]:
    """`baseline` names the server whose latency ours must keep."""

    def ahead(what: str, times: float, cells: list[Cell]) -> Target:
        ratios = [ratio for cell in cells for ratio in _over_best_peer(results, cell)]
        return Target(f"{what}: records per CPU-second over the best peer's", times, True, ratios)

    def costs(claim: str, bound: float, cells: list[Cell], other: str | None, cost: Cost) -> Target:
        ratios = [ratio for cell in cells for ratio in _cost_over(results, cell, other, cost)]
        return Target(claim, bound, False, ratios)

    singles = on_routes(SINGLE, JSON_SINGLE, routes=HEADLINE_ROUTES)
    peaks = [
        (None if result.error else result.peak_mb / _MAX_MB, result.cell.name)
        for result in results
        if result.server == US and result.cell in GROUPS["headline"]
    ]
    return [
        ahead("1 a request (goal)", 2, singles),
        ahead("1 a request (floor)", 1.5, singles),
        costs("1 a request: CPU over a bare echo's", 1.2, [SINGLE, JSON_SINGLE], BARE_ECHO, _cpu),
        *(
            ahead(
                f"{name}, 100 a request",
                3.5 if format == "avro" else 2,
                on_routes(Cell(format=format), routes=HEADLINE_ROUTES),
            )
            for format, name in _FORMAT_NAMES.items()
        ),
        costs("Avro, 100 a request: CPU per record over a bare producer's", 2.6, [BASE], BARE_PRODUCER, _cpu),
        ahead("The group `worst`", 1.5, GROUPS["worst"]),
        Target(f"The headline cells: peak memory over {_MAX_MB} MB", 1, False, peaks),
        costs(
            "A lone caller's median latency over the baseline's", 1, [LONE], baseline, attrgetter("p50_ms")
        ),
    ]


def _cpu(result: Result) -> float:
    return 1 / result.records_per_cpu_second


def _over_best_peer(results: list[Result], cell: Cell) -> Iterator[Ratio]:
    """Nothing unless we and a peer were tried. A peer that failed might have been the best."""
    peers = rivals(results, cell)
    if peers and _tried(results, cell, US):
        ours, theirs = best(results, cell, US), best_peer(results, cell)
        if ours and theirs:
            yield ours.records_per_cpu_second / theirs.records_per_cpu_second, cell.name
        if not ours or any(peer.error for peer in peers):
            yield None, cell.name


def _cost_over(results: list[Result], cell: Cell, other: str | None, cost: Cost) -> Iterator[Ratio]:
    """Nothing unless both were tried."""
    if _tried(results, cell, US) and _tried(results, cell, other):
        ours, theirs = best(results, cell, US), best(results, cell, other)
        yield cost(ours) / cost(theirs) if ours and theirs else None, cell.name


def _tried(results: list[Result], cell: Cell, server: str | None) -> bool:
    return any((result.cell, result.server) == (cell, server) for result in results)
