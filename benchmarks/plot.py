"""The headline cells as bars: a panel for each peer, beside the sidecar on that peer's route."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.grid import GROUPS, PEER_ROUTES, Cell
from benchmarks.results import US, Result, best

_PEERS = {"light4j": "light-4j kafka-sidecar", "confluent": "Confluent REST Proxy"}
_ROUTES = {"light4j": "POST /producers/<topic>", "v2": "POST /topics/<topic> (v2)"}
_FORMATS = {"avro": "Avro", "json": "Schemaless JSON", "jsonschema": "JSON Schema", "protobuf": "Protobuf"}


def draw(results: list[Result], file: Path) -> None:
    """Draws nothing if no headline cell was measured."""
    measured = [cell for cell in GROUPS["headline"] if best(results, cell, US)]
    batches = sorted({cell.batch for cell in measured}, reverse=True)
    kinds = [kind for kind, routes in PEER_ROUTES.items() if any(c.route == routes[0] for c in measured)]
    if not measured:
        return
    # One-record requests have a row, and so a scale, of their own.
    heights = [len({cell.format for cell in measured if cell.batch == batch}) for batch in batches]
    figure = Figure((5.5 * len(kinds), 1.5 + 0.7 * sum(heights)), layout="constrained")
    rows = figure.subplots(len(batches), len(kinds), sharex="row", squeeze=False, height_ratios=heights)
    for row, batch in zip(rows, batches, strict=True):
        for axes, kind in zip(row, kinds, strict=True):
            cells = [cell for cell in measured if (cell.batch, cell.route) == (batch, PEER_ROUTES[kind][0])]
            _panel(axes, results, cells, kind)
        row[0].set_ylabel(f"{batch} a request", fontweight="bold")
    for axes, kind in zip(rows[0], kinds, strict=True):
        axes.set_title(_ROUTES[PEER_ROUTES[kind][0]], loc="left", fontsize=11, pad=24)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    figure.supxlabel("Records per CPU-second of the whole server process (more is better)", fontsize=11)
    figure.savefig(file, dpi=130)


def _panel(axes: Axes, results: list[Result], cells: list[Cell], kind: str) -> None:
    ours = [best(results, cell, US).records_per_cpu_second for cell in cells]
    theirs = {at: r.records_per_cpu_second for at, c in enumerate(cells) if (r := best(results, c, kind))}
    shift = 0.2 if theirs else 0
    bars = axes.barh([at - shift for at in range(len(cells))], ours, 0.38, color="#1f6fb2", label=US)
    labels = [
        f"{figure:,.0f}" + (f"  ({figure / theirs[at]:.1f}×)" if at in theirs else "")
        for at, figure in enumerate(ours)
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=9, fontweight="bold")
    if theirs:
        places = [at + shift for at in theirs]
        bars = axes.barh(places, list(theirs.values()), 0.38, color="#b4bac2", label=_PEERS[kind])
        axes.bar_label(bars, fmt="{:,.0f}", padding=4, fontsize=9)
    axes.set_yticks(range(len(cells)), [_FORMATS[cell.format] for cell in cells])
    axes.set_ylim(len(cells) - 0.5, -0.5)
    axes.margins(x=0.45)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
