"""Calls to Pulsar's admin API, which knows the topics and holds their schemas."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from sidecar import metrics
from sidecar.backends.pulsar.sign_in import Login, SignIn, not_authenticated
from sidecar.config.pulsar import PulsarSettings
from sidecar.errors import Cause, ConfigError, Refused, SidecarError, Unavailable, quote
from sidecar.http_client import explain, open_session, service_url, tls_remedy

T = TypeVar("T")

MAX_REDIRECTS = 5
_CHECK_URL = "check pulsar.admin_url"
_JAVA_NOISE = re.compile(r"---.*?---\s*Message:|(?:[a-z]\w*\.)+[\w$]*Exception:")


class _Problem(msgspec.Struct):
    reason: str


class _HungUp(Unavailable):
    """Which is how a certificate is refused."""


class Admin:
    def __init__(self, settings: PulsarSettings) -> None:
        url = service_url(settings.admin_url or "", "pulsar.admin_url")
        if url.user or url.query_string:
            raise ConfigError("pulsar.admin_url takes no credentials; use pulsar.token or pulsar.cert_file")
        self.url = str(url.with_fragment(None)).rstrip("/").removesuffix("/admin/v2")
        self._secure = url.scheme == "https"
        self._own_hosts = [f"{url.host}", f"*.{url.host}", *map(str.lower, settings.admin_hosts)]
        self._settings = settings
        self.sign_in = SignIn(settings)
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
        """With the newest credentials, or failing that with those that last worked."""
        sign_in = self.sign_in
        newest, earlier = await sign_in.newest(), sign_in.accepted
        try:
            answer = await self._call_as(newest, method, path, body)
            if not _is_stranger(*answer):
                if answer[0] < 500 and sign_in.accepted is earlier:
                    sign_in.note_accepted(newest)
                return answer
            sign_in.renew(newest)
            if newest == earlier:
                return answer
        except _HungUp:
            if newest.tls == earlier.tls:
                raise
        answer = await self._call_as(earlier, method, path, body)
        if not _is_stranger(*answer):
            sign_in.note_refused(newest)
        return answer

    async def try_new_credentials(self) -> None:
        """A broker may ask an idle connection for a fresh token at any time."""
        with suppress(Unavailable):  # a request that meets it will tell of it
            if await self.sign_in.newest() != self.sign_in.accepted:
                await self.call("GET", "clusters")

    async def _call_as(self, login: Login, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        """Follows redirects, since a broker sends us on to the one that owns the topic."""
        self._session = self._session or open_session(self._settings.timeout)
        url = URL(f"{self.url}/admin/v2/{path}", encoded=True)
        token = login.token
        for _ in range(MAX_REDIRECTS + 1):
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            withheld = bool(token) and not self._may_see_token(url)
            if token and not withheld:
                headers["Authorization"] = f"Bearer {token}"
            try:
                async with self._session.request(
                    method, url, data=body, headers=headers, allow_redirects=False, ssl=login.tls.context
                ) as response:
                    status, content = response.status, await response.read()
                if status in (307, 308) and "Location" in response.headers:
                    url = url.join(URL(response.headers["Location"], encoded=True)).with_user(None)
                    continue
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._reachable = False
                metrics.broker_errors["admin_unreachable",] += 1
                problem = f"the Pulsar broker's admin API at {self.url} did not answer: {explain(error)}"
                remedy = tls_remedy(error, "pulsar") if url.scheme == "https" else ""
                raise (_HungUp if remedy else Unavailable)(problem, remedy=remedy) from None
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
        if status == 403 or (status == 401 and reason):
            return forbidden(reason)
        if status == 401:
            return not_authenticated()
        remedy = _CHECK_URL if status < 500 else "try again"
        said = f" ({quote(reason, 300)})" if reason else ""
        return Unavailable(f"Pulsar's admin API at {self.url} answered {status}{said}", remedy=remedy)


def _is_stranger(status: int, content: bytes) -> bool:
    """Pulsar also answers 401 to a role that it knows but does not permit, and only then gives a reason."""
    return status == 401 and not reason_in(content)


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
