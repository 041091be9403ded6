"""The stores that the settings ask for."""

from functools import partial
from pathlib import Path

from sidecar.config import Settings
from sidecar.errors import ConfigError
from sidecar.state.database import DISK_ERRORS, Database, scalar
from sidecar.state.folder import temporary_folder
from sidecar.state.keys import KeyStore
from sidecar.state.local_keys import LocalKeys


class State:
    def __init__(self, settings: Settings) -> None:
        """Touches nothing. With no `state`, neither does anything else until the first key comes."""
        self.spools = any(each.spool for each in (settings.topic_defaults, *settings.topics.values()))
        if self.spools and not settings.state:
            raise ConfigError(
                "`spool: true` needs a folder that outlives the sidecar: set `state` (--state DIR)"
            )
        self.folder_id = ""  # once a `state` folder is open
        self._folder = settings.state
        find_folder = self._make_folder if settings.state else partial(temporary_folder, settings)
        self.database = Database(find_folder, synced=bool(settings.state))
        self.keys: KeyStore
        self.keys = self.local_keys = LocalKeys(self.database, settings.idempotency)
        if settings.idempotency.redis_url:
            from sidecar.state.redis_keys import RedisKeys

            self.keys = RedisKeys(settings.idempotency, settings.service_id)

    async def open(self) -> None:
        if self._folder:
            try:
                self.folder_id = await self.database.query(scalar, "SELECT id FROM folder")
            except ConfigError:
                raise
            except DISK_ERRORS as error:
                raise ConfigError(f"cannot use the state folder {self._folder}: {error}") from None

    def held_bytes(self) -> int:
        return self.keys.held_bytes() + self.database.held_bytes()

    async def close(self) -> None:
        await self.keys.close()
        await self.database.close()

    def _make_folder(self) -> Path:
        folder = Path(self._folder or "")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder
