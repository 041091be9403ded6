"""A process's CPU time and peak memory, all threads included, from Linux's /proc."""

import os
import re
from pathlib import Path

_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * _TICK_SECONDS  # user and system


def peak_mb(pid: int) -> float:
    """The most that was resident since the start, or since `reset_peak`, in units of 2^20 bytes."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def reset_peak(pid: int) -> None:
    """The peak restarts from what is resident now. The process must be the same user's."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
