import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import jwt
import pytest
import trustme
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.cli.commands import COMMAND, ENV, record_schema, run, start
from tests.services.process import HOST, free_port, wait_until

BRIEFLY = ("--duration", 0.3, "--rate", 20)


def bench(url, topic, *args, status=0):
    done = run("bench", topic, "--url", url, "--json", *args)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_made_up_records_fit_the_schemas_and_the_count_is_what_the_topic_holds(kafka, registry, sidecar):
    topic = kafka.create_topic(partitions=2)
    registry.register(f"{topic}-place", record_schema("Place", city="string"))
    place = [{"name": "Place", "subject": f"{topic}-place", "version": 1}]
    schema = record_schema("Visit", id="string", place="Place", photo="bytes")
    registry.register(f"{topic}-value", f'["null", {schema}]', references=place)
    registry.register(f"{topic}-key", '"long"')

    summary = bench(sidecar.url, topic, "--duration", 0.3, "--batch", 7, "--concurrency", 2)

    messages = kafka.read(topic)
    assert summary["records"] == len(messages) == 7 * summary["requests"] > 0
    assert 0 < summary["latency_ms"]["p50"] <= summary["latency_ms"]["p99"] <= summary["latency_ms"]["max"]
    assert all(message.value() is not None for message in messages)  # no tombstones, though null would fit
    read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    some = messages[:7]
    assert all(type(read(m.key(), SerializationContext(topic, "key"))) is int for m in some)
    assert len({message.value() for message in some}) > 1


@pytest.mark.parametrize(
    ("schema_type", "schema"),
    [
        ("JSON", '{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}'),
        ("PROTOBUF", 'syntax = "proto3"; message Count { int32 n = 1; bytes raw = 2; }'),
        (None, None),
    ],
)
def test_other_formats_and_a_topic_with_no_schema(kafka, registry, sidecar, schema_type, schema):
    topic = kafka.create_topic()
    start_of_value = b"{"
    if schema:
        start_of_value = b"\0" + registry.register(f"{topic}-value", schema, schema_type).to_bytes(4)

    summary = bench(sidecar.url, topic, *BRIEFLY, "--batch", 5)

    values = [message.value() for message in kafka.read(topic)]
    assert summary["records"] == len(values) > 0
    assert summary["requests"] + summary["requests_not_sent"] == 6
    assert all(value.startswith(start_of_value) for value in values)
    assert len(set(values)) > 1


def test_a_produce_request_is_sent_as_it_is_with_a_table_and_a_plot(kafka, sidecar, tmp_path):
    topic = kafka.create_topic()
    file, plot = tmp_path / "request.json", tmp_path / "plot.png"
    file.write_text('{"valueFormat": "string", "records": [{"key": "a", "value": "x"}, {"value": "y"}]}')

    done = run("bench", topic, "--url", f"{sidecar.url}/", *BRIEFLY, "--file", file, "--plot", plot)

    assert done.returncode == 0, done.stderr
    assert "Writing real records" in done.stderr
    written = [(message.key(), message.value()) for message in kafka.read(topic)]
    assert set(written) == {(b"a", b"x"), (None, b"y")}
    assert re.search(rf"Records\W+{len(written)}\W", done.stdout)
    assert re.search(rf"Requests\W+{len(written) // 2}\W", done.stdout)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_failed_requests_are_shown_and_never_counted(kafka, registry, sidecar, tmp_path):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", record_schema("Count", n="int"))
    file = tmp_path / "values.jsonl"
    file.write_text('{"n": 1}\n{"n": "two"}\n')
    args = ("--file", file, "--values", "--batch", 1, "--duration", 0.5, "--rate", 20)

    summary = bench(sidecar.url, topic, *args, status=1)

    assert summary["records"] == len(kafka.read(topic)) > 0
    assert summary["failures"]["400"]["requests"] == summary["failed_requests"] > 0
    assert summary["failures"]["400"]["first_error"].startswith("records[0].value.n: expected an int")
    table = run("bench", topic, "--url", sidecar.url, *args)
    assert table.returncode == 1
    assert re.search(r"400: \d+, first: records\[0\]\.value\.n", table.stdout)


def test_what_could_only_fail_stops_before_anything_is_written(kafka, registry, sidecar, tmp_path):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", record_schema("Count", n="int"))
    file = tmp_path / "records.json"
    file.write_text('[{"value": {"m": 1}}]')
    for args, reason in [
        ((topic, "--url", sidecar.url, "--file", file), "answered 400: records[0].value"),
        (("no-such-topic", "--url", sidecar.url), "answered 404"),
        ((topic, "--url", f"http://{HOST}:{free_port()}"), "check --url"),
        ((topic, "--url", sidecar.url, "--plot", tmp_path / "missing" / "plot.png"), "there is no folder"),
        ((topic, "--url", sidecar.url, "-H", "idempotency-key: 1"), "acknowledged and not written"),
        ((topic, "--url", sidecar.url, "-H", "secret"), "must read 'Name: value'"),
    ]:
        done = run("bench", *args)
        assert done.returncode and reason in done.stderr, done.stderr
        assert "Traceback" not in done.stderr and "secret" not in done.stderr
    assert kafka.read(topic) == []


def test_a_plot_without_matplotlib_names_the_extra(sidecar, tmp_path):
    without = "import sys; sys.modules['matplotlib'] = None; from sidecar.cli import main; main()"
    args = ["bench", "orders", "--url", sidecar.url, "--plot", tmp_path / "plot.png"]

    done = subprocess.run([sys.executable, "-c", without, *args], capture_output=True, text=True, timeout=60)

    assert done.returncode == 1
    assert "`plot` extra" in done.stderr


def test_tls_is_verified_and_a_client_certificate_is_presented(kafka, start_sidecar, tmp_path):
    authority = trustme.CA()
    ca, server, client = (str(tmp_path / f"{name}.pem") for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("bench.test").private_key_and_cert_chain_pem.write_to_path(client)
    secure = start_sidecar(
        "--kafka", kafka.servers, config={"tls": {"cert_file": server, "client_ca_file": ca}}
    )
    url, topic = f"https://{HOST}:{secure.port}", kafka.create_topic()

    untrusting = run("bench", topic, "--url", url, "--cert-file", client)
    summary = bench(url, topic, *BRIEFLY, "--ca-file", ca, "--cert-file", client)

    assert untrusting.returncode == 1
    assert "give --ca-file" in untrusting.stderr
    assert summary["records"] == len(kafka.read(topic)) > 0


def test_the_token_and_headers_go_with_each_request(kafka, start_sidecar, tmp_path):
    key, file = ec.generate_private_key(ec.SECP256R1()), tmp_path / "issuer.pem"
    file.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    auth = {"jwt": {"key_file": str(file), "issuer": "issuer", "audience": "any"}}
    guarded = start_sidecar("--kafka", kafka.servers, config={"auth": auth})
    token = jwt.encode({"iss": "issuer", "sub": "alice", "scope": "kafka:w", "exp": 2**33}, key, "ES256")
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    topic = kafka.create_topic()

    anonymous = run("bench", topic, "--url", guarded.url)
    bench(guarded.url, topic, *BRIEFLY, "--token", f"{token}\n", "-H", f"traceparent: {trace}")

    assert "answered 401" in anonymous.stderr
    assert {dict(message.headers())["traceparent"] for message in kafka.read(topic)} == {trace.encode()}


def test_ctrl_c_reports_what_was_written_so_far(kafka, sidecar):
    topic = kafka.create_topic()
    with start("bench", topic, "--url", sidecar.url, "--duration", 50, "--rate", 20, "--json") as running:
        wait_until(lambda: kafka.read(topic), "a first record")
        running.send_signal(signal.SIGINT)
        summary = json.loads(running.communicate(timeout=40)[0])

    assert summary["seconds"] < 50
    assert summary["records"] == len(kafka.read(topic))


def test_a_terminal_shows_progress(kafka, sidecar):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "bench", kafka.create_topic(), "--url", sidecar.url, *map(str, BRIEFLY)]
    with subprocess.Popen(command, env=ENV | {"TERM": "xterm"}, stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)

    assert b"records, 0 failed requests" in shown
