"""An HTTP client for the services that we depend on."""

import ssl
from base64 import b64encode

import aiohttp
from yarl import URL

from sidecar.errors import ConfigError
from sidecar.secrets import Followed


def service_url(text: str, setting: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and "," not in url.host:
            return url
    except ValueError:
        pass
    raise ConfigError(f"{setting} must be one URL that starts with http:// or https://")


def shown(url: URL) -> str:
    """Without the parts that may be secret."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def basic_authorization(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


def client_tls(
    section: str, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext | bool:
    if not ca_file and not cert_file:
        return True  # verify against the system's authorities
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise ConfigError(f"{section}: cannot load ca_file, cert_file or key_file as PEM: {error}") from None
    return context


def followed_tls(
    section: str, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> Followed[ssl.SSLContext | bool]:
    """A new context whenever one of the files changes."""
    if key_file and not cert_file:
        raise ConfigError(f"{section}.key_file needs {section}.cert_file")
    name = f"{section}.cert_file" if cert_file else f"{section}.ca_file"
    files = [file for file in (ca_file, cert_file, key_file) if file]
    return Followed(name, files, lambda _: client_tls(section, ca_file, cert_file, key_file)).required()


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


def tls_remedy(error: Exception, section: str) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"check the URL's host, and put the server's authority in {section}.ca_file"
    # Under TLS 1.3 a server refuses a client's certificate after the handshake, often by hanging up.
    hung_up = isinstance(error, aiohttp.ClientOSError | aiohttp.ServerDisconnectedError)
    if hung_up and (
        isinstance(error, aiohttp.ClientSSLError) or not isinstance(error, aiohttp.ClientConnectorError)
    ):
        return f"if it wants a client certificate, check {section}.cert_file and key_file"
    return ""
