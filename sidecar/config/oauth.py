"""Settings for signing in to a service with OAuth 2's client credentials."""

from sidecar.config.section import Section


class OAuthSettings(Section, frozen=True):
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    client_secret_file: str | None = None
    scope: str | None = None
    audience: str | None = None
    ca_file: str | None = None  # for the issuer, which seldom shares the service's authority
