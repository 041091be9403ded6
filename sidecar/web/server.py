"""A listener: routes each request, and turns its reply or error into HTTP."""

import asyncio
import logging
import ssl
from time import perf_counter

from aiohttp import web

from sidecar import metrics
from sidecar.config import Limits
from sidecar.core import Reply
from sidecar.errors import Cause, SidecarError
from sidecar.web.accept import Acceptor, TurnedAway
from sidecar.web.access import ANONYMOUS, Access
from sidecar.web.access.rates import OverRate
from sidecar.web.response import WholeResponse
from sidecar.web.router import Route, Router, WrongMethod

log = logging.getLogger(__name__)

_INTERNAL = SidecarError(
    "the sidecar failed, and records may or may not be written; see its log", Cause.INTERNAL
)
_CHALLENGED = (Cause.MISSING_TOKEN, Cause.INVALID_TOKEN, Cause.EXPIRED_TOKEN)


class _CountingServer(web.Server):
    open_connections = 0  # the list of them is copied on each use

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        self.open_connections += 1
        super().connection_made(handler, transport)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self.open_connections -= 1
        super().connection_lost(handler, exc)


class Listener:
    """On aiohttp's low-level server: an Application's routing and signals add a fifth to a small request."""

    def __init__(self, routes: list[Route], access: Access, limits: Limits) -> None:
        self._router = Router(routes)
        self._access = access
        self._max_connections = limits.max_connections
        self._acceptor: Acceptor | None = None
        self._server = _CountingServer(
            self._handle,
            access_log=None,
            auto_decompress=False,  # it would inflate without a bound, and pass truncated gzip
            keepalive_timeout=limits.idle_timeout,
            max_field_size=32 * 1024,  # a JWT with many claims
            read_bufsize=32 * 1024,  # what a connection may hold before its request is admitted
        )

    def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        self._acceptor = Acceptor(self._protocol, host, port, tls)
        return self._acceptor.port

    async def stop(self) -> None:
        if self._acceptor is not None:
            self._acceptor.close()
        self._server.pre_shutdown()
        await self._server.shutdown(1)

    def _protocol(self) -> asyncio.Protocol:
        return self._server() if self._server.open_connections < self._max_connections else TurnedAway()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        started = perf_counter()
        where = request.method, request.raw_path
        target = self._router.known.get(where) or self._router.match(*where)
        route = target.route
        headers = {}
        try:
            caller = ANONYMOUS if route.public else await self._access.identify(request)
            reply = await route.handler(request, target, caller)
        except SidecarError as error:
            reply = route.refuse(error)
            if isinstance(error, WrongMethod):
                headers["Allow"] = error.allowed
            elif isinstance(error, OverRate):
                headers["Retry-After"] = str(error.retry_after)
            elif error.cause in _CHALLENGED:
                headers["WWW-Authenticate"] = "Bearer"
        except Exception:
            log.exception("a request failed", extra={"fields": {"route": route.path}})
            reply = route.refuse(_INTERNAL)
        metrics.count_request(route.path, reply.status, perf_counter() - started)
        if not isinstance(reply, Reply):
            return reply
        if reply.status >= 400:
            if reply.status in (429, 503):
                headers.setdefault("Retry-After", "1")
            if request.content.is_eof() and not request.content.exception():
                request.content.read_nowait()  # or the connection holds the body until its next request
            _log_failure(request, route, reply)
        if (traceability_id := request.headers.get("X-Traceability-Id")) and traceability_id.isprintable():
            headers["X-Traceability-Id"] = traceability_id
        return WholeResponse(reply, headers)


def _log_failure(request: web.BaseRequest, route: Route, reply: Reply) -> None:
    """Without the reply's text, which can quote a record."""
    level = logging.WARNING if reply.status in (500, 504) else logging.DEBUG
    if log.isEnabledFor(level):
        fields = {
            "route": route.path,
            "status": reply.status,
            "path": request.rel_url.raw_path[:300],
        }
        for name, header in (("correlationId", "X-Correlation-Id"), ("traceabilityId", "X-Traceability-Id")):
            if header in request.headers:
                fields[name] = request.headers[header][:100]
        log.log(level, "a request was not carried out", extra={"fields": fields})
