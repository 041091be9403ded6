"""A request's W3C trace context, as headers for its records."""

import re
from collections.abc import Mapping

from sidecar.core import Headers

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


def trace_context(headers: Mapping[str, str]) -> Headers | None:
    """An invalid one is ignored, as the standard says."""
    parent, state = headers.get("traceparent", ""), headers.get("tracestate", "")
    if not _TRACEPARENT.fullmatch(parent):
        return None
    trace: Headers = [("traceparent", parent.encode())]
    if _TRACESTATE.fullmatch(state):
        trace.append(("tracestate", state.encode()))
    return trace
