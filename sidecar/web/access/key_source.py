"""Keeping up with the issuer's keys, at a URL or in a file."""

import asyncio
import logging
import math
from collections.abc import Callable
from pathlib import Path
from time import monotonic

import aiohttp
from cachetools import TTLCache

from sidecar.config.access import JwtSettings
from sidecar.errors import ConfigError, Unavailable
from sidecar.http_client import client_tls, explain, open_session, service_url
from sidecar.tasks import SingleFlight, spawn
from sidecar.web.access.keys import USABLE, BadKeys, Key, parse_keys

log = logging.getLogger(__name__)

MAX_JWKS_BYTES = 1024 * 1024
FETCH_TIMEOUT = 5.0
MIN_GAP_SECONDS = 1.0  # between reads, whatever tokens arrive
RETRY_SECONDS = 10.0
MISSING_KEY_SECONDS = 10.0


class KeySource:
    def __init__(self, settings: JwtSettings, on_change: Callable[[], None]) -> None:
        self.current: list[Key] = []
        self._settings = settings
        self._on_change = on_change
        self._name = "auth.jwt.key_file" if settings.key_file else "auth.jwt.jwks_url"
        self._content: bytes | None = None
        self._problem: str | None = None  # with the last read
        self._read_at = -math.inf
        self._reads: SingleFlight[None] = SingleFlight()
        self._missing: TTLCache[int, None] = TTLCache(1000, MISSING_KEY_SECONDS)
        self._session = None
        if settings.key_file:
            try:
                self._take(self._read_file())
            except BadKeys as error:
                raise ConfigError(f"{self._name} {error}") from None
            if not self.current:
                raise ConfigError(f"{self._name} has no usable public key; it needs {USABLE}")
        else:
            tls = client_tls("auth.jwt.jwks_ca_file", settings.jwks_ca_file, None, None)
            self._session = open_session(FETCH_TIMEOUT, tls)
        self._following = spawn(self._follow())

    async def look_for(self, key_id: str | None) -> None:
        """Reads the keys again. Waiting out the gap, rather than refusing, lets a new key work at once."""
        if hash(key_id) not in self._missing:
            await self.require()
            self._missing[hash(key_id)] = None

    async def require(self) -> None:
        await self._reads.run(None, self._refresh)
        if problem := self._problem or (not self.current and "has no usable public key"):
            raise Unavailable(
                f"the token cannot be checked, because {self._name} {problem}; nothing was written"
            )

    async def close(self) -> None:
        tasks = self._following, self._reads.start(None, self._refresh)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if self._session is not None:
            await self._session.close()

    async def _follow(self) -> None:
        interval = MIN_GAP_SECONDS if self._session is None else self._settings.jwks_refresh
        while True:
            await self._reads.run(None, self._refresh)
            await asyncio.sleep(min(interval, RETRY_SECONDS) if self._problem else interval)

    async def _refresh(self) -> None:
        await asyncio.sleep(max(0, self._read_at + MIN_GAP_SECONDS - monotonic()))
        self._read_at = monotonic()
        try:
            self._take(self._read_file() if self._session is None else await self._fetch(self._session))
            self._problem = None
        except BadKeys as error:
            if str(error) != self._problem:
                log.warning("%s %s; %d earlier keys stay in use", self._name, error, len(self.current))
            self._problem = str(error)

    def _take(self, content: bytes) -> None:
        if content != self._content:
            keys = parse_keys(content)
            self._content = content
            if keys != self.current:  # some issuers reorder members, or add a time
                self.current = keys
                self._missing.clear()
                self._on_change()
                log.info("%s has %d usable keys", self._name, len(keys))

    def _read_file(self) -> bytes:
        try:
            return Path(self._settings.key_file or "").read_bytes()
        except OSError as error:
            raise BadKeys(f"cannot be read: {error.strerror}") from None

    async def _fetch(self, session: aiohttp.ClientSession) -> bytes:
        url = service_url(self._settings.jwks_url or "", self._name)
        try:
            async with session.get(url, allow_redirects=False) as response:
                if response.status != 200:
                    advice = " (redirects are not followed)" if response.status // 100 == 3 else ""
                    raise BadKeys(f"answered {response.status}{advice}")
                content = bytearray()
                async for piece in response.content.iter_any():
                    content += piece
                    if len(content) > MAX_JWKS_BYTES:
                        raise BadKeys(f"answered with over {MAX_JWKS_BYTES} bytes")
                return bytes(content)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BadKeys(f"did not answer: {explain(error)}") from None
