"""Calls to a registry: which of its servers gets each, when to hold back, and what a failure means."""

import asyncio
import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from random import uniform
from time import monotonic, time
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from sidecar import metrics
from sidecar.config import RegistrySettings
from sidecar.errors import Cause, Refused, Unavailable, quote
from sidecar.http_client import explain, followed_tls, open_session, service_url, shown, tls_remedy
from sidecar.schemas.sign_in import SignIn
from sidecar.schemas.subjects import SubjectDenied

T = TypeVar("T")

FIRST_BACKOFF, MAX_BACKOFF = 1.0, 30.0  # seconds, after a 429 with no Retry-After
MAX_RETRY_AFTER = 600.0
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_HEADERS = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
_NOT_FOUND = (40401, 40402, 40403)
_BETWEEN_URLS = re.compile(r",\s*(?=https?://)|,\s*$", re.I)  # a password may hold a comma


class _ServerDown(Unavailable):
    """Another server may do better."""


class _Server(msgspec.Struct):
    url: URL  # with any credentials
    base: str  # without
    paused_until: float = 0.0


class Connection:
    """While the registry wants no calls, one waits for up to `patience` seconds, or else fails at once."""

    def __init__(self, settings: RegistrySettings, path: str = "", patience: float = 0) -> None:
        texts = filter(None, _BETWEEN_URLS.split(settings.url or ""))
        urls = [service_url(text, "each of registry.url") for text in list(texts) or [""]]
        self.servers = [
            _Server(url, shown(url).rstrip("/") + path) for url in urls
        ]  # the last to answer is first
        self._sign_in = SignIn(settings, urls)
        self._tls = followed_tls("registry", settings.ca_file, settings.cert_file, settings.key_file)
        self._timeout = settings.timeout
        self._patience = patience
        self._backoff = FIRST_BACKOFF
        self._closed = False
        self._session: aiohttp.ClientSession | None = None

    async def call(self, method: str, path: str, answer: type[T], body: bytes | None = None) -> T | None:
        """None if the registry has no such thing."""
        deadline = monotonic() + self._patience
        while True:
            try:
                return await self._call_any(method, path, answer, body)
            except _ServerDown:
                if (
                    not monotonic()
                    < (resume_at := min(each.paused_until for each in self.servers))
                    < deadline
                ):
                    raise
            await asyncio.sleep(resume_at - monotonic())

    async def close(self) -> None:
        self._closed = True
        await self.disconnect()

    async def disconnect(self) -> None:
        """A later call connects again, on whichever event loop then runs."""
        if self._session:
            await self._session.close()
            self._session = None

    async def _call_any(self, method: str, path: str, answer: type[T], body: bytes | None) -> T | None:
        failures: list[_ServerDown] = []
        for server in self.servers:
            try:
                found = await self._call_one(server, method, path, answer, body)
            except _ServerDown as error:  # even registering can be repeated
                failures.append(error.but())
            else:
                if failures:
                    self.servers = sorted(self.servers, key=lambda each: each is not server)
                return found
        raise failures[0].but(problem="; ".join(failure.problem for failure in failures))

    async def _call_one(
        self, server: _Server, method: str, path: str, answer: type[T], body: bytes | None
    ) -> T | None:
        registry = f"the schema registry at {server.base}"
        if (pause := server.paused_until - monotonic()) > 0:
            raise _ServerDown(f"{registry} wants no calls for another {pause:.1f} s", remedy="try again")
        status, content = await self._send(server, method, path, body)
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if status == 200:
                return msgspec.json.decode(content, type=answer)
        problem: dict[str, Any] = {}
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            problem = msgspec.json.decode(content, type=dict[str, Any])
        if status == 404 and problem.get("error_code") in _NOT_FOUND:
            return None
        if status in (409, 422):
            cause = Cause.UNKNOWN_SCHEMA if status == 409 else Cause.BAD_SCHEMA
            raise Refused(
                f"the registry refused the schema: {quote(str(problem.get('message', '')), 600)}", cause
            )
        if status == 403 and "error_code" in problem:
            raise SubjectDenied(
                f"{registry} answered 403 to {method} {quote(path.partition('?')[0], 300)}",
                remedy="give the sidecar's registry credentials the right to that subject",
            )
        if status in (401, 403):
            refusal, remedy = self._sign_in.explain_refusal()
            raise Unavailable(f"{registry} answered {status}: it {refusal}", remedy=remedy)
        if status >= 500 or status == 429:
            raise _ServerDown(f"{registry} answered {status}", remedy="try again")
        # A 404 from a wrong path must not read as "no schema".
        raise _ServerDown(
            f"{server.base} answered {status}, and not as a schema registry does",
            remedy="check registry.url, path included",
        )

    async def _send(
        self,
        server: _Server,
        method: str,
        path: str,
        body: bytes | None,
        retry_as: dict[str, str] | None = None,
    ) -> tuple[int, bytes]:
        """Tries once more if a failure turns out to follow a change of secret or certificate."""
        may_retry = retry_as is None
        credentials = await self._sign_in.headers(server.url) if retry_as is None else retry_as
        tls = self._tls.get()
        if self._closed:  # a background check may come due while the sidecar stops
            raise Unavailable("the sidecar is stopping")
        self._session = session = self._session or open_session(self._timeout)
        url = URL(server.base + path, encoded=True)
        try:
            # Connections are pooled by their TLS context, so new files mean new connections.
            async with session.request(
                method, url, data=body, headers=_HEADERS | credentials, ssl=tls, allow_redirects=False
            ) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            metrics.registry_calls["unreachable",] += 1
            self._tls.refresh()
            if not may_retry or self._tls.get() is tls:
                raise _ServerDown(
                    f"the schema registry at {server.base} did not answer: {explain(error)}",
                    remedy=tls_remedy(error, "registry") if url.scheme == "https" else "",
                ) from None
        else:
            metrics.registry_calls[str(status),] += 1
            self._pace(server, status, _seconds(response.headers.get("Retry-After", "")))
            if status in (200, 404):
                self._sign_in.note_accepted(server.url, credentials)
            if status not in (401, 403) or not may_retry:
                return status, content
            if (other := await self._sign_in.renew(server.url, credentials, status)) is None:
                return status, content
            credentials = other
        return await self._send(server, method, path, body, credentials)

    def _pace(self, server: _Server, status: int, retry_after: float | None) -> None:
        now = monotonic()
        if status == 429:
            pause = self._backoff if retry_after is None else retry_after
            if now >= server.paused_until:  # calls that were refused together count once
                self._backoff = min(2 * self._backoff, MAX_BACKOFF)
                server.paused_until = now + pause * uniform(1, 1.25)
            for each in self.servers:  # they share one quota
                each.paused_until = max(each.paused_until, server.paused_until, now + (retry_after or 0))
        elif status == 503 and retry_after:
            server.paused_until = now + retry_after * uniform(1, 1.25)
        else:
            self._backoff = FIRST_BACKOFF


def _seconds(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    try:
        seconds = (
            int(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time()
        )
    except (ValueError, OverflowError):
        return None
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else None
