"""Spans as a collector gets them, read with OTLP's own message classes."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import baggage, propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind

from tests.e2e.streams import OpenStream, text_record
from tests.e2e.tallies import metric, post_together, texts
from tests.services.process import HOST, wait_until
from tests.signals.readings import logged

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), Exports)
        self.url = f"http://{HOST}:{self.server_port}"
        self.spans = []  # each with its service's name
        self.bodies = b""
        self.answering = threading.Event()
        self.answering.set()

    def named(self, name):
        return [span for _, span in self.spans if span.name == name]


class Exports(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.server.answering.is_set():
            self.server.answering.wait()
            return
        assert self.path == "/v1/traces"
        self.server.bodies += body
        for source in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = attributes(source.resource)["service.name"]
            self.server.spans += [(service, span) for scope in source.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def headers_of(message):
    return {name: value.decode() for name, value in message.headers() or ()}


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def start_traced(start_sidecar, kafka, collector):
    def start(**env):
        # Only the flush at exit sends anything, unless a batch fills.
        env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        return start_sidecar("--kafka", kafka.servers, config={"service_id": "orders-sidecar"}, env=env)

    return start


def tracer_of(service, collector):
    provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    return provider.get_tracer(service)


def test_a_trace_joins_a_caller_the_sidecar_and_a_consumer(start_traced, kafka, collector):
    sidecar, topic, headers = start_traced(), kafka.create_topic(), {}
    with tracer_of("caller", collector).start_as_current_span("checkout", kind=SpanKind.CLIENT):
        propagate.inject(headers, baggage.set_baggage("tenant", "blue"))
        assert sidecar.post(f"/producers/{topic}", texts("a", "b", "c"), headers).status == 200
    context = propagate.extract(headers_of(kafka.read(topic)[2]))
    tracer_of("consumer", collector).start_span("process", context, SpanKind.CONSUMER).end()
    assert baggage.get_all(context) == {"tenant": "blue"}
    assert sidecar.terminate() == 0

    children = {span.parent_span_id: (service, span) for service, span in collector.spans}
    chain = [children[b""]]
    while chain[-1][1].span_id in children:
        chain.append(children[chain[-1][1].span_id])
    assert [(service, span.name, span.kind) for service, span in chain] == [
        ("caller", "checkout", Span.SPAN_KIND_CLIENT),
        ("orders-sidecar", "POST /producers/{topic}", Span.SPAN_KIND_SERVER),
        ("orders-sidecar", f"send {topic}", Span.SPAN_KIND_PRODUCER),
        ("consumer", "process", Span.SPAN_KIND_CONSUMER),
    ]
    assert len(collector.spans) == 4 and len({span.trace_id for _, span in chain}) == 1
    assert attributes(chain[1][1])["http.response.status_code"] == 200
    assert attributes(chain[2][1]) == {
        "messaging.system": "kafka",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": topic,
        "messaging.batch.message_count": 3,
    }


def test_each_request_has_its_own_spans(start_traced, kafka, collector):
    sidecar = start_traced(OTEL_SERVICE_NAME="named", OTEL_EXPORTER_OTLP_HEADERS="SECRET")
    singles, streamed, refused, unsampled = (kafka.create_topic() for _ in range(4))
    post_together(sidecar, [(f"/producers/{singles}", texts("a"))] * 50)
    with OpenStream(sidecar, streamed) as stream:
        for record in (text_record("a"), text_record({"SECRET": 1}), text_record("c")):
            stream.send(record)
            stream.report()
        stream.send()
        stream.rest()
    assert sidecar.post(f"/producers/{refused}?key=SECRET", texts({"SECRET": 1})).status == 400
    sidecar.post(f"/producers/{unsampled}", texts("a"), {"traceparent": TRACEPARENT[:-1] + "0"})
    sidecar.request("GET", "/health/liveness")
    assert sidecar.terminate() == 0

    assert {service for service, _ in collector.spans} == {"named"} and len(collector.spans) == 2 * 52
    parents = [headers_of(message)["traceparent"].split("-")[2] for message in kafka.read(singles)]
    assert sorted(parents) == sorted(span.span_id.hex() for span in collector.named(f"send {singles}"))
    [of_stream], [of_refusal] = collector.named(f"send {streamed}"), collector.named(f"send {refused}")
    assert attributes(of_stream)["messaging.batch.message_count"] == 3
    for span in (of_stream, of_refusal):
        assert (span.status.code, attributes(span)["error.type"]) == (Status.STATUS_CODE_ERROR, "bad_record")
    _, trace_id, _, flags = headers_of(kafka.read(unsampled)[0])["traceparent"].split("-")
    assert (trace_id, flags) == (TRACEPARENT.split("-")[1], "00")
    assert b"SECRET" not in collector.bodies and "SECRET" not in sidecar.log()


def test_a_collector_that_hangs_holds_up_neither_requests_nor_the_exit(start_traced, kafka, collector):
    collector.answering.clear()
    small = {"OTEL_BSP_MAX_QUEUE_SIZE": "8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4"}
    sidecar, topic = start_traced(OTEL_EXPORTER_OTLP_TIMEOUT="600", **small), kafka.create_topic()
    assert {status for status, _ in post_together(sidecar, [(f"/producers/{topic}", texts("a"))] * 100)} == {
        200
    }
    assert [metric(sidecar, f"sidecar_spans_{what}_total") for what in ("ended", "exported")] == [200, 0]
    assert sidecar.terminate(seconds=25) == 0  # the SDK alone would wait 30


def test_variables_meant_for_grpc_leave_spans_off(start_traced, kafka):
    sidecar, topic = start_traced(OTEL_EXPORTER_OTLP_PROTOCOL="grpc"), kafka.create_topic()
    sidecar.post(f"/producers/{topic}", texts("a"), {"traceparent": TRACEPARENT})
    assert headers_of(kafka.read(topic)[0])["traceparent"] == TRACEPARENT
    wait_until(lambda: "http/protobuf" in str(logged(sidecar, level="warning")), "the warning")


def test_the_libraries_are_not_loaded_unasked():
    check = "import sys, sidecar.app; sys.exit('opentelemetry' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], timeout=60).returncode == 0


def test_baggage_is_passed_on_in_whole_members_with_spans_off(sidecar, kafka):
    topic, long = kafka.create_topic(), "x" * 600
    for sent in ("a=1, b=2;p", f"a={long},huge={long * 2},no pair,b={long}", "nothing"):
        sidecar.post(f"/producers/{topic}", texts("a"), {"traceparent": TRACEPARENT, "baggage": sent})
    own = texts("a", headers={"baggage": "own=1"})
    sidecar.post(f"/producers/{topic}", own, {"traceparent": TRACEPARENT, "baggage": "a=1"})
    assert [[value for name, value in m.headers() if name == "baggage"] for m in kafka.read(topic)] == [
        [b"a=1,b=2;p"],
        [f"a={long}".encode()],
        [],
        [b"own=1"],
    ]
