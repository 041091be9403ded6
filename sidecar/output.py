"""Standard output and error, written by threads, so that a reader that stalls or dies holds nobody up."""

import atexit
import os
import threading
import time
from collections import deque

from sidecar.metrics import Counts

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2
MAX_WAITING_BYTES = 8 * 1024 * 1024
_PAUSE = 0.005  # seconds; under load, what gathers meanwhile leaves in one call
_PATIENCE_AT_EXIT = 1.0


class Output:
    def __init__(self, fd: int, dropped: Counts) -> None:
        """`dropped` counts the lines that are lost."""
        dropped[()] += 0  # a scrape must not meet a key that our thread is adding
        self._dropped = dropped
        self.waiting_bytes = 0
        self._fd = fd
        self._waiting: deque[bytes] = deque()
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name=f"output-{fd}", daemon=True).start()
        atexit.register(self.flush)

    def write(self, lines: bytes) -> None:
        """Never waits. Lines that there is no room for are dropped, and counted."""
        with self._changed:
            if self.waiting_bytes >= MAX_WAITING_BYTES:
                self._dropped[()] += lines.count(b"\n")
                return
            self._waiting.append(lines)
            self.waiting_bytes += len(lines)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.waiting_bytes, _PATIENCE_AT_EXIT)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                lines = b"".join(self._waiting)
                self._waiting.clear()
            unwritten = self._write(lines)
            with self._changed:
                self._dropped[()] += unwritten.count(b"\n")
                self.waiting_bytes -= len(lines)
                self._changed.notify_all()
            del lines, unwritten
            time.sleep(_PAUSE)

    def _write(self, lines: bytes) -> bytes:
        """Returns what could not be written."""
        rest = memoryview(lines)
        while rest:
            try:
                rest = rest[os.write(self._fd, rest) :]
            except BlockingIOError:  # whoever started us left the pipe non-blocking
                time.sleep(_PAUSE)
            except OSError:
                break
        return bytes(rest)
