"""A finished run as JSON, as a table and as a plot."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from sidecar.bench.load import Load
from sidecar.errors import ConfigError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_BUSY_GENERATOR = 0.9  # of one core

Summary = dict[str, Any]


def summarize(topic: str, batch: int, load: Load) -> Summary:
    tally = load.tally
    latencies = {name: tally.latencies.percentile_ms(percent) for name, percent in _PERCENTILES.items()}
    interval = tally.interval_seconds
    return {
        "topic": topic,
        "batch": batch,
        "concurrency": load.concurrency,
        "rate": load.rate,
        "seconds": round(tally.seconds, 3),
        "records": tally.acknowledged * batch,
        "records_per_second": round(tally.acknowledged * batch / tally.seconds, 1),
        "requests": tally.acknowledged,
        "requests_per_second": round(tally.acknowledged / tally.seconds, 1),
        "latency_ms": {name: ms and round(ms, 3) for name, ms in latencies.items()},
        "failed_requests": tally.failed,
        "failures": {status: vars(failure) for status, failure in sorted(tally.failures.items())},
        "requests_not_sent": tally.not_sent,
        "generator_cores": round(tally.cpu_seconds / tally.seconds, 2),
        "timeline": [
            {
                "seconds": round((step + 1) * interval, 3),
                "records_per_second": round(tally.timeline[step] * batch / interval, 1),
            }
            for step in range(int(tally.seconds / interval))
        ],
    }


def print_table(summary: Summary) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    throughput = Table("Acknowledged", f"In {summary['seconds']:.1f} s", "A second")
    for unit in ("records", "requests"):
        throughput.add_row(unit.title(), f"{summary[unit]:,}", f"{summary[f'{unit}_per_second']:,.1f}")
    latency = Table("Latency", *_PERCENTILES)
    latency.add_row("ms", *("-" if ms is None else f"{ms:,.2f}" for ms in summary["latency_ms"].values()))
    for table in (throughput, latency):
        for column in table.columns[1:]:
            column.justify = "right"
        console.print(table)
    notes = []
    if failed := summary["failed_requests"]:
        notes.append(f"{failed:,} of {failed + summary['requests']:,} requests failed, and are not counted:")
        notes += [
            f"  {status}: {failure['requests']:,}, first: {failure['first_error']}"
            for status, failure in summary["failures"].items()
        ]
    if unsent := summary["requests_not_sent"]:
        notes.append(f"The rate was not kept: {unsent:,} requests were still waiting to be sent at the end.")
    if summary["generator_cores"] > _BUSY_GENERATOR:
        notes.append("This command used a whole core, so it may be the limit. Run several, or raise --batch.")
    for note in notes:
        console.print(note, soft_wrap=True)


def check_plot(file: Path) -> None:
    """Before the run, so that its records are not written in vain."""
    if file.suffix.lower() not in PLOT_SUFFIXES:
        raise ConfigError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}")
    if not file.parent.is_dir():
        raise ConfigError(f"--plot: there is no folder {file.parent}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ConfigError("--plot needs matplotlib: install the sidecar with its `plot` extra") from None


def save_plot(summary: Summary, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    over_time, latency = figure.subplots(1, 2, width_ratios=(3, 2))
    title = f"{summary['topic']}: {summary['records_per_second']:,.0f} records a second"
    title += f", {summary['batch']:,} a request"
    if summary["failed_requests"]:
        title += f"; {summary['failed_requests']:,} requests failed"
    figure.suptitle(title, parse_math=False)
    points = summary["timeline"]
    over_time.stairs(
        [p["records_per_second"] for p in points], [0, *(p["seconds"] for p in points)], fill=True
    )
    over_time.set(xlabel="Seconds", ylabel="Records acknowledged a second")
    over_time.yaxis.set_major_formatter("{x:,.0f}")
    bars = latency.bar(list(_PERCENTILES), [ms or 0 for ms in summary["latency_ms"].values()])
    latency.bar_label(bars, fmt="{:,.1f}")
    latency.set(ylabel="Latency of a request, ms")
    for axes in (over_time, latency):
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(file, dpi=120)
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from None
