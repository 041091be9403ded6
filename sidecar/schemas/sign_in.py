"""The headers that let the sidecar into the registry, and what to say when they do not."""

import logging
import re

from yarl import URL

from sidecar.config import RegistrySettings
from sidecar.config.oauth import OAuthSettings
from sidecar.errors import ConfigError, quote
from sidecar.http_client import basic_authorization
from sidecar.oauth import TokenSource
from sidecar.secrets import secret

log = logging.getLogger(__name__)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)


class SignIn:
    def __init__(self, settings: RegistrySettings, urls: list[URL]) -> None:
        self._username = secret("registry.username", settings.username, settings.username_file).required()
        self._password = secret("registry.password", settings.password, settings.password_file).required()
        self._token = secret(
            "registry.token", None if settings.token_file else settings.token, settings.token_file
        )
        self._accepted: dict[URL, dict[str, str]] = {}
        self._refused: dict[str, str] = {}
        self._oauth = None
        if settings.oauth != OAuthSettings():
            self._oauth = TokenSource("registry.oauth", settings.oauth, settings.timeout)
        self._headers = {
            name: secret(
                f"registry.headers.{name}",
                settings.headers.get(name),
                settings.header_files.get(name),
                f"registry.header_files.{name}",
            ).required()
            for name in (*settings.headers, *settings.header_files)
        }
        for name, text in (*settings.headers.items(), *dict.fromkeys(settings.header_files, "").items()):
            if not _HEADER_NAME.fullmatch(name) or not text.isprintable():
                raise ConfigError(
                    f"registry.headers: {quote(name)} needs a header's name and a one-line value"
                )
        ways = {
            "username and password": self._username.get() or any(url.user for url in urls),
            "token": settings.token or settings.token_file,
            "OAuth token": self._oauth,
            "Authorization header": "authorization" in map(str.lower, self._headers),
        }
        self._ways = [way for way, given in ways.items() if given]
        if len(self._ways) > 1:
            raise ConfigError(f"registry: sign in by {self._ways[0]} or by {self._ways[1]}, not both")

    async def headers(self, url: URL) -> dict[str, str]:
        headers = {name: value.get() for name, value in self._headers.items()}
        if token := (await self._oauth.get()).value if self._oauth else self._token.get().strip():
            headers["Authorization"] = f"Bearer {token}"
        elif username := self._username.get() or url.user:
            headers["Authorization"] = basic_authorization(
                username, self._password.get() or url.password or ""
            )
        return headers

    def note_accepted(self, url: URL, headers: dict[str, str]) -> None:
        self._accepted[url] = headers

    async def renew(self, url: URL, rejected: dict[str, str], status: int) -> dict[str, str] | None:
        """Other headers to try: newer ones, or else the last that worked, as a file may be half written."""
        for each in (self._username, self._password, self._token, *self._headers.values()):
            each.refresh()
        if self._oauth and status == 401:  # a new token would have no more rights
            self._oauth.reject(rejected["Authorization"].removeprefix("Bearer "))
        if (newest := await self.headers(url)) != rejected:
            return newest
        if status != 401 or self._accepted.get(url, rejected) == rejected:
            return None
        if rejected != self._refused:
            log.warning("the registry does not accept the new credentials; those from before are tried")
        self._refused = rejected
        return self._accepted[url]

    def explain_refusal(self) -> tuple[str, str]:
        """The problem and its remedy."""
        cloud = (
            "Confluent Cloud also wants target-sr-cluster and Confluent-Identity-Pool-Id in registry.headers"
        )
        remedies = {
            "username and password": f"check {self._username.name} and {self._password.name}",
            "token": f"check {self._token.name}, and that the token has not expired; {cloud}",
            "OAuth token": f"check registry.oauth.scope, and that the registry trusts the issuer; {cloud}",
            "Authorization header": "check registry.headers",
        }
        if not self._ways:
            return (
                "wants credentials",
                "give registry.username and password, registry.token or registry.oauth",
            )
        return f"did not accept the sidecar's credentials ({self._ways[0]})", remedies[self._ways[0]]
