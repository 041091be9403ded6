"""The headline cells as bars: a panel for each of our routes, beside the best peer in each cell."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.grid import GROUPS, HEADLINE_ROUTES, PEERS, Cell
from benchmarks.results import US, Result, best, best_peer

_ROUTES = {"light4j": "POST /producers/<topic>", "events": "POST /events/<topic>"}
_FORMATS = {"avro": "Avro", "json": "Schemaless JSON", "jsonschema": "JSON Schema", "protobuf": "Protobuf"}


def draw(results: list[Result], file: Path) -> None:
    """Draws nothing if no headline cell was measured."""
    measured = [cell for cell in GROUPS["headline"] if best(results, cell, US)]
    batches = sorted({cell.batch for cell in measured}, reverse=True)
    routes = [route for route in HEADLINE_ROUTES if any(cell.route == route for cell in measured)]
    if not measured:
        return
    # One-record requests have a row, and so a scale, of their own.
    heights = [len({cell.format for cell in measured if cell.batch == batch}) for batch in batches]
    figure = Figure((5.5 * len(routes), 1.5 + 0.7 * sum(heights)), layout="constrained")
    rows = figure.subplots(len(batches), len(routes), sharex="row", squeeze=False, height_ratios=heights)
    for row, batch in zip(rows, batches, strict=True):
        for axes, route in zip(row, routes, strict=True):
            cells = [cell for cell in measured if (cell.batch, cell.route) == (batch, route)]
            _panel(axes, results, cells)
        row[0].set_ylabel(f"{batch} a request", fontweight="bold")
    for axes, route in zip(rows[0], routes, strict=True):
        axes.set_title(_ROUTES[route], loc="left", fontsize=11, pad=24)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    figure.supxlabel("Records per CPU-second of the whole server process (more is better)", fontsize=11)
    figure.savefig(file, dpi=130)


def _panel(axes: Axes, results: list[Result], cells: list[Cell]) -> None:
    ours = [best(results, cell, US).records_per_cpu_second for cell in cells]
    peers = {at: peer for at, cell in enumerate(cells) if (peer := best_peer(results, cell))}
    theirs = {at: peer.records_per_cpu_second for at, peer in peers.items()}
    shift = 0.2 if theirs else 0
    bars = axes.barh([at - shift for at in range(len(cells))], ours, 0.38, color="#1f6fb2", label=US)
    labels = [
        f"{figure:,.0f}" + (f"  ({figure / theirs[at]:.1f}×)" if at in theirs else "")
        for at, figure in enumerate(ours)
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=9, fontweight="bold")
    if theirs:
        places = [at + shift for at in theirs]
        bars = axes.barh(places, list(theirs.values()), 0.38, color="#b4bac2", label="the best peer")
        labels = [f"{theirs[at]:,.0f}  {PEERS[peer.server]}" for at, peer in peers.items()]
        axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set_yticks(range(len(cells)), [_FORMATS[cell.format] for cell in cells])
    axes.set_ylim(max(1, len(cells)) - 0.5, -0.5)
    axes.margins(x=0.45)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
