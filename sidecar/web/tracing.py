"""A request's W3C trace context, as headers for its records, and the switch for the sidecar's own spans."""

import logging
import os
import re
from itertools import accumulate
from typing import TYPE_CHECKING

from aiohttp import web

from sidecar.config import Settings
from sidecar.core import Headers
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.request import Request
from sidecar.web.router import Route

if TYPE_CHECKING:
    from sidecar.web.otel import Spans

log = logging.getLogger(__name__)

MAX_BAGGAGE_BYTES = 1024  # every record gets a copy

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
_BAGGAGE_MEMBER = re.compile(r"[!-<>-~]+ *=[ -~]*")

spans: "Spans | None" = None


def trace(http: web.BaseRequest, request: Request) -> None:
    """Gives the request its `trace`. An invalid context is ignored, as the standard says."""
    headers = http.headers
    if spans is None and "traceparent" not in headers:
        return
    parent = headers.get("traceparent", "")
    continued = _TRACEPARENT.fullmatch(parent)
    if spans is not None:
        parent = spans.join(http, request)
    elif not continued:
        return
    request.trace = [("traceparent", parent.encode())]
    if continued and _TRACESTATE.fullmatch(state := headers.get("tracestate", "")):
        request.trace.append(("tracestate", state.encode()))
    if "baggage" in headers:
        request.trace += _baggage(headers.getall("baggage"))


def _baggage(lines: list[str]) -> Headers:
    """The members that fit, from the first. The standard forbids passing on part of one."""
    members = (member.strip() for line in lines for member in line.split(",", 64)[:64])
    valid = [each for each in members if len(each) <= MAX_BAGGAGE_BYTES and _BAGGAGE_MEMBER.fullmatch(each)]
    ends = accumulate(len(member) + 1 for member in valid)
    kept = [member for member, end in zip(valid, ends, strict=True) if end <= MAX_BAGGAGE_BYTES + 1]
    return [("baggage", ",".join(kept).encode())] if kept else []


def with_spans(routes: list[Route], settings: Settings, capacity: Capacity) -> list[Route]:
    """The same routes, unless the environment asks for spans.

    Platforms set these variables on every container, so one that we cannot follow does not stop the start.
    """
    global spans
    if (
        not _otlp_variable("ENDPOINT")
        or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        or "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    ):
        return routes
    if _otlp_variable("PROTOCOL").lower() == "grpc":
        log.warning(
            "no spans are sent, as the sidecar speaks OTLP over HTTP only; set OTEL_EXPORTER_OTLP_PROTOCOL "
            "to http/protobuf, and the endpoint to the collector's HTTP port"
        )
        return routes
    try:
        from sidecar.web import otel
    except ImportError:
        log.warning("no spans are sent, as the `otel` extra is not installed")
        return routes
    spans = otel.Spans(settings)
    capacity.caches.append(lambda: otel.HELD_BYTES)
    return [spans.around(route) if route.method == "POST" else route for route in routes]


def _otlp_variable(name: str) -> str:
    own, shared = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return os.environ.get(own) or os.environ.get(shared, "")
