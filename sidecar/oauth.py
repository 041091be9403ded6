"""Access tokens that are renewed in time, and fetching them by OAuth 2's client credentials grant."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from math import inf
from random import uniform
from time import time
from typing import Annotated
from urllib.parse import quote as escape

import aiohttp
import msgspec

from sidecar import secrets
from sidecar.config.oauth import OAuthSettings
from sidecar.errors import ConfigError, Unavailable, quote
from sidecar.http_client import (
    basic_authorization,
    explain,
    followed_tls,
    open_session,
    service_url,
    shown,
    tls_remedy,
)
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

DEFAULT_LIFETIME = 300.0  # seconds, if the issuer does not say
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 8.0
REJECTION_INTERVAL = 5.0  # a service that rejects every token must not make us fetch one for each call


class Token(msgspec.Struct, frozen=True):
    value: str
    expires_at: float  # in epoch seconds

    def __repr__(self) -> str:
        return "<Token>"


class _Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float | None = None


class _Declined(msgspec.Struct):
    error: str


class Tokens(ABC):
    """Keeps a token, and fetches the next before it expires. `name` is the setting that asks for them."""

    max_age = inf  # seconds after which even a token that has long to live is renewed

    def __init__(self, name: str) -> None:
        self.name = name
        self.issued_at: float | None = None
        self.failure: Unavailable | None = None  # of the last fetch
        self._token: Token | None = None
        self._fetch_at = 0.0
        self._fetching: asyncio.Task[None] | None = None
        self._backoff = FIRST_BACKOFF
        self._rejected_at = 0.0
        secrets.in_use.add(self)

    def poll(self) -> Token | None:
        """The valid token, if there is one. Starts a fetch that is due, and does not wait for it."""
        if self._is_due() and (self._fetching is None or self._fetching.done()):
            self._fetching = spawn(self._renew())
        return self._token if self._token and time() < self._token.expires_at else None

    async def get(self) -> Token:
        """Waits only if there is no valid token. Raises Unavailable, saying why, if none can be had."""
        if token := self.poll():
            return token
        if self._fetching and not self._fetching.done():
            await asyncio.wait([self._fetching])  # which leaves the fetch to others if we are cancelled
        if self.failure or not self._token:
            raise self.failure.but() if self.failure else Unavailable(f"{self.name}: no token was fetched")
        return self._token

    def reject(self, value: str) -> None:
        """Notes that a service would not take that token, so that `get` fetches another."""
        if self._token and self._token.value == value and time() >= self._rejected_at + REJECTION_INTERVAL:
            self._token, self._fetch_at, self._rejected_at = None, 0.0, time()

    @abstractmethod
    async def _fetch(self) -> Token:
        """Raises Unavailable."""

    def _is_due(self) -> bool:
        return time() >= self._fetch_at

    async def _renew(self) -> None:
        started = time()
        try:
            token = await self._fetch()
        except Unavailable as error:
            if self.failure is None:
                log.warning("%s", error.message)
            self.failure, self._fetch_at = error.but(), time() + self._backoff * uniform(1, 1.25)
            self._backoff = min(2 * self._backoff, MAX_BACKOFF)
            return
        self._token, self.issued_at = token, started
        self._fetch_at = started + min(token.expires_at - started, self.max_age) * uniform(0.7, 0.8)
        self.failure, self._backoff = None, FIRST_BACKOFF


class TokenSource(Tokens):
    """`section` is where the settings are, such as `registry.oauth`."""

    def __init__(self, section: str, settings: OAuthSettings, timeout: float) -> None:
        if not (
            settings.token_url
            and settings.client_id
            and (settings.client_secret or settings.client_secret_file)
        ):
            raise ConfigError(
                f"{section} needs token_url, client_id, and client_secret or client_secret_file"
            )
        super().__init__(section)
        self._settings = settings
        self._timeout = timeout
        self._url = service_url(settings.token_url, f"{section}.token_url").with_user(None)
        self._secret = secrets.secret(
            f"{section}.client_secret", settings.client_secret, settings.client_secret_file
        ).required()
        self._secret_tried = ""
        self._tls = followed_tls(section, settings.ca_file, None, None)

    def _is_due(self) -> bool:
        return super()._is_due() or self._secret.get() != self._secret_tried

    async def _fetch(self) -> Token:
        started = time()
        self._secret.refresh()
        self._secret_tried = self._secret.get()
        granted = await self._ask(self._secret_tried)
        lifetime = DEFAULT_LIFETIME if granted.expires_in is None else granted.expires_in
        return Token(granted.access_token, started + lifetime)

    async def _ask(self, client_secret: str) -> _Granted:
        settings, issuer = self._settings, f"the token issuer at {shown(self._url)}"
        form = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        client = escape(settings.client_id or "", safe=""), escape(client_secret, safe="")
        try:
            async with (
                open_session(self._timeout, self._tls.get()) as session,
                session.post(
                    self._url,
                    data={name: value for name, value in form.items() if value},
                    headers={"Authorization": basic_authorization(*client), "Accept": "application/json"},
                    allow_redirects=False,
                ) as response,
            ):
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            remedy = tls_remedy(error, self.name) if isinstance(error, aiohttp.ClientSSLError) else ""
            raise Unavailable(f"{issuer} did not answer: {explain(error)}", remedy=remedy) from None
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if status == 200:
                return msgspec.json.decode(content, type=_Granted, strict=False)  # some quote expires_in
            if status in (400, 401, 403):
                # Only the code: the description may repeat what we sent.
                code = msgspec.json.decode(content, type=_Declined).error
                raise Unavailable(
                    f"{issuer} refused the client {quote(settings.client_id or '')}: {quote(code)}",
                    remedy=f"check {self._secret.name}, and the client_id and scope beside it",
                )
        remedy = "try again" if status >= 500 or status == 429 else f"check the settings under {self.name}"
        raise Unavailable(f"{issuer} answered {status} with no token", remedy=remedy)
