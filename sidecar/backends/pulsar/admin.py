"""Calls to Pulsar's admin API, which knows the topics and holds their schemas."""

import re
from fnmatch import fnmatchcase
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from sidecar import metrics
from sidecar.backends.pulsar.settings import read_token
from sidecar.config.pulsar import PulsarSettings
from sidecar.errors import Cause, ConfigError, Refused, SidecarError, Unavailable, quote
from sidecar.http_client import client_tls, explain, open_session, service_url

T = TypeVar("T")

MAX_REDIRECTS = 5
_CHECK_URL = "check pulsar.admin_url"
_JAVA_NOISE = re.compile(r"---.*?---\s*Message:|(?:[a-z]\w*\.)+[\w$]*Exception:")


class _Problem(msgspec.Struct):
    reason: str


class Admin:
    def __init__(self, settings: PulsarSettings) -> None:
        url = service_url(settings.admin_url or "", "pulsar.admin_url")
        if url.user or url.query_string:
            raise ConfigError("pulsar.admin_url takes no credentials; use pulsar.token or pulsar.cert_file")
        self.url = str(url.with_fragment(None)).rstrip("/").removesuffix("/admin/v2")
        self._secure = url.scheme == "https"
        self._own_hosts = [f"{url.host}", f"*.{url.host}", *map(str.lower, settings.admin_hosts)]
        self._settings = settings
        self._tls = client_tls("pulsar", settings.ca_file, settings.cert_file, settings.key_file)
        self._session: aiohttp.ClientSession | None = None
        self._reachable = False
        metrics.gauge("broker_up", "1 if the broker answered when last asked.", lambda: self._reachable)

    async def get(self, path: str, answer: type[T]) -> T | None:
        """None if Pulsar says that there is no such thing."""
        status, content = await self.call("GET", path)
        # A 404 from a wrong URL must not read as "no schema", and only Pulsar's own gives a reason.
        if status == 404 and reason_in(content):
            return None
        if status != 200:
            raise self._error(status, reason_in(content))
        try:
            return msgspec.json.decode(content, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Unavailable(f"{self.url} does not answer as Pulsar does", remedy=_CHECK_URL) from None

    async def call(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        """Follows redirects, since a broker sends us on to the one that owns the topic."""
        self._session = self._session or open_session(self._settings.timeout, self._tls)
        url = URL(f"{self.url}/admin/v2/{path}", encoded=True)
        token = read_token(self._settings)
        for _ in range(MAX_REDIRECTS + 1):
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            withheld = token is not None and not self._may_see_token(url)
            if token and not withheld:
                headers["Authorization"] = f"Bearer {token}"
            try:
                async with self._session.request(
                    method, url, data=body, headers=headers, allow_redirects=False
                ) as response:
                    status, content = response.status, await response.read()
                if status in (307, 308) and "Location" in response.headers:
                    url = url.join(URL(response.headers["Location"], encoded=True)).with_user(None)
                    continue
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._reachable = False
                metrics.broker_errors["admin_unreachable",] += 1
                problem = f"the Pulsar broker's admin API at {self.url} did not answer: {explain(error)}"
                raise Unavailable(problem) from None
            self._reachable = True
            if withheld and status in (401, 403):
                raise Unavailable(
                    f"the admin API redirected to {quote(str(url.origin()))}, which was not given the token",
                    remedy="if that is one of your brokers, list its host in pulsar.admin_hosts"
                    + (" and have it redirect to https" if self._secure and url.scheme != "https" else ""),
                )
            return status, content
        raise Unavailable(f"Pulsar's admin API at {self.url} redirected over {MAX_REDIRECTS} times")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _may_see_token(self, url: URL) -> bool:
        if self._secure and url.scheme != "https":
            return False
        return any(fnmatchcase((url.host or "").lower(), pattern) for pattern in self._own_hosts)

    def _error(self, status: int, reason: str) -> SidecarError:
        # Pulsar also answers 401 to a role that it knows but does not permit, and only then gives a reason.
        if status == 403 or (status == 401 and reason):
            return forbidden(reason)
        if status == 401:
            return not_authenticated()
        remedy = _CHECK_URL if status < 500 else "try again"
        said = f" ({quote(reason, 300)})" if reason else ""
        return Unavailable(f"Pulsar's admin API at {self.url} answered {status}{said}", remedy=remedy)


def not_authenticated() -> Unavailable:
    return Unavailable(
        "Pulsar authentication failed: it did not accept the sidecar's credentials",
        Cause.BROKER_AUTHENTICATION,
        remedy="check pulsar.token, pulsar.token_file or pulsar.cert_file",
    )


def forbidden(reason: str) -> Refused:
    return Refused(
        f"Pulsar denied the sidecar access (authorization failed): {quote(reason, 300)}",
        Cause.FORBIDDEN,
        remedy="its role needs the produce permission there",
    )


def reason_in(content: bytes) -> str:
    """Empty unless the body is an error of Pulsar's own."""
    try:
        return plain_reason(msgspec.json.decode(content, type=_Problem).reason)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""


def plain_reason(text: str) -> str:
    """Without Java's class names, stack and repetition."""
    text = text.partition("Stacktrace:")[0].partition(" caused by ")[0]
    return " ".join(_JAVA_NOISE.sub("", text[:4000]).split())
