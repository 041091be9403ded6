"""The connection to the sidecar under test, and the calls that come before the load."""

import contextlib
import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote as escape

import aiohttp
from yarl import URL

from sidecar.errors import ConfigError, Refused, Unavailable
from sidecar.http_client import explain, service_url

_MAX_ERROR_CHARACTERS = 400


def topic_url(base: str, topic: str) -> URL:
    url = service_url(base, "--url")
    if url.user or url.password or url.query_string:
        raise ConfigError("--url takes no user, password or query; give credentials by --token or --header")
    return url.with_path(f"{url.raw_path.rstrip('/')}/producers/{escape(topic, safe='')}", encoded=True)


def connect(headers: Mapping[str, str], tls: ssl.SSLContext | bool, timeout: float) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0),  # the load bounds itself
        headers={"Content-Type": "application/json"} | dict(headers),
        timeout=aiohttp.ClientTimeout(total=timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def describe(session: aiohttp.ClientSession, url: URL) -> dict[str, Any]:
    """The topic's schemas and example request."""
    answer = await _call(session, "GET", url, None)
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(answer), dict) and found.keys() >= {"key", "value", "example"}:
            return found
    raise Refused(f"GET {url} did not describe a topic; is that a sidecar?")


async def rehearse(session: aiohttp.ClientSession, url: URL, body: bytes) -> None:
    """A dry run, so that a test which could only fail ends before it writes."""
    await _call(session, "POST", url.with_query(dryRun="true"), body)


def error_text(answer: bytes) -> str:
    """The reason in a failure's body, short and safe for a terminal."""
    text = answer.decode(errors="replace")
    with contextlib.suppress(ValueError, KeyError, TypeError):
        text = str(json.loads(text)["description"])
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_ERROR_CHARACTERS]).strip()


async def _call(session: aiohttp.ClientSession, method: str, url: URL, body: bytes | None) -> bytes:
    try:
        async with session.request(method, url, data=body, allow_redirects=False) as reply:
            answer = await reply.read()
    except aiohttp.ClientConnectorCertificateError as error:
        raise Unavailable(
            f"the certificate of {url.origin()} is not trusted: {error.certificate_error}; "
            "give --ca-file, or --insecure"
        ) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"no answer from {url.origin()}: {explain(error)}; check --url") from None
    if reply.status != 200:
        raise Refused(
            f"nothing was written: {method} {url} was answered {reply.status}: {error_text(answer)}"
        )
    return answer
