"""The state folder: where it is, and keeping it to one user and one process."""

import fcntl
import os
import shutil
import stat
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sidecar.config import Settings
from sidecar.errors import ConfigError

_PREFIX = "sidecar-keys-"
_ABANDONED_SECONDS = 2 * 86_400  # twice the longest idempotency.max_age


class FolderInUse(ConfigError):
    pass


def temporary_folder(settings: Settings) -> Path:
    """The same for a sidecar that is started again with the same address and brokers."""
    address = settings.socket and os.path.abspath(settings.socket)
    port = settings.listen_port or os.getpid()  # port 0 is a new address each time
    identity = repr(
        (os.getuid(), address or (settings.host, port), sorted(settings.kafka.servers), settings.pulsar.url)
    )
    # Not tempfile's choice, which moves elsewhere when the disk is full.
    folder = Path(os.environ.get("TMPDIR") or "/tmp", _PREFIX + sha256(identity.encode()).hexdigest()[:16])
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, ValueError, FolderInUse):
            _remove_if_abandoned(other)
    folder.mkdir(0o700, exist_ok=True)
    if not _is_private(folder):  # anyone could have made it first, to read our answers or to plant their own
        raise PermissionError(f"{folder} is a link, belongs to another user, or is open to others")
    return folder


def lock(folder: Path) -> int:
    """Held until the file descriptor is closed, or the process dies."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if not isinstance(error, BlockingIOError):
            raise
        raise FolderInUse(f"another sidecar is using {folder}; give each its own `state` folder") from None
    return descriptor


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077


def _remove_if_abandoned(folder: Path) -> None:
    if not _is_private(folder):
        return
    if max(each.stat().st_mtime for each in folder.iterdir()) < time.time() - _ABANDONED_SECONDS:
        descriptor = lock(folder)
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)
