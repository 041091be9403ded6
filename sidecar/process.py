"""The process itself: settings that suit a server, and the memory that it really holds."""

import ctypes
import gc
import platform
import resource

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_KEPT_FREE_BYTES = 32 * 1024 * 1024
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_OPEN_FILES = 10_240  # more than limits.max_connections, and the most that macOS allows


def share_one_heap() -> None:
    """Before any thread starts. What a thread frees in a heap of its own is of no use to the others."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def tune_for_serving() -> None:
    # Requests leave few cycles, and their short-lived records would set off a collection each.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:  # else callers' connections could leave none for the broker's
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
        )
    if _GLIBC:
        # Giving large buffers back to the kernel after each request more than doubles a large request's cost.
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            _GLIBC.mallopt(option, _KEPT_FREE_BYTES)


def resident_bytes() -> int:
    """0 where the system does not say."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def return_free_memory() -> None:
    """What malloc keeps for reuse is of no use to Python's own allocator, so the two peaks would add up."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
