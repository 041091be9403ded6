"""Settings for the schema registry."""

from msgspec import field

from sidecar.config.oauth import OAuthSettings
from sidecar.config.section import Seconds, Section


class RegistrySettings(Section, frozen=True):
    url: str | None = None  # or several, with commas between
    context: str | None = None
    username: str | None = None
    password: str | None = None
    token: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    timeout: Seconds = 5
    username_file: str | None = None
    password_file: str | None = None
    oauth: OAuthSettings = OAuthSettings()
    headers: dict[str, str] = field(default_factory=dict)
    header_files: dict[str, str] = field(default_factory=dict)
