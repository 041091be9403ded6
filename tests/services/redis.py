"""A real Redis."""

import shutil
import signal

from .process import HOST, Service, ServiceError, accepts_connections, free_port


class Redis(Service):
    """It syncs every write, so `restart` loses nothing."""

    def kill(self):
        self._server.kill()

    def restart(self):
        self.kill()
        self._launch()

    def freeze(self):
        self._server.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._server.send_signal(signal.SIGCONT)

    def _start(self):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self._launch()

    def _launch(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if program is None:
            raise ServiceError("these tests need redis-server or valkey-server on the PATH")
        settings = ["--bind", HOST, "--port", self.port, "--dir", self.folder]
        self._server = self._spawn(
            "redis", [program, *settings, "--appendonly", "yes", "--appendfsync", "always"]
        )
        self._server.wait_until(lambda: accepts_connections(self.port))
