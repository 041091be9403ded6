"""The HTTP headers that a topic's `copy_headers` lets through to its records."""

from collections.abc import Mapping
from functools import cache

from aiohttp import hdrs

from sidecar.core import CORRELATION_HEADER, TRACEABILITY_HEADER, Headers

CONTENT_TYPE = hdrs.CONTENT_TYPE

# The pipeline adds these to a record that lacks them, and seeks them in this spelling and this order.
_OURS = TRACEABILITY_HEADER, CORRELATION_HEADER, "traceparent", "tracestate"


def copied_headers(headers: Mapping[str, str], names: tuple[str, ...]) -> Headers:
    """A repeated header's values are joined, which means the same in HTTP."""
    found: dict[str, list[str]] = {}
    spellings = _spellings(names)
    for name, value in headers.items():
        if spelling := spellings.get(name.lower()):
            found.setdefault(spelling, []).append(value)
    return [(name, as_sent(", ".join(found[name]))) for name in spellings.values() if name in found]


def as_sent(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


@cache
def _spellings(names: tuple[str, ...]) -> dict[str, str]:
    listed = {name.lower(): name for name in names}
    ours = {name.lower(): name for name in _OURS if name.lower() in listed}
    return ours | listed | ours
