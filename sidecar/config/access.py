"""Settings for who may call the sidecar."""

from typing import Annotated

from msgspec import Meta

from sidecar.config.section import Seconds, Section

ANY = "any"  # for an audience or a scope that is not to be checked

Rate = Annotated[float, Meta(ge=0.001, le=1e9)]


class TlsSettings(Section, frozen=True):
    cert_file: str | None = None
    key_file: str | None = None  # None: the key is in cert_file
    client_ca_file: str | None = None


class JwtSettings(Section, frozen=True):
    jwks_url: str | None = None
    key_file: str | None = None
    issuer: str | None = None
    audience: tuple[str, ...] = ()
    scope: str = "kafka:w"
    clock_skew: Annotated[float, Meta(ge=0, le=600)] = 60
    jwks_refresh: Seconds = 300
    jwks_ca_file: str | None = None
    jwks_allow_http: bool = False


class Callers(Section, frozen=True):
    """Those who fit every pattern that is given."""

    subject: str | None = None
    client_id: str | None = None
    certificate: str | None = None


class TopicRule(Callers, frozen=True):
    topics: tuple[str, ...] = ()


class RateLimit(Section, frozen=True):
    requests_per_second: Rate | None = None
    records_per_second: Rate | None = None


class AuthSettings(Section, frozen=True):
    none: bool = False
    jwt: JwtSettings | None = None
    rules: tuple[TopicRule, ...] | None = None  # None: every caller may write every topic
    admins: tuple[Callers, ...] = ()
    rate_limit: RateLimit = RateLimit()
