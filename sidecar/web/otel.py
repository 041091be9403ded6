"""OpenTelemetry spans: a request has a server span, and under it a send span that its records carry.

The SDK reads the OTEL_* variables, and exports from a bounded queue on a thread of its own.
"""

import atexit
import logging
import threading
from collections.abc import Sequence
from importlib.metadata import version

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import Caller, Outcome, Reply
from sidecar.errors import Cause, SidecarError
from sidecar.pipeline.refusal_log import shown_topic
from sidecar.pipeline.request import Request
from sidecar.web.router import Route, Target

HELD_BYTES = 16 * 1024 * 1024  # the libraries, and a full queue of the default size
_FLUSH_SECONDS = 3.0
_MAX_PATH_LENGTH = 300

spans_ended = metrics.counter("spans_ended", "Sampled spans that were given to the exporter's queue.")
spans_exported = metrics.counter("spans_exported", "Spans that the collector took.")


class _Traced(Struct):
    """One HTTP request. A stream's groups of records share it."""

    server: Span
    send: Span | None = None
    records: int = 0
    cause: Cause | None = None  # of the first record that was not taken


_TRACED = web.RequestKey("traced", _Traced)


class _CountingExporter(OTLPSpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result: SpanExportResult = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            spans_exported[()] += len(spans)
        return result


class Spans:
    def __init__(self, settings: Settings) -> None:
        # It would quote a malformed OTEL_EXPORTER_OTLP_HEADERS, which holds the collector's secret.
        logging.getLogger("opentelemetry.util.re").disabled = True
        spans_exported[()] += 0  # a scrape must not meet a key that the exporter's thread is adding
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": settings.service_id}))
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(_CountingExporter()))
        _flush_at_exit(provider)
        self._tracer = provider.get_tracer("sidecar", version("sidecar"))
        self._propagator = TraceContextTextMapPropagator()
        self._system = "pulsar" if settings.pulsar.url else "kafka"

    def around(self, route: Route) -> Route:
        async def handler(
            http: web.BaseRequest, target: Target, caller: Caller
        ) -> Reply | web.StreamResponse:
            traced = http[_TRACED] = _Traced(self._start_server_span(http, route))
            status = 500
            try:
                reply = await route.handler(http, target, caller)
                status = reply.status
                return reply
            except SidecarError as error:
                traced.cause, status = error.cause, route.refuse(error).status
                raise
            except Exception:
                traced.cause = Cause.INTERNAL
                raise
            finally:
                _end(traced, status)

        return replace(route, handler=handler)

    def join(self, http: web.BaseRequest, request: Request) -> str:
        """Makes these records part of the request's send span, and gives the traceparent for them."""
        traced = http[_TRACED]
        send = traced.send = traced.send or self._start_send_span(traced.server, request)
        if send.is_recording():
            traced.records += sum(len(batch.values) for batch in request.batches)
            reply = request.reply

            def noting_outcomes(outcomes: list[Outcome]) -> Reply:
                traced.cause = traced.cause or _first_cause(outcomes)
                return reply(outcomes)

            request.reply = noting_outcomes
        context = send.get_span_context()
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"

    def _start_server_span(self, http: web.BaseRequest, route: Route) -> Span:
        attributes = {
            "http.request.method": route.method,
            "http.route": route.path,
            "url.path": http.rel_url.raw_path[:_MAX_PATH_LENGTH],  # not the query, which can hold a key
            "url.scheme": http.scheme,
        }
        parent = self._propagator.extract(http.headers, Context())
        return self._tracer.start_span(f"{route.method} {route.path}", parent, SpanKind.SERVER, attributes)

    def _start_send_span(self, server: Span, request: Request) -> Span:
        name = "send"
        attributes = {
            "messaging.system": self._system,
            "messaging.operation.name": name,
            "messaging.operation.type": name,
        }
        if len(topics := {batch.topic for batch in request.batches}) == 1:
            attributes["messaging.destination.name"] = topic = shown_topic(topics.pop())
            name = f"send {topic}"
        return self._tracer.start_span(name, set_span_in_context(server), SpanKind.PRODUCER, attributes)


def _first_cause(outcomes: list[Outcome]) -> Cause | None:
    for outcome in outcomes:
        if outcome.refused:
            return next(iter(outcome.refused.values())).cause
        if outcome.receipt and outcome.receipt.failures:
            return next(iter(outcome.receipt.failures.values())).cause
    return None


def _end(traced: _Traced, status: int) -> None:
    """An error is given by its cause alone, since its text can quote a record."""
    server, send = traced.server, traced.send
    if send is not None and send.is_recording():
        if traced.records > 1:
            send.set_attribute("messaging.batch.message_count", traced.records)
        if traced.cause or status >= 400:
            _fail(send, traced.cause.value if traced.cause else str(status))
        send.end()
        spans_ended[()] += 1
    if server.is_recording():
        server.set_attribute("http.response.status_code", status)
        if status >= 500:
            _fail(server, str(status))
        server.end()
        spans_ended[()] += 1


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _flush_at_exit(provider: TracerProvider) -> None:
    """The SDK's own flush waits half a minute for a collector that is down."""
    exiting = threading.Event()

    def flush() -> None:
        exiting.wait()
        provider.shutdown()

    flusher = threading.Thread(target=flush, name="span-flush", daemon=True)
    flusher.start()  # now, as Python starts no thread once it is exiting
    atexit.register(flusher.join, _FLUSH_SECONDS)
    atexit.register(exiting.set)  # the last to be registered runs first
