"""A real Prometheus."""

import shutil
from urllib.parse import urlencode

import yaml

from .client import request
from .process import HOST, Service, ServiceError, free_port


def program(name):
    if (path := shutil.which(name)) is None:
        raise ServiceError(f"these tests need {name} on the PATH; it is in the package `prometheus`")
    return path


class Prometheus(Service):
    """Scrapes each port, as the job that it is given under, and evaluates the rules, twice a second."""

    def __init__(self, ports, rules):
        self._ports = ports
        self._rules = rules

    def query(self, expression):
        """Each series' labels and value."""
        found = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def get(self, path, **parameters):
        return request("GET", self.url, f"/api/v1/{path}?{urlencode(parameters)}").checked().json["data"]

    def _start(self):
        address = f"{HOST}:{free_port()}"
        self.url = f"http://{address}"
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": [f"{HOST}:{port}"]}]}
                for job, port in self._ports.items()
            ],
        }
        (self.folder / "rules.yaml").write_text(self._rules)
        (self.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [program("prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        server = self._spawn("prometheus", [*command, f"--web.listen-address={address}"], cwd=self.folder)
        server.wait_until(
            lambda: len(self.query("up == 1")) == len(self._ports), ignoring=(OSError, ServiceError)
        )
