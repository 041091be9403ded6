"""`sidecar schemas openapi`."""

import json

from tests.cli.commands import config_file, run
from tests.e2e.tallies import tally_schema
from tests.openapi.test_typed_documents import ask
from tests.services import pulsar_topics


def test_the_command_writes_what_the_server_gives(sidecar, registry, topics, tmp_path):
    flags = [f"--topic={topic}" for topic in vars(topics).values()]
    served = ask(sidecar, *reversed(vars(topics).values())).json
    assert json.loads(run("schemas", "openapi", "--registry", registry.url, *flags).stdout) == served
    assert (
        run("schemas", "pull", "--registry", registry.url, "--schemas", tmp_path, *flags[:3]).returncode == 0
    )
    from_folder = run("schemas", "openapi", "--schemas", tmp_path, *flags)
    assert json.loads(from_folder.stdout) == served
    assert topics.plain in from_folder.stderr and topics.order not in from_folder.stderr
    assert json.loads(run("schemas", "openapi").stdout) == sidecar.request("GET", "/openapi.json").json


def test_the_command_writes_nothing_for_a_topic_that_lacks_its_schema(tmp_path):
    config = config_file(tmp_path, {"topics": {"ord*": {"value_format": "avro"}}})
    done = run("schemas", "openapi", "--config", config, "--topic", "orders")
    assert (done.returncode, done.stdout) == (1, "") and "orders-value" in done.stderr


def test_the_command_reads_pulsars_schemas(pulsar, start_sidecar):
    topic, flags = pulsar.create_topic(), pulsar_topics.flags(pulsar)
    pulsar_topics.upload(pulsar, topic, "JSON", tally_schema())
    done = run("schemas", "openapi", *flags, "--topic", topic)
    assert (json.loads(done.stdout), done.stderr) == (ask(start_sidecar(*flags), topic).json, "")
