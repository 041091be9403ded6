"""Settings for who may call the sidecar."""

from sidecar.config.section import Section


class TlsSettings(Section, frozen=True):
    cert_file: str | None = None
    key_file: str | None = None


class AuthSettings(Section, frozen=True):
    none: bool = False
