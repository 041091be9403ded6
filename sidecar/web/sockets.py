"""The sockets that listeners accept connections on."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.errors import ConfigError

BACKLOG = 4096


def tcp_socket(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise _cannot_listen(f"{host}:{port}", "port", error) from None


@contextmanager
def unix_socket(path: str) -> Iterator[socket.socket]:
    """Open to the process's user and group. Containers of one pod share a group through `fsGroup`."""
    file = Path(path)
    with socket.socket(socket.AF_UNIX) as listening:
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                if file.is_socket() and probe.connect_ex(path) == errno.ECONNREFUSED:
                    file.unlink()  # left by a process that was killed
            listening.bind(path)
            file.chmod(0o660)  # nobody can connect before `listen`
            listening.listen(BACKLOG)
        except OSError as error:
            raise _cannot_listen(path, "path", error) from None
        try:
            yield listening
        finally:
            with suppress(OSError):
                file.unlink()


def _cannot_listen(address: str, what: str, error: Exception) -> ConfigError:
    in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
    reason = f"the {what} is in use; stop the other program, or choose another {what}" if in_use else error
    return ConfigError(f"cannot listen on {address}: {reason}")
