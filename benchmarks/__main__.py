import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click

from benchmarks import grid, report, targets
from benchmarks.measure import Options, Run
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US
from benchmarks.servers import ROOT, Build, Server
from benchmarks.services import Services
from tests.services.process import ServiceError

_SECONDS = click.IntRange(1, 600)


def _local(address: str) -> str:
    """The benchmark creates topics and floods them, so it keeps to this machine."""
    for part in address.split(","):
        if urlsplit(part if "//" in part else f"//{part}").hostname not in ("127.0.0.1", "localhost", "::1"):
            raise click.BadParameter(f"{part} is not on this machine; use 127.0.0.1")
    return address.rstrip("/")


def _by_kind(text: str) -> tuple[str, str]:
    kind, _, rest = text.partition("=")
    if kind not in grid.PEERS or not rest:
        raise click.BadParameter(f"start with {' or '.join(f'{kind}=' for kind in grid.PEERS)}")
    return kind, rest


def _peer(text: str) -> Server:
    kind, rest = _by_kind(text)
    url, pid, *patterns = rest.split(",") if "," in rest else (rest, "")
    if not url.startswith("http://") or not pid.isdigit():
        raise click.BadParameter(f"expected {kind}=http://127.0.0.1:PORT,PID[,PATTERN]...")
    if not Path("/proc", pid).exists():
        raise click.BadParameter(f"there is no process {pid}")
    return Server(kind, _local(url), int(pid), patterns=tuple(patterns or "*"))


def _python(command: str) -> str:
    if not (found := shutil.which(command)):
        raise click.BadParameter(f"{command} is not a program")
    return os.path.abspath(found)  # following a link would leave its virtual environment


def _baseline(text: str) -> Build:
    name, _, rest = text.partition("=")
    checkout, _, python = rest.partition(",")
    if not name or not checkout or name in (US, BARE_ECHO, BARE_PRODUCER, *grid.PEERS):
        raise click.BadParameter("expected NAME=CHECKOUT[,PYTHON], with a name that no other server has")
    if not Path(checkout, "sidecar", "__main__.py").exists():
        raise click.BadParameter(f"{checkout} is not a checkout of the sidecar")
    return Build(name, Path(checkout).resolve(), _python(python or sys.executable))


def _select(names: tuple[str, ...]) -> list[grid.Cell]:
    try:
        return grid.select(list(names))
    except KeyError as error:
        raise click.UsageError(f"no group or cell matches {error}; see --list") from None


def _variable(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.startswith("SIDECAR_") or not value:
        raise click.BadParameter("expected SIDECAR_NAME=value")
    return name, value


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("names", nargs=-1, metavar="[GROUP|CELL|PATTERN|all]...")
@click.option("--list", "only_list", is_flag=True, help="Print the groups and their cells.")
@click.option("--seconds", type=_SECONDS, default=4, help="Measured load on each server in each cell.")
@click.option("--warm-up", type=_SECONDS, default=2, help="Seconds of load before that.")
@click.option("--repeat", type=click.IntRange(1, 25), default=1, help="Measure this often; keep the median.")
@click.option("--once", multiple=True, metavar="NAME", help="Add these cells, and do not repeat them.")
@click.option(
    "--python",
    type=_python,
    default=sys.executable,
    show_default="this one",
    metavar="PATH",
    help="Runs the sidecar and its limits.",
)
@click.option(
    "--baseline",
    "baselines",
    type=_baseline,
    multiple=True,
    metavar="NAME=CHECKOUT[,PYTHON]",
    help="Another sidecar or interpreter, which takes turns with ours.",
)
@click.option(
    "--baseline-in", multiple=True, default=["all"], metavar="NAME", help="The cells for baselines."
)
@click.option("--seed", default=1, help="Picks the records.")
@click.option("--out", type=Path, default="benchmarks/out", help="Folder for results.md, .json and .png.")
@click.option(
    "--set", "variables", type=_variable, multiple=True, metavar="SIDECAR_NAME=VALUE", help="Try a setting."
)
@click.option("--services", "only_services", is_flag=True, help="Only run Kafka and a registry, for peers.")
@click.option("--kafka", type=_local, metavar="HOST:PORT", help="A running Kafka, which the peers use.")
@click.option("--registry", type=_local, metavar="URL", help="A running registry, which the peers use.")
@click.option(
    "--peer",
    "peers",
    type=_peer,
    multiple=True,
    metavar="KIND=URL,PID[,PATTERN]...",
    help=f"A running peer ({', '.join(grid.PEERS)}), and the cells that it is for. The best counts in each.",
)
@click.option("--peer-warm-up", type=click.IntRange(0, 600), default=30, help="Seconds, once for each JVM.")
@click.option(
    "--peer-start",
    type=_by_kind,
    multiple=True,
    metavar="KIND=COMMAND",
    help="Starts that peer in the foreground, to time it. {port}, {kafka} and {registry} are filled in.",
)
def main(
    names: tuple[str, ...],
    only_list: bool,
    seconds: int,
    warm_up: int,
    repeat: int,
    once: tuple[str, ...],
    python: str,
    baselines: tuple[Build, ...],
    baseline_in: tuple[str, ...],
    seed: int,
    out: Path,
    variables: tuple[tuple[str, str], ...],
    only_services: bool,
    kafka: str | None,
    registry: str | None,
    peers: tuple[Server, ...],
    peer_warm_up: int,
    peer_start: tuple[tuple[str, str], ...],
) -> None:
    """Measure the sidecar, its limits and any running peers. By default: the groups headline and startup.

    The exit status is 1 if a measurement failed. A missed target does not change it.
    """
    if only_list:
        for group, members in grid.GROUPS.items():
            click.echo(f"{group}\n" + "\n".join(f"  {cell.name}" for cell in members))
        return
    if only_services:
        _serve(kafka, registry)
        return
    repeated = names or (() if once else ("headline", "startup"))
    cells = _select((*repeated, *once))
    if peers and not (kafka and registry):
        raise click.UsageError("--peer needs the --kafka and --registry that it uses; --services starts them")
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads CPU time and memory from /proc, so it needs Linux")
    if not shutil.which("wrk"):
        raise click.ClickException("the load generator wrk is not installed; try `apt-get install wrk`")
    out.mkdir(parents=True, exist_ok=True)
    # As installing does. It saves memory and start-up time.
    for build in (Build(US, ROOT, python), *baselines):
        subprocess.run([build.python, "-m", "compileall", "-q", build.checkout / "sidecar"], check=True)
    options = Options(
        seconds=seconds,
        warm_up_seconds=warm_up,
        peer_warm_up_seconds=peer_warm_up,
        repeat=repeat,
        seed=seed,
        variables=dict(variables),
        python=python,
        once=set(cells) - set(_select(repeated)),
        baselines=list(baselines),
        baseline_cells=set(_select(baseline_in)),
        peers=list(peers),
        peer_commands=dict(peer_start),
    )
    with Services(kafka, registry) as services:
        run = Run(options, services)
        try:
            run.warm_up_peers(cells)
            for job in grid.by_job(cells):
                for result in run.measure(job):
                    click.echo(report.progress_line(result), err=True)
        except ServiceError as error:
            raise click.ClickException(str(error)) from None
        finally:
            if run.results:  # an interrupted run keeps what it has
                _publish(run, options, out)
    sys.exit(any(result.error for result in run.results))


def _serve(kafka: str | None, registry: str | None) -> None:
    with Services(kafka, registry) as services:
        click.echo(f"--kafka {services.kafka.servers} --registry {services.kafka.registry_url}")
        click.echo("Ctrl-C stops them.", err=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.pause()


def _publish(run: Run, options: Options, out: Path) -> None:
    from benchmarks import plot

    judged = targets.judge(run.results, options.baselines[0].name if options.baselines else None)
    markdown = report.as_markdown(run.results, judged, options)
    (out / "results.md").write_text(markdown)
    (out / "results.json").write_text(
        json.dumps(report.as_json(run.results, judged, options), indent=1) + "\n"
    )
    (out / "results.png").unlink(missing_ok=True)
    plot.draw(run.results, out / "results.png")
    click.echo(f"\n{markdown}")
    click.echo(f"Saved in {out}", err=True)


if __name__ == "__main__":
    main()
