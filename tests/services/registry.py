"""A real schema registry: Apicurio, in memory, through its Confluent-compatible API."""

from urllib.parse import quote

from .client import request
from .java import fetch_archive, java_command
from .process import HOST, Service, free_port

VERSION = "2.3.1.Final"
CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


class Registry(Service):
    def __init__(self, *, benchmark=False):
        self._benchmark = benchmark

    def register(self, subject, text, schema_type="AVRO", references=()):
        """Return the schema's id. Each reference is a dict of `name`, `subject` and `version`."""
        body = {"schema": text, "schemaType": schema_type, "references": list(references)}
        return (
            self.request("POST", f"/subjects/{quote(subject, safe='')}/versions", body).checked().json["id"]
        )

    def set_compatibility(self, subject, level="BACKWARD"):
        """Until this is called, Apicurio checks nothing."""
        self.request("PUT", f"/config/{quote(subject, safe='')}", {"compatibility": level}).checked()

    def delete(self, subject, version=None):
        """Delete one version, or the whole subject."""
        path = f"/subjects/{quote(subject, safe='')}"
        self.request("DELETE", path if version is None else f"{path}/versions/{version}").checked()

    def request(self, method, path, body=None):
        return request(method, self.url, path, body, {"Content-Type": CONTENT_TYPE})

    def _start(self):
        home = fetch_archive("apicurio", f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all")
        port = free_port()
        self.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        command = [
            *java_command(benchmark=self._benchmark),
            f"-Dquarkus.http.host={HOST}",
            f"-Dquarkus.http.port={port}",
            "-jar",
            home / f"apicurio-registry-app-{VERSION}-runner.jar",
        ]
        process = self._spawn("registry", command, cwd=self.folder)
        self.pid = process.pid
        process.wait_until(lambda: self.request("GET", "/subjects").status == 200, ignoring=OSError)
