"""Carrying a request's W3C trace context into its records."""

import re
from collections.abc import Mapping

from sidecar.core import Batch, Headers

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


def carry_trace(request_headers: Mapping[str, str], batches: list[Batch]) -> None:
    """A record's own traceparent wins. An invalid one is ignored, as the standard says."""
    parent, state = request_headers.get("traceparent", ""), request_headers.get("tracestate", "")
    if not _TRACEPARENT.fullmatch(parent):
        return
    trace: Headers = [("traceparent", parent.encode())]
    if _TRACESTATE.fullmatch(state):
        trace.append(("tracestate", state.encode()))
    for batch in batches:
        before: list[Headers] = batch.headers or [[]] * len(batch.values)
        batch.headers = [own if "traceparent" in dict(own) else own + trace for own in before]
        batch.headers_size = None
