"""The cells that can be measured, in named groups. Each group varies a factor or two of the base cell."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

PEERS = {
    "bento": "Bento",
    "connect": "Redpanda Connect",
    "light4j": "light-4j",
    "confluent": "Confluent REST Proxy",
}
JVM_PEERS = ("light4j", "confluent")
SCHEMA_FORMATS = ("avro", "jsonschema", "protobuf")
# Those of Bento and Connect: the body is one value or a value on each line, and is encoded or sent as it is.
BARE_ROUTES = ("value", "lines", "encode-value", "encode-lines")

Feature = Literal[
    "jwt",
    "tls",
    "audit",
    "mixed-keys",
    "dead-letter",
    "header",
    "ce-binary",
    "ce-structured",
    "encoded",
    "keyed",
    "spooled",
    "keyed-spooled",
]
_ACCESS = ("jwt", "tls", "audit")
_DURABILITY = ("keyed", "spooled", "keyed-spooled")
# These leave the values as they are, so they take turns with the same cell, and a peer, without them.
_ADDED_COSTS = _ACCESS + _DURABILITY


@dataclass(frozen=True)
class Cell:
    route: str = "light4j"
    format: str = "avro"
    batch: int = 100  # records in a request, or in a chunk of a stream
    shape: str = "flat"
    value_bytes: int | None = None  # of JSON, for the shape `text`
    broker: Literal["kafka", "pulsar"] = "kafka"
    feature: Feature | None = None
    lookup: Literal["pinned", "unpinned", "max-age"] | None = None  # set where the registry is behind a proxy
    registry_delay_ms: int = 0
    load: Literal["full", "lone", "half", "stream", "million", "startup"] = "full"

    @property
    def name(self) -> str:
        size = self.value_bytes
        parts = (
            self.broker != "kafka" and self.broker,
            self.route,
            self.format,
            not self.streams and self.batch,
            (f"{size // 1000}KB" if size >= 1000 else f"{size}B") if size else None,
            self.shape not in ("flat", "text") and self.shape,
            self.feature,
            self.lookup and f"{self.lookup}-{self.registry_delay_ms}ms",
            self.load != "full" and self.load,
        )
        return "-".join(str(part) for part in parts if part)

    @property
    def streams(self) -> bool:
        return self.load in ("stream", "million")

    @property
    def keyed(self) -> bool:
        return self.feature in ("keyed", "keyed-spooled")

    @property
    def spooled(self) -> bool:
        return self.feature in ("spooled", "keyed-spooled")

    @property
    def job(self) -> "Cell":
        """What is to be done, by whatever route. The servers of one job take turns, and are compared."""
        return replace(self, route="", feature=None if self.feature in _ADDED_COSTS else self.feature)

    def for_peer(self, kind: str) -> "Cell | None":
        """The same job on that peer's cheapest route. Peers run on Kafka, with the registry undelayed."""
        job = self.job
        if job.broker != "kafka" or job.feature or job.lookup or job.load == "million":
            return None
        if kind == "confluent":
            return replace(job, route="v3" if job.streams else "v2") if job.format != "string" else None
        if job.streams:
            return None
        if kind == "light4j":
            return replace(job, route="light4j")
        body = "value" if job.batch == 1 else "lines"
        return replace(job, route=f"encode-{body}" if job.format in SCHEMA_FORMATS else body)


def on_routes(*cells: Cell, routes: tuple[str, ...] = ("light4j", "v2")) -> list[Cell]:
    return [replace(cell, route=route) for cell in cells for route in routes]


def with_features(cells: list[Cell], *features: Feature) -> list[Cell]:
    """Each cell as it is, and then with each feature."""
    return [replace(cell, feature=feature) for cell in cells for feature in (None, *features)]


BASE = Cell()
SINGLE = Cell(batch=1)
PULSAR = Cell(broker="pulsar")
STREAM = Cell(route="v3", load="stream")
MILLION = Cell(route="v3", load="million")
JSON_SINGLE = Cell(format="json", batch=1)
LONE = Cell(batch=1, load="lone")
HEADLINE_ROUTES = ("light4j", "events")

_HEADLINE = (
    BASE,
    SINGLE,
    Cell(format="json"),
    JSON_SINGLE,
    Cell(format="jsonschema"),
    Cell(format="protobuf"),
)
_V3_SINGLES = on_routes(SINGLE, JSON_SINGLE, routes=("v3",))
_LARGE_VALUES = Cell(shape="text", value_bytes=10_000), Cell(shape="text", value_bytes=100_000, batch=10)
# Features are timed on other records than the headline's, to which the code is tuned.
_SMALL = Cell(shape="nested", batch=1)
_MANY = Cell(shape="nested", batch=1000)
_LARGE = Cell(shape="text", value_bytes=100_000, batch=1)
_ON_EACH_ROUTE = [
    *on_routes(_SMALL, _MANY, routes=("light4j", "v2", "events")),
    *on_routes(_SMALL, _LARGE, routes=("v3",)),
]
# These take no Idempotency-Key.
_IN_V3_GROUPS = [
    replace(cell, **how)
    for cell in (replace(_SMALL, batch=50), replace(_LARGE, batch=10))
    for how in ({"route": "v3-batch"}, {"route": "v3", "load": "stream"})
]

GROUPS = {
    "headline": on_routes(*_HEADLINE, routes=HEADLINE_ROUTES),
    "startup": [Cell(batch=1, load="startup")],
    "worst": [
        *_LARGE_VALUES,
        Cell(format="binary"),
        Cell(format="string"),
        Cell(format="json", batch=5000),
        *_V3_SINGLES,
        *(replace(cell, feature=feature) for cell in (BASE, SINGLE) for feature in ("audit", "tls")),
    ],
    "routes": [*on_routes(*_HEADLINE, routes=("v2",)), *_V3_SINGLES, STREAM, MILLION],
    "formats": [
        *on_routes(Cell(format="jsonschema", batch=1), Cell(format="protobuf", batch=1)),
        *on_routes(Cell(format="binary")),
        Cell(format="string"),
    ],
    "batches": on_routes(Cell(batch=5000), Cell(format="json", batch=5000)),
    "sizes": on_routes(*(Cell(shape="text", value_bytes=size) for size in (100, 1000)), *_LARGE_VALUES),
    "shapes": on_routes(
        *(Cell(format=format, shape=shape) for shape in ("nested", "unions") for format in SCHEMA_FORMATS)
    ),
    "latency": on_routes(LONE, Cell(batch=1, load="half"), Cell(load="half"), routes=HEADLINE_ROUTES),
    "access": with_features([BASE, SINGLE], *_ACCESS),
    "features": [
        *with_features(_ON_EACH_ROUTE + _IN_V3_GROUPS, "dead-letter", "header"),
        *with_features(on_routes(_SMALL, _LARGE, routes=("events",)), "ce-binary", "encoded"),
        *with_features(on_routes(_SMALL, _MANY, routes=("events",)), "ce-structured"),
    ],
    "durability": with_features(_ON_EACH_ROUTE, *_DURABILITY) + with_features(_IN_V3_GROUPS, "spooled"),
    "cache": [
        Cell(lookup=lookup, registry_delay_ms=delay)
        for lookup in ("pinned", "unpinned", "max-age")
        for delay in (0, 700)
    ],
    "pulsar": with_features([PULSAR, replace(PULSAR, batch=1), replace(PULSAR, format="json")], "mixed-keys"),
}
ALL = list(dict.fromkeys(cell for cells in GROUPS.values() for cell in cells))


def select(names: list[str]) -> list[Cell]:
    """Each name is a group, `all`, a cell or a pattern of cells. Raises KeyError if one matches nothing."""
    chosen = set()
    for name in names:
        cells = GROUPS.get(name) or [cell for cell in ALL if name == "all" or fnmatchcase(cell.name, name)]
        if not cells:
            raise KeyError(name)
        chosen.update(cells)
    # A cell at half load takes its rate from the same cell at full load.
    chosen.update([replace(cell, load="full") for cell in chosen if cell.load == "half"])
    return [cell for cell in ALL if cell in chosen]


def by_job(cells: list[Cell]) -> list[list[Cell]]:
    return [[cell for cell in cells if cell.job == job] for job in dict.fromkeys(cell.job for cell in cells)]
