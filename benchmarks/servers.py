"""The servers under load: those that we start for a cell, and peers that are already running."""

import os
import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import jwt
import trustme
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from benchmarks.grid import Cell
from benchmarks.results import BARE_ECHO
from benchmarks.workload import Workload
from tests.services import client
from tests.services.process import HOST, Process, accepts_connections, free_port
from tests.services.proxy import RegistryProxy

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Build:
    """A sidecar to start: this one, or a baseline."""

    name: str
    checkout: Path
    python: str


@dataclass
class Server:
    name: str
    url: str
    pid: int
    headers: dict[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    launched_at: float | None = None  # by time.perf_counter
    patterns: tuple[str, ...] = ("*",)  # the cells that a peer is set up for, as named on its own route

    def request(self, method: str, path: str) -> client.Reply:
        return client.request(method, self.url, path).checked()

    def cell_for(self, ours: Cell) -> Cell | None:
        cell = ours.for_peer(self.name)
        return cell if cell and any(fnmatchcase(cell.name, each) for each in self.patterns) else None


@contextmanager
def sidecar(build: Build, workload: Workload, variables: dict[str, str]) -> Iterator[Server]:
    """A new process with default settings, but for what the cell varies and the SIDECAR_* variables."""
    cell, topics = workload.cell, workload.topics
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        settings: dict[str, object] = {}
        if cell.broker == "pulsar":
            flags = ["--pulsar", topics.url, "--pulsar-admin", topics.admin_url]
        else:
            registry_url = topics.registry_url
            if cell.lookup:
                proxy = stack.enter_context(RegistryProxy(registry_url))
                proxy.delay, registry_url = cell.registry_delay_ms / 1000, proxy.url
            flags = ["--kafka", topics.servers, "--registry", registry_url]
        if cell.lookup == "max-age":
            settings["topic_defaults"] = {"latest_max_age": 2}  # short, so that it is refreshed under load
        headers, ca_file = {}, None
        if cell.feature == "tls":
            settings["tls"], ca_file = _certificate(folder)
        elif cell.feature == "jwt":
            settings["auth"], headers = _token(folder)
        elif cell.feature == "audit":
            settings["audit"] = {"target": "topic", "topic": f"{workload.topic}-audit"}
            topics.create(f"{workload.topic}-audit")
        elif cell.feature == "mixed-keys":
            settings["pulsar"] = {"mix_keys": True}
        elif cell.feature == "dead-letter":
            settings["topics"] = {workload.topic: {"dead_letter": workload.dead_letter_topic}}
        elif cell.feature == "header":
            settings["topic_defaults"] = {"framing": "header"}
        if cell.keyed or cell.spooled:
            settings |= {"state": str(folder / "state"), "topic_defaults": {"spool": cell.spooled}}
        if settings:
            (folder / "sidecar.yaml").write_text(yaml.safe_dump(settings))
            flags += ["--config", str(folder / "sidecar.yaml")]
        port = free_port()
        command = [build.python, "-m", "sidecar", "serve", "--port", str(port), *flags]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}
        server = stack.enter_context(
            _launched(build.name, command, port, inherited | variables, build.checkout)
        )
        server.headers, server.ca_file = headers, ca_file
        if ca_file:
            server.url = f"https://{HOST}:{port}"
        yield server


@contextmanager
def echo(python: str) -> Iterator[Server]:
    port = free_port()
    with _launched(BARE_ECHO, [python, "-m", "benchmarks.echo", str(port)], port, cwd=ROOT) as server:
        yield server


@contextmanager
def new_peer(kind: str, template: str, workload: Workload) -> Iterator[Server]:
    port = free_port()
    places = {
        "{port}": str(port),
        "{kafka}": workload.topics.servers,
        "{registry}": workload.topics.registry_url,
    }
    for place, text in places.items():
        template = template.replace(place, shlex.quote(text))
    with _launched(kind, shlex.split(template), port) as server:
        yield server


@contextmanager
def _launched(
    name: str, command: list[str], port: int, env: dict[str, str] | None = None, cwd: Path | None = None
) -> Iterator[Server]:
    def listening() -> bool:
        # Start-up is timed through this, so it polls more finely than `wait_until` does.
        for _ in range(400):
            if accepts_connections(port):
                return True
            time.sleep(0.005)
        return False

    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        launched_at = time.perf_counter()
        process = Process(name, command, Path(folder), env=env, cwd=cwd)
        try:
            process.wait_until(listening)
            yield Server(name, f"http://{HOST}:{port}", process.pid, launched_at=launched_at)
        finally:
            process.kill()


def _certificate(folder: Path) -> tuple[dict[str, str], str]:
    """The TLS settings, and the file that a client trusts."""
    authority = trustme.CA()
    cert_file, ca_file = str(folder / "server.pem"), str(folder / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(cert_file)
    authority.cert_pem.write_to_path(ca_file)
    return {"cert_file": cert_file}, ca_file


def _token(folder: Path) -> tuple[dict[str, object], dict[str, str]]:
    """The auth settings, and the headers of a caller that keeps its RS256 token, as callers do."""
    key, file = rsa.generate_private_key(65537, 2048), folder / "issuer.pem"
    file.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    claims = {
        "iss": "issuer",
        "aud": "sidecar",
        "sub": "bench",
        "scope": "kafka:w",
        "exp": int(time.time()) + 86_400,
    }
    settings = {"jwt": {"key_file": str(file), "issuer": claims["iss"], "audience": claims["aud"]}}
    return settings, {"Authorization": f"Bearer {jwt.encode(claims, key, 'RS256')}"}
