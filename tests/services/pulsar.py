"""A real standalone Pulsar."""

import sys
import uuid

from .client import request
from .java import fetch_classpath, java_command
from .process import HOST, Service, free_port, write_properties

VERSION = "4.2.4"
OPENED_PACKAGES = [
    "java.base/java.io",
    "java.base/java.nio",
    "java.base/sun.net",
    "java.base/jdk.internal.misc",
    "java.base/java.util.zip",
    "java.management/sun.management",
]


class Pulsar(Service):
    """`settings` are added to the broker's configuration file."""

    def __init__(self, settings=None, *, benchmark=False):
        self._settings = settings or {}
        self._benchmark = benchmark

    @property
    def classpath(self):
        broker = f"org.apache.pulsar:pulsar-broker:{VERSION}"
        return fetch_classpath("pulsar", [broker], bom=f"org.apache.pulsar:pulsar:{VERSION}")

    @property
    def pid(self):
        return self._broker.pid

    def create_topic(self, name=None, partitions=0, persistent=True):
        """Take `topic` or `tenant/namespace/topic`, and return it; a non-persistent one with its scheme."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        place = name if "/" in name else f"public/default/{name}"
        path = f"/admin/v2/{'persistent' if persistent else 'non-persistent'}/{place}"
        if partitions:
            self.request("PUT", f"{path}/partitions", partitions).checked()
        else:
            self.request("PUT", path, {}).checked()
        return name if persistent else f"non-persistent://{place}"

    def request(self, method, path, body=None, headers=None):
        return request(method, self.admin_url, path, body, headers)

    def kill(self):
        self._broker.kill()

    def restart(self):
        """Start again on the old ports and data."""
        self.kill()
        self._launch()

    def _start(self):
        self._command = [
            *java_command(benchmark=self._benchmark),
            "-XX:MaxDirectMemorySize=1g",
            *(f"--add-opens={package}=ALL-UNNAMED" for package in OPENED_PACKAGES),
            *("-cp", self.classpath, "org.apache.pulsar.PulsarStandaloneStarter"),
            *("-c", "standalone.conf", "--no-functions-worker", "--no-stream-storage"),
            *("--advertised-address", HOST, "--bookkeeper-port", free_port()),
        ]
        port, admin_port = free_port(), free_port()
        self.url = f"pulsar://{HOST}:{port}"
        self.admin_url = f"http://{HOST}:{admin_port}"
        settings = {
            "clusterName": "standalone",
            "bindAddress": HOST,
            "advertisedAddress": HOST,
            "listeningInterface": "lo0" if sys.platform == "darwin" else "lo",
            "allowLoopback": True,
            "brokerServicePort": port,
            "webServicePort": admin_port,
            "managedLedgerDefaultEnsembleSize": 1,
            "managedLedgerDefaultWriteQuorum": 1,
            "managedLedgerDefaultAckQuorum": 1,
            "loadManagerClassName": "org.apache.pulsar.broker.loadbalance.NoopLoadManager",
            "brokerDeleteInactiveTopicsEnabled": False,
            "brokerDeduplicationEnabled": True,
            "diskUsageThreshold": 0.99,
            "diskUsageWarnThreshold": 0.98,
        }
        write_properties(self.folder / "standalone.conf", settings | self._settings)
        self._launch()

    def _launch(self):
        self._broker = self._spawn("pulsar", self._command, cwd=self.folder)
        self._broker.wait_until(
            lambda: "public/default" in self.request("GET", "/admin/v2/namespaces/public").text,
            ignoring=OSError,
        )
