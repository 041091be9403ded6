"""The shipped rules and dashboard, in a real Prometheus that scrapes sidecars while things go wrong."""

import json
import re
import resource
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.e2e.tallies import tallies, tally_schema, texts
from tests.services.kafka_relay import PRODUCE, RelayedKafka
from tests.services.process import wait_until
from tests.services.prometheus import Prometheus, program
from tests.services.proxy import RegistryProxy
from tests.services.sidecar import Sidecar
from tests.signals.readings import counted

ROOT = Path(__file__).parents[2]
RULES = (ROOT / "config/alerts.yaml").read_text()
DASHBOARD = json.loads((ROOT / "config/dashboard.json").read_text())
ALERTS = {rule["alert"] for rule in yaml.safe_load(RULES)["groups"][0]["rules"] if "alert" in rule}


def test_the_rules_pass_their_unit_tests():
    cases = Path(__file__).with_name("alert_cases.yaml")
    run = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def shortened(rules):
    """A minute becomes a second, or two in a window, which must hold two scrapes on a busy machine."""
    rules = re.sub(r"(for: \d+)m", r"\1s", rules).replace(" * 60", "")
    return re.sub(r"\b(\d+)m\b", lambda minutes: f"{2 * int(minutes[1])}s", rules)


class FaultRun:
    """Sidecars of four kinds, each scraped as a job of that name."""

    def __init__(self, started, registry, folder):
        self.kafka = kafka = started.enter_context(RelayedKafka())
        self.proxy = started.enter_context(RegistryProxy(registry.url))
        self.typed, self.plain = kafka.create_topic(), kafka.create_topic()
        self.small = kafka.create_topic(config={"max.message.bytes": 1000})
        kafka.allow("alice", self.plain)
        registry.register(f"{self.typed}-value", tally_schema())
        (folder / "token").write_text("secret")
        direct = {"servers": [kafka.servers]}
        configs = {
            "typed": {
                "kafka": direct,
                "registry": {"url": self.proxy.url, "token_file": str(folder / "token")},
                "auth": {"none": True, "rate_limit": {"records_per_second": 100}},
            },
            "relayed": {"kafka": json.loads(json.dumps(kafka.relayed_settings())) | {"delivery_timeout": 3}},
            "audited": {
                "kafka": direct | {"properties": {"client.id": "rationed"}},
                "audit": {"target": "topic", "topic": self.small},
            },
            "spooling": {
                "kafka": direct,
                "state": str(folder / "state"),
                "topic_defaults": {"spool": True},
                "spool": {"max_bytes": 100_000},
            },
        }
        self.sidecars = {job: started.enter_context(Sidecar(config=each)) for job, each in configs.items()}
        ports = {job: sidecar.port for job, sidecar in self.sidecars.items()}
        self.prometheus = started.enter_context(Prometheus(ports, shortened(RULES)))

    def post(self, job, topic, body, headers=None):
        return self.sidecars[job].post(f"/producers/{topic}", body, headers).status

    def fired(self):
        series = self.prometheus.query('max_over_time(ALERTS{alertstate="firing"}[1h])')
        return {(labels["job"], labels["alertname"]) for labels, _ in series}

    def until_fired(self, alerts, meanwhile=lambda: None):
        expected = {(job, f"Sidecar{name}") for job, names in alerts.items() for name in names}

        def all_fired():
            meanwhile()
            return self.fired() >= expected

        try:
            wait_until(all_fired, "the alerts")
        except TimeoutError:
            pytest.fail(f"these did not fire: {expected - self.fired()}")

    def go_through_the_faults(self):
        typed, plain, post = self.typed, self.plain, self.post
        assert [post("typed", typed, tallies(1)), post("spooling", plain, texts("a"))] == [200, 202]
        for job in ("relayed", "audited"):
            wait_until(lambda job=job: post(job, plain + "?dryRun=true", texts("a")) == 200, "the topic")
        assert post("audited", plain, texts("a"), {"Idempotency-Key": "first"}) == 200
        wait_until(lambda: self.prometheus.query("sidecar_spool_forwarded_total"), "a scrape")
        self.fired_when_well = self.fired()

        self.kafka.set_quota("rationed", 20_000)
        assert post("audited", plain, texts("a" * 40_000, key="k" * 2000)) == 200  # too long to audit
        self.kafka.relay.lose(PRODUCE)
        assert post("relayed", plain, texts("a")) == 504
        self.proxy.status = 503

        def callers():
            post("typed", typed, tallies(*range(30)))
            post("typed", typed, tallies("bad"))
            post("typed", typed, tallies(1), {"Origin": "http://localhost"})
            if ("audited", "SidecarThrottled") not in self.fired():
                post("audited", plain, texts("a" * 20_000))

        self.until_fired(
            {
                "typed": ["SchemasStale", "Overloaded", "CallersDenied", "RecordsRefused"],
                "audited": ["Throttled", "AuditDropped"],
                "relayed": ["OutcomeUnknown"],
            },
            callers,
        )

        # As on a full disk, no file can grow.
        resource.prlimit(self.sidecars["audited"].pid, resource.RLIMIT_FSIZE, (1, 1))
        post("audited", plain, texts("a"), {"Idempotency-Key": "second"})
        post("audited", plain, "{not json")
        self.kafka.relay.close()
        self.kafka.freeze()
        assert post("spooling", self.small, texts("a" * 90_000)) == 202
        self.until_fired(
            {
                "audited": ["LogsDropped", "KeysNotOnDisk"],
                "spooling": ["SpoolStuck", "SpoolNearlyFull"],
                "relayed": ["RecordsFailing"],
            },
            lambda: post("relayed", plain, texts("a")),
        )

        self.kafka.thaw()
        self.sidecars["audited"].kill()
        self.until_fired({"spooling": ["SpoolSetAside"], "audited": ["Down"]})


@pytest.fixture(scope="module")
def run(registry, tmp_path_factory):
    with ExitStack() as started:
        run = FaultRun(started, registry, tmp_path_factory.mktemp("signals"))
        run.go_through_the_faults()
        yield run


def test_real_faults_fire_every_alert(run):
    assert run.fired_when_well == set()
    assert {alert for _, alert in run.fired()} == ALERTS


def test_a_spooled_record_is_counted_once_and_its_forwarding_apart(run):
    assert counted(run.sidecars["spooling"], run.plain) == {"spooled": 1}
    [(labels, count)] = run.prometheus.query("sidecar_spool_forwarded_total")
    assert (labels["topic"], count) == (run.plain, 1)


def filled_in(query):
    """As Grafana does, with All chosen."""
    for variable in DASHBOARD["templating"]["list"]:
        query = query.replace(f"${variable['name']}", variable.get("allValue", ""))
    return query.replace("$__rate_interval", "5m")


def test_every_query_of_the_dashboard_finds_what_its_legend_names(run):
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 20
    for target in targets:
        found = run.prometheus.query(filled_in(target["expr"]))
        assert found, target["expr"]
        for labels, value in found:
            assert value >= 0, target["expr"]  # and so not NaN
            assert labels.keys() >= set(re.findall(r"{{(\w+)}}", target["legendFormat"])), target["expr"]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", filled_in(variable["query"])).groups()
        assert run.prometheus.get(f"label/{label}/values", **{"match[]": series})


def test_the_manual_has_every_metric_and_alert(run):
    manual = (ROOT / "docs/operations.md").read_text()
    exposed = "".join(run.sidecars[job].request("GET", "/metrics").text for job in ("typed", "spooling"))
    names = set(re.findall(r"# TYPE sidecar_(\w+)", exposed)) | ALERTS
    assert {name for name in names if f"`{name}`" not in manual} == set()
