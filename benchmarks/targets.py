"""The project's performance targets, each as a ratio of figures from one run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks import grid
from benchmarks.grid import BASE, MILLION, PULSAR, SINGLE, Cell
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US, Result, best

_EFFICIENCY = "records_per_cpu_second"
_FORMAT_NAMES = {"json": "Schemaless JSON", "jsonschema": "JSON Schema", "protobuf": "Protobuf"}

Ratio = tuple[float | None, str]  # None if a measurement failed; then the cell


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


def judge(results: list[Result]) -> list[Target]:
    return list(_Judge(results).targets())


class _Judge:
    def __init__(self, results: list[Result]) -> None:
        self._results = results

    def targets(self) -> Iterator[Target]:
        yield from self._throughput()
        yield from self._costs()
        yield from self._waits()
        yield from self._memory()

    def _throughput(self) -> Iterator[Target]:
        def ahead(what: str, times: int, cells: list[Cell]) -> Target:
            claim = f"{what}: records per CPU-second over the better peer's"
            return Target(claim, times, True, self._over_peers(cells, _EFFICIENCY))

        yield ahead("Avro, 100 a request", 3, grid.on_main_routes(BASE))
        yield ahead("Avro, 1 a request", 2, [*grid.on_main_routes(SINGLE), replace(SINGLE, route="v3")])
        json_single = replace(SINGLE, format="json")
        yield ahead(
            "Schemaless JSON, 1 a request",
            2,
            [*grid.on_main_routes(json_single), replace(json_single, route="v3")],
        )
        for format, name in _FORMAT_NAMES.items():
            yield ahead(f"{name}, 100 a request", 2, grid.on_main_routes(Cell(format=format)))
        yield ahead("Every cell", 1, [cell for cell in grid.ALL if cell.load in ("full", "stream")])
        pinned = Cell(lookup="pinned")
        yield Target(
            "Pinned, with the registry delayed 700 ms: records a second over those with no delay",
            0.95,
            True,
            self._ratio((replace(pinned, registry_delay_ms=700), US), (pinned, US), "records_per_second"),
        )
        yield Target(
            "Pulsar, 100 a request: records a second over a bare pulsar-client loop's",
            0.7,
            True,
            self._ratio((PULSAR, US), (PULSAR, BARE_PRODUCER), "records_per_second"),
        )

    def _costs(self) -> Iterator[Target]:
        def cost(claim: str, bound: float, cell: Cell, other: tuple[Cell, str]) -> Target:
            ratios = [(ratio, cell.name) for ratio, _ in self._ratio(other, (cell, US), _EFFICIENCY)]
            return Target(claim, bound, False, ratios)

        for bound, goal in ((5, "floor"), (3.3, "goal")):
            claim = f"Avro, 100 a request: CPU per record over a bare producer's ({goal})"
            yield cost(claim, bound, BASE, (BASE, BARE_PRODUCER))
        for bound, goal in ((2.5, "floor"), (1.8, "goal")):
            yield cost(
                f"Avro, 1 a request: CPU over a bare echo's ({goal})", bound, SINGLE, (SINGLE, BARE_ECHO)
            )
        for format, bound in (("jsonschema", 1.25), ("protobuf", 1.5)):
            claim = f"{_FORMAT_NAMES[format]}, 100 a request: CPU per record over Avro's"
            yield cost(claim, bound, Cell(format=format), (BASE, US))
        yield cost(
            "A million records in one stream: CPU per record over a batch of 100", 2, MILLION, (BASE, US)
        )

    def _waits(self) -> Iterator[Target]:
        for claim, bound, load, figure in (
            ("A lone caller's median latency over the better peer's", 1, "lone", "p50_ms"),
            ("p99 at half the better peer's top rate, over the better peer's", 1, "half", "p99_ms"),
            (
                "Time from launch to a first record over the quicker peer's",
                1 / 3,
                "startup",
                "startup_seconds",
            ),
        ):
            cells = [cell for cell in grid.ALL if cell.load == load]
            yield Target(claim, bound, False, self._over_peers(cells, figure))

    def _memory(self) -> Iterator[Target]:
        loaded = [r for cell in grid.on_main_routes(BASE, SINGLE) if (r := best(self._results, cell, US))]
        for megabytes, goal in ((80, "floor"), (70, "goal")):
            ratios = [(result.peak_mb / megabytes, result.cell.name) for result in loaded]
            yield Target(f"Avro at full load: peak memory over {megabytes} MB ({goal})", 1, False, ratios)
        million = best(self._results, MILLION, US)
        yield Target(
            "A million records in one stream: peak memory over that for 100,000",
            1.1,
            False,
            [(million.peak_mb / million.warm_up_peak_mb, MILLION.name)] if million else [],
        )

    def _over_peers(self, cells: list[Cell], figure: str) -> list[Ratio]:
        return [
            ratio
            for cell in cells
            for kind in grid.PEER_ROUTES
            for ratio in self._ratio((cell, US), (cell, kind), figure)
        ]

    def _ratio(self, over: tuple[Cell, str], under: tuple[Cell, str], figure: str) -> list[Ratio]:
        """Empty unless both were tried."""
        if not {(result.cell, result.server) for result in self._results} >= {over, under}:
            return []
        first, second = best(self._results, *over), best(self._results, *under)
        return [
            (getattr(first, figure) / getattr(second, figure) if first and second else None, over[0].name)
        ]
