"""Refuses half-given or contradictory access settings, since a guess could leave the sidecar open."""

import ipaddress

from sidecar.config import Settings
from sidecar.config.access import ANY, AuthSettings, Callers, JwtSettings
from sidecar.errors import ConfigError, quote
from sidecar.http_client import service_url

_WAYS_OUT = "fill in auth.jwt, set tls.client_ca_file, or say `auth: none`"


def check_settings(settings: Settings) -> None:
    auth = settings.auth
    by_token, by_certificate = auth.jwt is not None, settings.tls.client_ca_file is not None
    if auth.none and (by_token or by_certificate):
        raise ConfigError("`auth: none` contradicts auth.jwt and tls.client_ca_file; keep one or the other")
    if not (auth.none or by_token or by_certificate):
        if settings.socket is None and not _is_loopback(settings.host):
            raise ConfigError(f"anyone who can reach {quote(settings.host)} could publish: {_WAYS_OUT}")
        if auth != AuthSettings():
            raise ConfigError(
                f"auth does not say how callers are identified: {_WAYS_OUT} (`none: true` beside other "
                "settings)"
            )
    if auth.jwt is not None:
        _check_jwt(auth.jwt)
    if auth.rules is not None and not auth.rules:
        raise ConfigError(
            "auth.rules is empty, so no caller could write; add a rule, or remove it to allow all"
        )
    for index, rule in enumerate(auth.rules or ()):
        _check_callers(f"auth.rules[{index}]", rule, by_token, by_certificate)
        if not rule.topics:
            raise ConfigError(f'auth.rules[{index}].topics is needed; ["*"] is every topic')
    for index, admins in enumerate(auth.admins):
        _check_callers(f"auth.admins[{index}]", admins, by_token, by_certificate)


def _check_jwt(jwt: JwtSettings) -> None:
    if bool(jwt.jwks_url) == bool(jwt.key_file):
        raise ConfigError("auth.jwt needs exactly one of jwks_url and key_file")
    if not jwt.issuer:
        raise ConfigError("auth.jwt.issuer is needed: the `iss` claim of your tokens")
    if not jwt.audience or not all(jwt.audience):
        raise ConfigError(f"auth.jwt.audience is needed: the `aud` claim of your tokens, or `{ANY}`")
    if ANY in jwt.audience and len(jwt.audience) > 1:
        raise ConfigError(f"auth.jwt.audience must be `{ANY}` alone, or a list without it")
    if len(jwt.scope.replace(",", " ").split()) != 1:
        raise ConfigError(f"auth.jwt.scope must be one scope, or `{ANY}`")
    if jwt.jwks_url:
        url = service_url(jwt.jwks_url, "auth.jwt.jwks_url")
        if url.scheme == "http" and not (jwt.jwks_allow_http or _is_loopback(url.host or "")):
            raise ConfigError(
                "auth.jwt.jwks_url must be https://, or whoever is on the path can forge tokens; if "
                "a service mesh protects it, set auth.jwt.jwks_allow_http"
            )
    elif jwt.jwks_ca_file or jwt.jwks_allow_http:
        raise ConfigError("auth.jwt.jwks_ca_file and jwks_allow_http go with jwks_url, not with key_file")


def _check_callers(path: str, callers: Callers, by_token: bool, by_certificate: bool) -> None:
    given = {
        name: value for name in Callers.__struct_fields__ if (value := getattr(callers, name)) is not None
    }
    if not given or not all(given.values()):
        raise ConfigError(f'{path} must name its callers by subject, client_id or certificate; "*" fits all')
    if "certificate" in given and not by_certificate:
        raise ConfigError(f"{path} names a certificate, which needs tls.client_ca_file")
    if given.keys() - {"certificate"} and not by_token:
        raise ConfigError(f"{path} names a token's subject or client_id, which needs auth.jwt")


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
