"""The programs in examples/, unchanged. EXAMPLES="go node" runs those, whose tools the tests do not need."""

import io
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import fastavro
import pytest

from sidecar.cli.dev import EXAMPLE_SCHEMAS
from tests.examples.faults import Fault, faulty
from tests.services.java import fetch_classpath, java_command, run_tool
from tests.services.process import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
SCHEMA = (EXAMPLE_SCHEMAS / "payments-value.v1.id15.avsc").read_text()
LOST_ANSWER = Fault(None, forwarded=True)


@pytest.fixture(scope="module", params=os.environ.get("EXAMPLES", "python java").split())
def send(request, tmp_path_factory):
    if request.param == "java":
        dependencies = ElementTree.parse(EXAMPLES / "java/pom.xml").iter("dependency")
        jars = fetch_classpath("example", [":".join(part.text for part in each) for each in dependencies])
        classes = tmp_path_factory.mktemp("classes")
        run_tool(["javac", "-cp", jars, "-d", classes, EXAMPLES / "java/Send.java"])
        command = [*java_command(), "-cp", f"{classes}{os.pathsep}{jars}", "Send"]
    else:
        command = {
            "python": [sys.executable, EXAMPLES / "python/send.py"],
            "go": ["go", "run", EXAMPLES / "go/send.go"],
            "node": ["node", EXAMPLES / "node/send.mjs"],
        }[request.param]

    def send(url, *topic):
        env = os.environ | {"PRODUCER_URL": f"{url}/producers", "TZ": "Asia/Kolkata"}
        return subprocess.run([*command, *topic], env=env, capture_output=True, text=True, timeout=180)

    return send


@pytest.fixture
def topic(kafka, registry):
    name = kafka.create_topic()
    registry.register(f"{name}-value", SCHEMA)
    return name


def assert_one_payment(messages):
    [message] = messages
    assert message.key() == b"alice"
    payment = fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), json.loads(SCHEMA))
    assert abs(payment.pop("paid") - datetime.now(UTC)) < timedelta(minutes=20)
    assert payment == {"id": 2**53 + 1, "amount": Decimal("19.99"), "captured": False, "tags": []}


def test_it_runs_against_dev(send, start_sidecar):
    done = send(start_sidecar("dev").url)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["value_schema_id"] == 15


def test_a_lost_answer_and_a_wait_leave_one_record(send, sidecar, kafka, topic):
    with faulty(sidecar.url, [Fault(429, (("Retry-After", "1"),)), LOST_ANSWER]) as (url, attempts):
        done = send(url, topic)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["offsets"] == [{"partition": 0, "offset": 0}]
    assert len(attempts) == 3
    assert attempts[1].at - attempts[0].at >= 1
    assert_one_payment(kafka.read(topic))


def test_a_spooled_topics_202_is_success(send, start_sidecar, kafka, registry, topic, tmp_path):
    config = {"state": str(tmp_path), "topic_defaults": {"spool": True}}
    spooling = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)
    with faulty(spooling.url, [LOST_ANSWER]) as (url, attempts):
        done = send(url, topic)
    assert (done.returncode, len(attempts)) == (0, 2), done.stderr
    assert json.loads(done.stdout)["spooled"]
    assert_one_payment(wait_until(lambda: kafka.read(topic), "the spool to drain"))


def test_passing_faults_are_retried_with_the_same_key_and_bytes(send):
    dated = Fault(503, (("Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT"),))
    with faulty(None, [Fault(408), Fault(500), dated, Fault(504), Fault(200)]) as (url, attempts):
        done = send(url)
    assert done.returncode == 0, done.stderr
    assert len(attempts) == 5
    assert len({(attempt.key, attempt.body) for attempt in attempts}) == 1


def test_a_refusal_is_final_and_gives_its_reason(send, sidecar, kafka, registry):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", SCHEMA.replace('"id", "type": "long"', '"id", "type": "int"'))
    with faulty(sidecar.url, []) as (url, attempts):
        done = send(url, topic)
    assert (done.returncode, len(attempts)) == (1, 1)
    assert "records[0].value.id" in done.stderr
    assert kafka.read(topic) == []


@pytest.mark.parametrize(
    ("faults", "in_doubt"),
    [
        pytest.param([Fault(302, (("Location", "/producers/payments"),))], False, id="redirect"),
        pytest.param([Fault(429, (("Retry-After", "3600"),))], False, id="wait past the deadline"),
        pytest.param([Fault(504), Fault(401)], True, id="refusal after an unknown outcome"),
    ],
)
def test_giving_up_says_whether_the_record_may_be_written(send, faults, in_doubt):
    with faulty(None, faults) as (url, attempts):
        done = send(url)
    assert (done.returncode, len(attempts)) == (1, len(faults))
    assert f"{faults[-1].status}: injected" in done.stderr
    assert (f"may be written, with key {attempts[0].key}" in done.stderr) == in_doubt
