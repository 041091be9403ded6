"""What the commands that talk to a person, and not to a log collector, have in common."""

import logging
import os
import sys

from sidecar.config import Settings


def quieten_logs(settings: Settings) -> None:
    """These commands say what went wrong themselves, and the log would only repeat it."""
    if settings.log_level != "debug":
        logging.getLogger("sidecar").setLevel(logging.CRITICAL)


def print_bytes(content: bytes) -> bool:
    """False if the reader has gone away."""
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True
