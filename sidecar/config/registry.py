"""Settings for the schema registry."""

from sidecar.config.section import Seconds, Section


class RegistrySettings(Section, frozen=True):
    url: str | None = None
    context: str | None = None
    username: str | None = None
    password: str | None = None
    token: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    timeout: Seconds = 5
