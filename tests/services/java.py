"""Jars from Maven, kept in a cache outside the tree, and the JVM that runs them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from .process import ServiceError

# A test's JVM lives for seconds and shares its cores, so the optimizing compiler never pays off.
QUICK_FLAGS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"]
BENCHMARK_FLAGS = ["-Xms1g", "-Xmx1g"]


def java_command(*, benchmark=False):
    flags = BENCHMARK_FLAGS if benchmark else QUICK_FLAGS
    return [_find("java"), "-Djava.net.preferIPv4Stack=true", "-Dfile.encoding=UTF-8", *flags]


def run_java(source, classpath, *args, stdin=""):
    """Run a one-file program, given as text or as a Path, and return what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "Program.java")
        program.write_text(source.read_text("utf-8") if isinstance(source, Path) else source, "utf-8")
        return run_tool([*java_command(), "-cp", classpath, program, *args], stdin=stdin, seconds=180)


def avro_classpath():
    return fetch_classpath("avro", ["org.apache.avro:avro:1.12.1"])


def fetch_classpath(name, artifacts, *, bom=None):
    """The class path of some `group:artifact:version` coordinates and all that they need."""
    imported = _dependency(bom, "<type>pom</type><scope>import</scope>") if bom else ""
    pom = f"""<project>
      <modelVersion>4.0.0</modelVersion>
      <groupId>sidecar.tests</groupId><artifactId>{name}</artifactId><version>1</version>
      <dependencyManagement><dependencies>{imported}</dependencies></dependencyManagement>
      <dependencies>{"".join(map(_dependency, artifacts))}</dependencies>
    </project>"""

    def fill(folder):
        (folder / "pom.xml").write_text(pom)
        _maven(folder, "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib")

    return str(_cached(name, [*artifacts, bom or ""], fill) / "lib" / "*")


def fetch_archive(name, artifact):
    """The folder into which a `group:artifact:version:tar.gz:classifier` is unpacked."""

    def fill(folder):
        _maven(folder, "dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=.")
        [archive] = folder.glob("*.tar.gz")
        run_tool(["tar", "-xzf", archive], cwd=folder)
        archive.unlink()

    return _cached(name, [artifact], fill)


def run_tool(command, *, cwd=None, stdin="", seconds=1800):
    command = [str(part) for part in command]
    done = subprocess.run(
        command, cwd=cwd, input=stdin, capture_output=True, encoding="utf-8", timeout=seconds
    )
    if done.returncode:
        output = (done.stdout + done.stderr)[-8000:]
        raise ServiceError(f"{command[0]} exited with status {done.returncode}. Its output:\n{output}")
    return done.stdout


def _cached(name, coordinates, fill):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sidecar-services")
    folder = cache / f"{name}-{hashlib.sha256(' '.join(coordinates).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    # One lock for all: two Mavens must not write to their shared repository at once.
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for interrupted in cache.glob("partial-*"):
                shutil.rmtree(interrupted, ignore_errors=True)
            partial = Path(tempfile.mkdtemp(prefix="partial-", dir=cache))
            fill(partial)
            partial.rename(folder)
    return folder


def _maven(folder, *args):
    _find("java")
    run_tool([_find("mvn"), "--batch-mode", "--quiet", "--strict-checksums", *args], cwd=folder)


def _dependency(coordinates, extra=""):
    group, artifact, version = coordinates.split(":")
    names = f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
    return f"<dependency>{names}{extra}</dependency>"


def _find(program):
    if path := shutil.which(program):
        return path
    raise ServiceError(
        f"`{program}` is not on the PATH. Kafka, the registry and Pulsar need a JDK (17 or newer) and Maven: "
        "`apt-get install default-jdk-headless maven`, or `brew install openjdk maven`."
    )
