import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from sidecar.app import DRAIN_GRACE
from sidecar.config.load import load_settings
from tests.deploy.image import PROJECT, Container, Image, size_in_bytes
from tests.services.client import request
from tests.services.process import HOST, accepts_connections, free_port

CONFIG_MAP, DEPLOYMENT = yaml.safe_load_all((PROJECT / "config" / "kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
[SIDECAR] = POD["initContainers"]
ENV = {variable["name"]: variable["value"] for variable in SIDECAR["env"]}
PROBES = [SIDECAR[name]["httpGet"] for name in ("startupProbe", "livenessProbe", "readinessProbe")]
VOLUMES = {
    mount["mountPath"]: volume
    for mount in SIDECAR["volumeMounts"]
    for volume in POD["volumes"]
    if volume["name"] == mount["name"]
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    image = Image(folder, EXTRAS="pulsar")
    for path, volume in VOLUMES.items():
        if volume.get("configMap") == CONFIG_MAP["metadata"]:
            Path(image.inside(path)).mkdir(parents=True)
            for name, text in CONFIG_MAP["data"].items():
                Path(image.inside(path), name).write_text(text)
    yield image
    shutil.rmtree(folder)


def files_outside_tmp(image):
    files = (file for file in image.root.rglob("*") if not file.is_relative_to(image.root / "tmp"))
    return {file: file.lstat().st_mtime_ns for file in files}


def test_the_image_runs_dev_with_its_packaged_schemas(image):
    port = free_port()
    with Container(image, ["dev", "--port", str(port)]) as container:
        container.process.wait_until(lambda: accepts_connections(port))
        body = {"valueSchemaId": 13, "records": [{"key": "alice", "value": {"count": 2}}]}
        reply = request("POST", f"http://{HOST}:{port}", "/producers/test1", body).checked()
        assert reply.json["offsets"][0]["offset"] == 0


def test_the_image_has_the_extras_and_nothing_of_the_checkout(image):
    script = "import pulsar, redis, sidecar; print(sidecar.__file__)"
    location = subprocess.check_output(["python", "-c", script], env=image.env, cwd=image.root, text=True)
    assert Path(location).resolve().is_relative_to(image.root.resolve())


def test_the_manifest_agrees_with_the_image_and_its_own_settings(image):
    settings = load_settings(image.inside(SIDECAR["args"][-1]), ENV, {})
    ports = {port["name"]: port["containerPort"] for port in SIDECAR["ports"]}
    assert {ports[probe["port"]] for probe in PROBES} == {settings.management.port}
    assert settings.management.host == "0.0.0.0"
    assert (
        POD["containers"][0]["env"][0]["value"] == f"http://{settings.host}:{settings.listen_port}/producers"
    )
    assert POD["terminationGracePeriodSeconds"] > settings.kafka.delivery_timeout + DRAIN_GRACE
    security = SIDECAR["securityContext"]
    assert image.user == f"{security['runAsUser']}:{security['runAsGroup']}" != "0:0"
    assert size_in_bytes(VOLUMES["/tmp"]["emptyDir"]["sizeLimit"]) > settings.idempotency.max_disk_bytes
    assert size_in_bytes(SIDECAR["resources"]["limits"]["memory"]) > settings.limits.max_memory_bytes


def test_the_manifests_container_answers_probes_publishes_and_stops(image, kafka, registry):
    topic, port, management = kafka.create_topic(), free_port(), free_port()
    schema_id = registry.register(
        f"{topic}-value", 'syntax = "proto3"; message M { int32 n = 1; }', "PROTOBUF"
    )
    addresses = {"kafka:9092": kafka.servers, "http://schema-registry:8081": registry.url}
    env = {name: addresses.get(value, value) for name, value in ENV.items()}
    env |= {
        "SIDECAR_PORT": str(port),
        "SIDECAR_MANAGEMENT_HOST": HOST,
        "SIDECAR_MANAGEMENT_PORT": str(management),
    }
    before = files_outside_tmp(image)
    with Container(image, SIDECAR["args"], env) as container:
        process, management_url = container.process, f"http://{HOST}:{management}"
        process.wait_until(lambda: accepts_connections(management))
        for path in (*(probe["path"] for probe in PROBES), "/metrics"):
            assert request("GET", management_url, path, headers={"Host": "10.0.0.7:8081"}).status == 200
        body = {"records": [{"value": {"n": 5}}]}
        assert request("POST", management_url, f"/producers/{topic}", body).status == 404
        request("POST", f"http://{HOST}:{port}", f"/producers/{topic}", body).checked()
        process.send_signal(signal.SIGTERM)
        assert process.wait(POD["terminationGracePeriodSeconds"]) == 0
        assert "is not a setting" not in process.log()
    assert [message.value() for message in kafka.read(topic)] == [
        b"\0" + schema_id.to_bytes(4) + b"\0\x08\x05"
    ]
    assert files_outside_tmp(image) == before


def test_a_restarted_container_finds_its_keys_in_tmp(image, kafka):
    topic, port = kafka.create_topic(), free_port()
    env = {"SIDECAR_KAFKA": kafka.servers, "SIDECAR_PORT": str(port)}
    env |= {"SIDECAR_MANAGEMENT_HOST": HOST, "SIDECAR_MANAGEMENT_PORT": str(free_port())}
    body = {"valueFormat": "json", "records": [{"value": 1}]}
    before = files_outside_tmp(image)
    for _ in range(2):
        with Container(image, SIDECAR["args"], env) as container:  # which ends in kill -9
            container.process.wait_until(lambda: accepts_connections(port))
            url = f"http://{HOST}:{port}"
            request("POST", url, f"/producers/{topic}", body, {"Idempotency-Key": "one"}).checked()
    assert [message.value() for message in kafka.read(topic)] == [b"1"]
    assert files_outside_tmp(image) == before
