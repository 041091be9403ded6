"""The cells that can be measured, in named groups. Each group varies a factor or two of the base cell."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

# The routes that each kind of peer serves; the first is its main one.
PEER_ROUTES = {"light4j": ("light4j",), "confluent": ("v2", "v3")}
SCHEMA_FORMATS = ("avro", "jsonschema", "protobuf")
_MAIN_ROUTES = tuple(routes[0] for routes in PEER_ROUTES.values())


@dataclass(frozen=True)
class Cell:
    route: str = "light4j"
    format: str = "avro"
    batch: int = 100  # records in a request, or in a chunk of a stream
    shape: str = "flat"
    value_bytes: int | None = None  # of JSON, for the shape `text`
    broker: Literal["kafka", "pulsar"] = "kafka"
    feature: Literal["jwt", "tls", "audit"] | None = None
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

    def suits(self, peer_kind: str) -> bool:
        """Peers are attached as they run: on Kafka, with no options and with the registry undelayed."""
        plain = self.broker == "kafka" and not self.feature and not self.lookup and self.load != "million"
        return plain and self.route in PEER_ROUTES[peer_kind]


def on_main_routes(*cells: Cell) -> list[Cell]:
    return [replace(cell, route=route) for cell in cells for route in _MAIN_ROUTES]


BASE = Cell()
SINGLE = Cell(batch=1)
PULSAR = Cell(broker="pulsar")
STREAM = Cell(route="v3", load="stream")
MILLION = Cell(route="v3", load="million")

GROUPS = {
    "headline": on_main_routes(
        BASE,
        SINGLE,
        Cell(format="json"),
        Cell(format="json", batch=1),
        Cell(format="jsonschema"),
        Cell(format="protobuf"),
    ),
    "startup": on_main_routes(Cell(batch=1, load="startup")),
    "routes": [*on_main_routes(BASE), Cell("v3", "avro", 1), Cell("v3", "json", 1), STREAM, MILLION],
    "formats": [
        *on_main_routes(Cell(format="jsonschema", batch=1), Cell(format="protobuf", batch=1)),
        *on_main_routes(Cell(format="binary")),
        Cell(format="string"),
    ],
    "batches": on_main_routes(Cell(batch=5000), Cell(format="json", batch=5000)),
    "sizes": on_main_routes(
        *(Cell(shape="text", value_bytes=size) for size in (100, 1000, 10_000)),
        Cell(shape="text", value_bytes=100_000, batch=10),
    ),
    "shapes": on_main_routes(
        *(Cell(format=format, shape=shape) for shape in ("nested", "unions") for format in SCHEMA_FORMATS)
    ),
    "latency": on_main_routes(Cell(batch=1, load="lone"), Cell(batch=1, load="half"), Cell(load="half")),
    "features": [
        replace(cell, feature=feature) for cell in (BASE, SINGLE) for feature in (None, "jwt", "tls", "audit")
    ],
    "cache": [
        Cell(lookup=lookup, registry_delay_ms=delay)
        for lookup in ("pinned", "unpinned", "max-age")
        for delay in (0, 700)
    ],
    "pulsar": [PULSAR, replace(PULSAR, batch=1), replace(PULSAR, format="json")],
}
ALL = list(dict.fromkeys(cell for cells in GROUPS.values() for cell in cells))


def top_rate_cells(cell: Cell) -> list[Cell]:
    """Those whose results set the rate of a cell at half load."""
    return on_main_routes(replace(cell, load="full"))


def select(names: list[str]) -> list[Cell]:
    """Each name is a group, `all`, a cell or a pattern of cells. Raises KeyError if one matches nothing."""
    chosen = set()
    for name in names:
        cells = GROUPS.get(name) or [cell for cell in ALL if name == "all" or fnmatchcase(cell.name, name)]
        if not cells:
            raise KeyError(name)
        chosen.update(cells)
    chosen.update(*(top_rate_cells(cell) for cell in chosen if cell.load == "half"))
    return [cell for cell in ALL if cell in chosen]
