import subprocess
import sys

import msgspec
import pytest

from sidecar import app
from sidecar.config import Settings
from sidecar.errors import ConfigError
from tests.services.process import HOST, free_port

PULSAR = {"url": f"pulsar://{HOST}:{free_port()}", "admin_url": f"http://{HOST}:{free_port()}"}
FLAGS = "--pulsar", PULSAR["url"], "--pulsar-admin", PULSAR["admin_url"]


@pytest.mark.parametrize(
    ("tree", "says"),
    [
        ({"kafka": {"servers": ["kafka:9092"]}}, "one broker"),
        ({"registry": {"url": "http://registry"}}, "--registry"),
        ({"schemas": "schemas"}, "--schemas"),
        ({"topics": {"a": {"framing": "auto"}}}, "topics.a.framing"),
        ({"topic_defaults": {"value_subject_strategy": "record_name"}}, "value_subject_strategy"),
        ({"topics": {"a": {}, "public/default/a": {}}}, "another spelling"),
        ({"topics": {"a-partition-0": {}}}, "name the topic"),
        ({"topics": {"a/b": {}}}, "tenant/namespace/topic"),
        ({"pulsar": {"url": PULSAR["url"]}}, "--pulsar-admin"),
        ({"pulsar": {"admin_url": PULSAR["admin_url"]}}, "needs both"),
        ({"pulsar": PULSAR | {"url": "pulsar:6650"}}, "pulsar://HOST:PORT"),
        ({"pulsar": PULSAR | {"admin_url": PULSAR["url"]}}, "pulsar.admin_url"),
        ({"pulsar": PULSAR | {"token": "a", "token_file": "b"}}, "not both"),
        ({"pulsar": PULSAR | {"token": "Bearer a"}}, "the token alone"),
        ({"pulsar": PULSAR | {"token_file": "no-such-file"}}, "token_file"),
        ({"pulsar": PULSAR | {"ca_file": "ca.pem"}}, "pulsar+ssl"),
    ],
)
def test_what_stops_the_start(tree, says):
    with pytest.raises(ConfigError) as refused:
        app.open_backend(msgspec.convert({"pulsar": PULSAR} | tree, Settings)).broker  # noqa: B018
    assert says in str(refused.value)


def test_a_missing_client_says_how_to_install_it():
    program = "import sys; sys.modules['_pulsar'] = None; from sidecar.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "serve", *FLAGS], capture_output=True, text=True)
    assert (done.returncode, "pip install" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_it_starts_and_stops_without_the_broker(start_sidecar):
    sidecar = start_sidecar(*FLAGS)
    reply = sidecar.post("/producers/orders", {"valueFormat": "json", "records": [{"value": 1}]})
    assert (reply.status, reply.json["offsets"][0]["outcome"]) == (503, "not_written")
    assert sidecar.terminate() == 0
