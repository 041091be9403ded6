"""An HTTP client for the services that we depend on."""

import ssl

import aiohttp
from yarl import URL

from sidecar.errors import ConfigError


def service_url(text: str, setting: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise ConfigError(f"{setting} must be one URL that starts with http:// or https://")


def client_tls(
    section: str, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext | bool:
    if not ca_file and not cert_file:
        return True  # verify against the system's authorities
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        raise ConfigError(f"{section}: cannot load ca_file, cert_file or key_file as PEM: {error}") from None
    return context


def open_session(timeout: float, tls: ssl.SSLContext | bool = True) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, keepalive_timeout=55),
        timeout=aiohttp.ClientTimeout(total=timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def explain(error: Exception) -> str:
    """Why a call failed. Other errors' text can hold the request's headers."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, aiohttp.ClientConnectionError):
        return str(error)
    return type(error).__name__
