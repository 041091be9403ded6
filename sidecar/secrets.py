"""Secrets and certificates that come from files, which may be replaced while we run."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import monotonic, time
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet, finalize

from sidecar.errors import ConfigError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

CHECK_SECONDS = 1.0


class Credential(Protocol):
    name: str  # the setting that it comes from
    issued_at: float | None  # in epoch seconds: when its file was written, or its token fetched


in_use: WeakSet[Credential] = WeakSet()


def ages() -> dict[str, float]:
    """The seconds since each credential in use was renewed, by its setting."""
    newest_last = sorted((each.issued_at, each.name) for each in in_use if each.issued_at is not None)
    return {name: time() - issued_at for issued_at, name in newest_last}


class Issued:
    """Counts in `ages` for as long as it is referred to."""

    def __init__(self, name: str, issued_at: float | None) -> None:
        self.name, self.issued_at = name, issued_at
        in_use.add(self)


class PrivateCopy:
    """For a library that takes only a path, and must not read a file that is being replaced."""

    def __init__(self, content: bytes) -> None:
        if hasattr(os, "memfd_create"):  # most builds for Linux, where a key then need not touch a disk
            self._descriptor = os.memfd_create("secret")
            self.path = f"/proc/self/fd/{self._descriptor}"
            finalize(self, os.close, self._descriptor)
        else:
            self._file = NamedTemporaryFile()  # noqa: SIM115
            self._descriptor, self.path = self._file.fileno(), self._file.name
        self.write(content)

    def write(self, content: bytes) -> None:
        os.pwrite(self._descriptor, content, 0)
        os.ftruncate(self._descriptor, len(content))


class Followed(Generic[T]):
    """What `load` makes of some files' contents, made again when they change.

    `load` raises ConfigError for contents that it cannot use. Files are seldom replaced all at once, so the
    last good value then stays in use.
    """

    def __init__(self, name: str, paths: list[str], load: Callable[[list[bytes]], T]) -> None:
        self.name = name
        self.issued_at: float | None = None
        self._paths = list(map(Path, paths))
        self._load = load
        self._contents: list[bytes] | None = None  # that `_value` was made from
        self._value: T
        self._problem = ""
        self._next_check = 0.0
        in_use.add(self)

    def get(self) -> T:
        """Raises Unavailable if the files have never been usable."""
        if self._contents is None or (self._paths and monotonic() >= self._next_check):
            self.refresh()
        if self._contents is None:
            raise Unavailable(self._problem)
        return self._value

    def required(self) -> "Followed[T]":
        """For files that must be usable at the start."""
        self.refresh()
        if self._contents is None:
            raise ConfigError(self._problem)
        return self

    def on_trial(self) -> "Followed[T]":
        """For an owner that tries each new value first, and makes an `Issued` for the one that it uses."""
        in_use.discard(self)
        return self

    def refresh(self) -> bool:
        """Reads the files now, and says whether that gave a new value."""
        self._next_check = monotonic() + CHECK_SECONDS
        try:
            # Contents are compared because times miss a swapped link or a copy that keeps them.
            contents = [path.read_bytes() for path in self._paths]
            if contents == self._contents:
                return False
            written = max((path.stat().st_mtime for path in self._paths), default=None)
            self._value = self._load(contents)
        except (OSError, ConfigError) as error:
            problem = str(error)
            if isinstance(error, OSError):
                problem = f"{self.name}: cannot read {error.filename}: {error.strerror}"
            if self._contents is not None and problem != self._problem:
                log.warning("%s; what was read before stays in use", problem)
            self._problem = problem
            return False
        if self._contents is not None:
            log.info("%s has changed", self.name)
        self._contents, self._problem, self.issued_at = contents, "", written
        return True


def secret(setting: str, value: str | None, file: str | None, file_setting: str = "") -> Followed[str]:
    """One line of text, from the setting itself or from its `_file` twin."""
    file_setting = file_setting or f"{setting}_file"
    if value and file:
        raise ConfigError(f"give {setting} or {file_setting}, not both")
    if not file:
        return Followed(setting, [], lambda _: value or "")

    def one_line(contents: list[bytes]) -> str:
        text = contents[0].decode("utf-8-sig", "surrogateescape").strip("\r\n")
        if not text or not text.isprintable():
            raise ConfigError(f"{file_setting} must hold the secret alone, as one line of UTF-8 text")
        return text

    return Followed(file_setting, [file], one_line)
