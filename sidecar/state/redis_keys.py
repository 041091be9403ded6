"""Keys in Redis or Valkey, which replicas share."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress

from sidecar import secrets, tasks
from sidecar.config import IdempotencySettings
from sidecar.errors import ConfigError, SidecarError, Unavailable
from sidecar.state.groups import Groups
from sidecar.state.keys import NO_ENTRY, Change, no_room

try:
    from redis import exceptions
    from redis.asyncio import Redis
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff
    from redis.credentials import CredentialProvider
except ModuleNotFoundError:
    raise ConfigError(
        "idempotency.redis_url needs the redis package, which the sidecar's `redis` extra brings: "
        "pip install redis"
    ) from None

log = logging.getLogger(__name__)

_TIMEOUT = 2.0
# Its arguments are the milliseconds to keep the entry for, the entry, and those that it may replace.
# The entry counts among those, so the command can be repeated when its answer is lost.
_REPLACE = """
local found = redis.call('GET', KEYS[1]) or ''
for at = 2, #ARGV do
    if found == ARGV[at] then
        redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[1])
        return 1
    end
end
return 0
"""

_Command = tuple[str | bytes | int, ...]


class _FollowedPassword(CredentialProvider):
    def __init__(self, user: str | None, password: secrets.Followed[str]) -> None:
        self._user, self._password = user or "default", password

    async def get_credentials_async(self) -> tuple[str, str]:
        self._password.refresh()
        return self._user, self._password.get()


class RedisKeys:
    shared = True

    def __init__(self, settings: IdempotencySettings, service_id: str) -> None:
        try:
            # The retry is for a connection that was closed while it was idle.
            self._redis = Redis.from_url((settings.redis_url or "").strip(), retry=Retry(NoBackoff(), 1))
        except ValueError:  # its message may quote a password
            raise ConfigError(
                "idempotency.redis_url must be redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://... or unix://..."
            ) from None
        if file := settings.redis_password_file:
            options = self._redis.connection_pool.connection_kwargs
            in_url, setting = options.pop("password", None), "idempotency.redis_password_file"
            password = secrets.secret("a password in idempotency.redis_url", in_url, file, setting).required()
            options["credential_provider"] = _FollowedPassword(options.pop("username", None), password)
        self._prefix = f"sidecar:1:{service_id}:"
        self._max_age_ms = max(1, int(settings.max_age * 1000))
        self._commands = Groups[_Command, bytes | int | None](self._execute)
        self._unsaved: dict[bytes, Change] = {}
        self._saving: asyncio.Task[None] | None = None
        self._away = False

    def surely_lacks(self, key: bytes) -> bool:
        return False

    async def find(self, key: bytes) -> bytes:
        if key in self._unsaved:
            await self._save(self._unsaved[key])
        found = await self._commands.add(("GET", self._prefix + key.hex()))
        return found if isinstance(found, bytes) else NO_ENTRY

    async def claim(self, changes: list[Change]) -> bool:
        return all([await self._replace(change) for change in changes])

    async def settle(self, changes: list[Change]) -> None:
        self._unsaved |= {change.key: change for change in changes}
        self._saving = self._saving or tasks.repeat(0.25, self._save_all)
        for change in changes:
            with suppress(SidecarError):
                await self._save(change)

    def held_bytes(self) -> int:
        return sum(500 + len(change.entry) for change in self._unsaved.values()) if self._away else 0

    async def close(self) -> None:
        if self._saving is not None:
            self._saving.cancel()
        await self._save_all()
        await self._redis.aclose()

    async def _save_all(self) -> None:
        await asyncio.gather(*map(self._save, self._unsaved.values()), return_exceptions=True)

    async def _save(self, change: Change) -> None:
        await self._replace(change)
        if self._unsaved.get(change.key) is change:
            del self._unsaved[change.key]

    def _replace(self, change: Change) -> Awaitable[object]:
        name = self._prefix + change.key.hex()
        return self._commands.add(
            ("EVAL", _REPLACE, 1, name, self._max_age_ms, change.entry, *change.replaces)
        )

    async def _execute(self, commands: list[_Command]) -> list[bytes | int | Exception | None]:
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        try:
            async with asyncio.timeout(_TIMEOUT):
                results = await pipeline.execute(raise_on_error=False)
        except (exceptions.RedisError, OSError) as error:
            if not self._away:
                log.error("requests with an Idempotency-Key are refused: %s", _refusal(error))
            self._away = True
            raise _refusal(error) from None
        self._away = False
        return [_refusal(result) if isinstance(result, Exception) else result for result in results]


def _refusal(error: Exception) -> SidecarError:
    if isinstance(error, exceptions.OutOfMemoryError):
        return no_room("Redis has reached its maxmemory")
    reason = str(error) or "it did not answer in time"
    return Unavailable(f"the store of idempotency keys (idempotency.redis_url) cannot be used: {reason}")
