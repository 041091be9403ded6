"""Child processes that never outlive their parent, and the ports and folders that they use."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS = 180  # Only a busy machine needs more than a tenth of this.


class ServiceError(RuntimeError):
    pass


def free_port():
    """A port left in TIME_WAIT: a server may bind it, but for a minute no one else is handed it."""
    with socket.create_server((HOST, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def accepts_connections(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def wait_until(condition, what, *, seconds=60, ignoring=()):
    """Poll `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    pause_seconds, last_error = 0.01, None
    while True:
        try:
            if result := condition():
                return result
        except ignoring as error:
            last_error = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}") from last_error
        time.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.3, 0.1)


def write_properties(path, settings):
    spelled = {
        key: str(value).lower() if isinstance(value, bool) else value for key, value in settings.items()
    }
    path.write_text("".join(f"{key}={value}\n" for key, value in spelled.items()))


class Process:
    """A command in a process group of its own, with its output appended to a file in a scratch folder."""

    def __init__(self, name, command, folder, *, cwd=None, env=None):
        self.name = name
        self._log_file = folder / f"{name}.log"
        with self._log_file.open("ab") as log:
            self._child = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        self.pid = self._child.pid
        # The pipe closes however this process ends, even by kill -9, which no exit handler sees.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f'read -r _; kill -s KILL -- -{self.pid}; rm -rf "$1"', "watchdog", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self):
        return self._child.poll() is None

    def log(self):
        return self._log_file.read_text(errors="replace")

    def wait_until(self, ready, *, ignoring=()):
        """Poll `ready`, and fail with the process's output if it exits or never gets there."""

        def ready_or_gone():
            if not self.running:
                raise self._failure(f"exited with status {self._child.returncode}")
            return ready()

        try:
            wait_until(ready_or_gone, self.name, seconds=START_SECONDS, ignoring=ignoring)
        except TimeoutError as error:
            raise self._failure(f"was not ready after {START_SECONDS} s") from error

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, seconds):
        return self._child.wait(seconds)

    def kill(self):
        """kill -9 the process and whatever it started."""
        if self._watchdog.returncode is not None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._child.wait()

    def _failure(self, what):
        return ServiceError(f"{self.name} {what}. Its output:\n{self.log()[-8000:]}")


class Service:
    """Owns a scratch folder and some processes, from `start` to `stop` or for a `with` block."""

    def start(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"test-{type(self).__name__.lower()}-"))
        self._spawned = []
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        for process in self._spawned:
            process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def _start(self):
        raise NotImplementedError

    def _spawn(self, name, command, **options):
        process = Process(name, command, self.folder, **options)
        self._spawned.append(process)
        return process
