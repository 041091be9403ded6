"""A run as Markdown and as JSON."""

import os
import platform
import re
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.grid import PEERS
from benchmarks.measure import Options
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US, Result, best, best_peer
from benchmarks.targets import Target

_COLUMNS = (
    ("Records per CPU-second", "records_per_cpu_second", ",.0f"),
    ("Records a second", "records_per_second", ",.0f"),
    ("Cores busy", "cores", ".2f"),
    ("p50, ms", "p50_ms", ".2f"),
    ("p99, ms", "p99_ms", ".2f"),
    ("Peak MB", "peak_mb", ".0f"),
    ("First record, s", "startup_seconds", ".2f"),
)


def progress_line(result: Result) -> str:
    if result.error:
        found = f"FAILED: {result.error}"
    elif result.startup_seconds:
        found = f"first record after {result.startup_seconds:.2f} s"
    else:
        efficiency = result.records_per_cpu_second
        found = f"{efficiency:9,.0f} per CPU-second ({1e6 / efficiency:.2f} µs)"
        found += f", {result.records_per_second:,.0f} a second"
        found += f", p50 {result.p50_ms:.2f} ms, p99 {result.p99_ms:.2f} ms" if result.p50_ms else ""
        found += f", {result.peak_mb:.0f} MB" if result.peak_mb else ""
    return f"{result.cell.name:42} {result.server:14} {found}"


def as_markdown(results: list[Result], targets: list[Target], options: Options) -> str:
    machine = _machine(options.python)
    lines = [
        f"{machine['cores']} cores of {machine['cpu']}, Python {machine['python']}. Seed {options.seed}; "
        f"{options.seconds} s of load after {options.warm_up_seconds} s of warm-up"
        + (f"; the median of {options.repeat}." if options.repeat > 1 else "."),
        *(["A cell marked * was measured once."] if options.repeat > 1 and options.once else []),
        *(f"Not the default: {name}={value}." for name, value in options.variables.items()),
        *(f"Baseline {build.name} is on Python {_version(build.python)}." for build in options.baselines),
        "",
        *_comparison(results, options),
        "",
        _row("Cell", "Server", *(title for title, _, _ in _COLUMNS)),
        _row("-", "-", *["-:"] * len(_COLUMNS)),
    ]
    for result in results:
        if result is best(results, result.cell, result.server):
            figures = [
                format(f, style) if (f := getattr(result, name)) else "" for _, name, style in _COLUMNS
            ]
            lines.append(_row(result.cell.name, result.server, *figures))
    if failed := [result for result in results if result.error]:
        lines += ["", "These failed, and count for nothing:", ""]
        lines += [f"- {r.cell.name}, {r.server}: {' '.join(r.error.split())}" for r in failed]
    lines += ["", _row("Target", "Bound", "Ratio", "Verdict", "Worst cell, or those missed")]
    lines.append(_row("-", "-", "-:", "-", "-"))
    for target in targets:
        bound = f"{'at least' if target.at_least else 'at most'} {target.bound:.3g}"
        ratio, where = (f"{target.worst[0]:.2f}", target.worst[1]) if target.worst else ("", "")
        if len(target.misses) > 1:
            where = ", ".join(f"{cell} ({value:.2f})" for value, cell in target.misses)
        lines.append(_row(target.claim, bound, ratio, target.verdict, where))
    return "\n".join(lines) + "\n"


def as_json(results: list[Result], targets: list[Target], options: Options) -> dict[str, object]:
    shown = ("seconds", "warm_up_seconds", "peer_warm_up_seconds", "repeat", "seed", "variables")
    return {
        "machine": _machine(options.python),
        "baselines": {build.name: {"python": _version(build.python)} for build in options.baselines},
        "options": {name: getattr(options, name) for name in shown},
        "results": [
            {name: value for name, value in asdict(result).items() if value is not None}
            | {"cell": result.cell.name}
            for result in results
        ],
        "targets": [
            asdict(target)
            | {"ratios": {cell: ratio for ratio, cell in target.ratios}, "verdict": target.verdict}
            for target in targets
        ],
    }


def _comparison(results: list[Result], options: Options) -> list[str]:
    """Our records per CPU-second in each cell at full load, and those over each other server's."""
    baselines = [build.name for build in options.baselines]
    others = [*baselines, "the bare limit", "no feature"]
    lines = [
        _row("Cell", "Ours", "Best peer", "Its figure", "Ours over it", *(f"Over {name}" for name in others)),
        _row("-", "-:", "-", *["-:"] * (2 + len(others))),
    ]
    for ours in results:
        cell = ours.cell
        if ours.server != US or ours.error or cell.load not in ("full", "stream"):
            continue
        peer = best_peer(results, cell)
        compared = [
            peer,
            *(best(results, cell, name) for name in baselines),
            best(results, cell, BARE_ECHO) or best(results, cell, BARE_PRODUCER),
            cell.feature and best(results, replace(cell, feature=None), US),
        ]
        figure = ours.records_per_cpu_second
        lines.append(
            _row(
                cell.name + (" *" if options.repeat > 1 and cell in options.once else ""),
                f"{figure:,.0f}",
                *((PEERS[peer.server], f"{peer.records_per_cpu_second:,.0f}") if peer else ("", "")),
                *(f"{figure / other.records_per_cpu_second:.2f}" if other else "" for other in compared),
            )
        )
    return lines


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _machine(python: str) -> dict[str, object]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": _version(python),
    }


def _version(python: str) -> str:
    return subprocess.check_output([python, "--version"], text=True).split()[1]
