"""The product, run as its users run it: a process with a port."""

import os
import signal
import sys

import yaml

from .client import request
from .process import HOST, Service, accepts_connections, free_port


class Sidecar(Service):
    """Runs `sidecar serve`, or the subcommand that `cli_args` begins with. `env` adds to the environment."""

    def __init__(self, *cli_args, config=None, env=None):
        self._args = [str(arg) for arg in cli_args]
        if not self._args or self._args[0].startswith("-"):
            self._args.insert(0, "serve")
        self._config = config
        self._env = env or {}

    def request(self, method, path, body=None, headers=None):
        """`body` is bytes, text, or anything else to send as JSON. A header set to None is left out."""
        return request(method, self.url, path, body, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def log(self):
        """Its standard output and error so far."""
        return self._process.log()

    def send_signal(self, number):
        self._process.send_signal(number)

    def wait(self, seconds=60):
        """Wait for it to exit, and return its status."""
        return self._process.wait(seconds)

    def terminate(self, seconds=60):
        """Send SIGTERM, wait for it to exit, and return its status."""
        self.send_signal(signal.SIGTERM)
        return self.wait(seconds)

    def kill(self):
        self._process.kill()

    def _start(self):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        subcommand, *args = self._args
        command = [sys.executable, "-m", "sidecar", subcommand, "--port", self.port]
        if self._config is not None:
            config_file = self.folder / "sidecar.yaml"
            config_file.write_text(yaml.safe_dump(self._config))
            command += ["--config", config_file]
        # A developer's own settings must not point a test at their cluster.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}
        env = inherited | {"PYTHONUNBUFFERED": "1", "TMPDIR": str(self.folder)} | self._env
        self._process = self._spawn("sidecar", [*command, *args], env=env)
        self.pid = self._process.pid
        self._process.wait_until(lambda: accepts_connections(self.port))
