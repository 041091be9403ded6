"""The Helm chart. These need `helm`, so pytest runs them only when this file is named."""

import json
import shutil
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import PurePosixPath

import pytest
import trustme
import yaml

from sidecar.app import DRAIN_GRACE
from sidecar.config import Settings
from sidecar.config.load import load_settings
from sidecar.web.access.settings_check import check_settings
from tests.deploy.image import PROJECT, size_in_bytes
from tests.services.client import request
from tests.services.java import run_tool
from tests.services.process import HOST, ServiceError, accepts_connections, free_port, wait_until
from tests.services.redis import Redis
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer

GATEWAY = yaml.safe_load((PROJECT / "config/helm/gateway-values.yaml").read_text())
SPOOLED = {"topics": {"orders.*": {"spool": True}}}
VOLUME = {"size": "8Gi"}


@pytest.fixture(scope="module")
def charts(tmp_path_factory):
    if not shutil.which("helm"):
        pytest.fail("`helm` is not on the PATH. Install it: conda-forge has it as kubernetes-helm.", False)
    folder = shutil.copytree(PROJECT / "config/helm", tmp_path_factory.mktemp("charts") / "helm")
    run_tool(["helm", "dependency", "update", "--skip-refresh", folder / "orders"])
    return folder


class Release:
    def __init__(self, chart, values, name, folder):
        command = ["helm", "template", name, chart, "--kube-version", "1.29.0", "--values", "-"]
        documents = yaml.safe_load_all(run_tool(command, stdin=yaml.safe_dump(values)))
        self.objects = {each["kind"]: each for each in documents if each}
        self.workload = self.objects.get("Deployment") or self.objects["StatefulSet"]
        self.template = self.workload["spec"]["template"]
        self.pod = self.template["spec"]
        [self.container] = self.pod.get("initContainers") or self.pod["containers"]
        self.volumes = {volume["name"]: volume for volume in self.pod["volumes"]}
        self.config_file = folder / "sidecar.yaml"
        self.config_file.write_text(self.objects["ConfigMap"]["data"]["sidecar.yaml"])
        self.settings = load_settings(str(self.config_file), {}, {})
        check_settings(self.settings)

    def volume_of(self, path):
        mounts = self.container["volumeMounts"]
        [name] = [mount["name"] for mount in mounts if PurePosixPath(path).is_relative_to(mount["mountPath"])]
        return name


@pytest.fixture
def gateway(charts, tmp_path):
    """The example's values, with these in place of its own."""

    def render(config=None, name="events", **values):
        values = GATEWAY | values | {"config": GATEWAY["config"] | (config or {})}
        return Release(charts / "sidecar", values, name, tmp_path)

    return render


@pytest.fixture
def own_pod(charts, tmp_path):
    return lambda config=None, **values: Release(
        charts / "orders", {"sidecar": values | {"config": config or {}}}, "orders", tmp_path
    )


@pytest.fixture(params=["gateway", "own_pod"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {
            "port": 7000,
            "management": {"port": 7001},
            "kafka": {"servers": ["kafka:9092"], "delivery_timeout": 90.5},
            "limits": {"max_memory_bytes": 3 * 2**30 + 1},
            "idempotency": {"max_disk_bytes": 10**10},
        },
    ],
)
def test_the_pod_follows_the_settings(either, config):
    release = either(config)
    settings, container = release.settings, release.container
    if not config:
        assert (settings.limits, settings.idempotency) == (Settings().limits, Settings().idempotency)
    spare = size_in_bytes(container["resources"]["limits"]["memory"]) - settings.limits.max_memory_bytes
    assert 56 * 2**20 <= spare < settings.limits.max_memory_bytes / 3
    tmp = release.volumes[release.volume_of("/tmp")]["emptyDir"]
    assert size_in_bytes(tmp["sizeLimit"]) > settings.idempotency.max_disk_bytes
    assert release.pod["terminationGracePeriodSeconds"] > 5 + settings.kafka.delivery_timeout + DRAIN_GRACE
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports[container["startupProbe"]["httpGet"]["port"]] == settings.management.port
    config_map = release.volumes[release.volume_of(container["args"][-1])]["configMap"]
    assert config_map == release.objects["ConfigMap"]["metadata"]
    if service := release.objects.get("Service"):
        [port] = service["spec"]["ports"]
        assert (settings.host, settings.listen_port) == ("0.0.0.0", ports[port["targetPort"]])
        assert service["spec"]["selector"].items() <= release.template["metadata"]["labels"].items()


def test_a_sidecar_is_native_and_only_its_pod_can_reach_it(own_pod):
    release = own_pod()
    assert release.objects.keys() == {"ConfigMap", "Deployment"}
    assert release.container["restartPolicy"] == "Always"
    [url] = release.pod["containers"][0]["env"]
    assert url["value"] == f"http://{release.settings.host}:{release.settings.listen_port}/producers"


def test_new_settings_make_new_pods(either):
    assert either().template != either({"log_level": "debug"}).template


@pytest.mark.parametrize("config", [SPOOLED, {"topic_defaults": {"spool": True}}])
def test_a_spool_is_on_a_claim_or_refused(either, config):
    with pytest.raises(ServiceError, match="needs a volume that outlives the pod"):
        either(config)
    release = either(config, state=VOLUME)
    [claim] = release.objects["StatefulSet"]["spec"]["volumeClaimTemplates"]
    assert release.volume_of(release.settings.state) == claim["metadata"]["name"]
    assert claim["metadata"]["name"] not in release.volumes
    assert release.pod["securityContext"]["fsGroup"] == release.container["securityContext"]["runAsGroup"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"config": {"auth": None}}, "any pod could publish"),
        ({"config": {"auth": {"none": False}}}, "any pod could publish"),
        ({"env": []}, "written twice"),
        ({"env": [], "state": VOLUME}, "written twice"),
        ({"env": [], "gateway": {"replicas": 1}}, "written twice"),
        ({"env": [{"name": "SIDECAR_IDEMPOTENCY_REDIS_URL", "value": ""}]}, "written twice"),
        ({"env": [{"name": "SIDECAR_LIMITS_MAX_MEMORY_BYTES", "value": "1"}]}, "put it under `config`"),
        ({"config": {"state": "/tmp/state"} | SPOOLED}, "set state.size"),
        ({"config": {"topics": {"t": {"spool": "yes"}}}}, "spool"),
        ({"config": {"limits": {"max_memory_bytes": "1Gi"}}}, "max_memory_bytes"),
        ({"config": {"kafka": None}}, "name a broker"),
        ({"image": ""}, "set `image`"),
        ({"replicas": 3}, "replicas"),
    ],
)
def test_unsafe_or_mistaken_values_are_refused(gateway, values, message):
    with pytest.raises(ServiceError, match=message):
        gateway(**values)


@pytest.mark.parametrize(
    "values",
    [
        {"config": {"auth": "none", "tls": None, "kafka": "kafka:9092"}},
        {"config": {"auth": None, "tls": GATEWAY["config"]["tls"] | {"client_ca_file": "/ca.pem"}}},
        {"config": {"kafka": None, "registry": None, "pulsar": {"url": "pulsar://pulsar:6650"}}},
        {"env": [], "config": {"idempotency": {"redis_url": "redis://redis"}}},
        {"env": [], "gateway": {"replicas": 1}, "state": VOLUME},
        {"name": "x" * 53},
    ],
)
def test_other_safe_gateways_render_and_load(gateway, values):
    assert len(gateway(**values).workload["metadata"]["name"]) <= 52


def test_two_replicas_need_a_token_and_write_a_retry_once(gateway, kafka, start_sidecar, tmp_path):
    topic, signer, authority = kafka.create_topic(), Signer(), trustme.CA()
    (tmp_path / "jwt.pem").write_bytes(signer.pem)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    release = gateway(
        {
            "kafka": {"servers": [kafka.servers]},
            "registry": None,
            "tls": {"cert_file": str(tmp_path / "tls.pem")},
            "auth": {"jwt": CLAIMS_SETTINGS | {"key_file": str(tmp_path / "jwt.pem")}},
        }
    )
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    def post(port, headers):
        with closing(HTTPSConnection(HOST, port, context=context, timeout=60)) as connection:
            body = json.dumps({"valueFormat": "json", "records": [{"value": 1}]})
            connection.request("POST", f"/producers/{topic}", body, {"Idempotency-Key": "one"} | headers)
            return connection.getresponse().status

    [variable] = release.container["env"]
    with Redis() as redis:
        for _ in range(release.workload["spec"]["replicas"]):
            management = free_port()
            env = {"SIDECAR_MANAGEMENT_HOST": HOST, "SIDECAR_MANAGEMENT_PORT": str(management)}
            env[variable["name"]] = redis.url
            replica = start_sidecar("--config", release.config_file, "--host", HOST, env=env)
            wait_until(lambda port=management: accepts_connections(port), "the management port")
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                path = release.container[probe]["httpGet"]["path"]
                assert request("GET", f"http://{HOST}:{management}", path).status == 200
            assert (post(replica.port, {}), post(replica.port, signer.bearer())) == (401, 200)
    assert [message.value() for message in kafka.read(topic)] == [b"1"]
