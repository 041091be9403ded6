"""Who is calling, and what they may do."""

import math

from aiohttp import web
from msgspec import Struct

from sidecar.config import Settings
from sidecar.core import Batch
from sidecar.errors import Cause, Refused


class Caller(Struct, frozen=True):
    name: str = ""  # keeps one caller's idempotency keys from another's
    expires_at: float = math.inf  # epoch seconds; a stream that outlasts it must end


ANONYMOUS = Caller()


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def identify(self, request: web.BaseRequest) -> Caller:
        if "Origin" in request.headers:
            raise Refused(
                "requests with an Origin header are refused without authentication, so that a web "
                "page cannot publish",
                Cause.FORBIDDEN,
            )
        return ANONYMOUS

    def may_write(self, caller: Caller, topic: str) -> bool:
        return True

    def allow_topic(self, caller: Caller, topic: str) -> None:
        """Raises unless the caller may write to the topic, and so may see its schemas and metadata."""

    def allow_batches(self, caller: Caller, batches: list[Batch]) -> None:
        """Raises unless the caller may write these now."""

    def allow_admin(self, caller: Caller) -> None:
        """Raises unless the caller may use the admin routes."""

    async def close(self) -> None:
        pass
