"""A listener: routes each request, and turns its reply or error into HTTP."""

import logging
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter
from typing import cast

from aiohttp import web

from sidecar import metrics
from sidecar.core import Caller, Reply
from sidecar.errors import Cause, SidecarError
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.refusal_log import refusals
from sidecar.web.accept import Acceptor
from sidecar.web.access import ANONYMOUS, Access
from sidecar.web.access.rates import OverRate
from sidecar.web.connection import SPARE_BYTES, Connection, Outbox
from sidecar.web.http_request import HttpRequest
from sidecar.web.produce import TOPIC_AT_FAULT
from sidecar.web.response import echo_traceability_id, respond
from sidecar.web.router import Route, Router, Target, WrongMethod
from sidecar.web.sockets import tcp_socket, unix_socket

log = logging.getLogger(__name__)

_INTERNAL = SidecarError(
    "the sidecar failed, and records may or may not be written", Cause.INTERNAL, remedy="see its log"
)
_CHALLENGED = (Cause.MISSING_TOKEN, Cause.INVALID_TOKEN, Cause.EXPIRED_TOKEN)


class Listener:
    """On aiohttp's low-level server: an Application's routing and signals add a fifth to a small request."""

    def __init__(self, routes: list[Route], access: Access, capacity: Capacity) -> None:
        self._router = Router(routes)
        self._access = access
        self._capacity = capacity
        self._acceptor: Acceptor | None = None
        self._outbox = Outbox()
        self._opened = ExitStack()
        self._server = web.Server(self._handle, request_factory=HttpRequest)

    def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        listening = tcp_socket(host, port)
        self._acceptor = Acceptor(self._connection, self._capacity, listening, tls)
        return int(listening.getsockname()[1])

    def start_on_path(self, path: str, tls: ssl.SSLContext | None) -> None:
        listening = self._opened.enter_context(unix_socket(path))
        self._acceptor = Acceptor(self._connection, self._capacity, listening, tls)

    async def stop(self) -> None:
        if self._acceptor is not None:
            self._acceptor.close()
        self._opened.close()
        self._server.pre_shutdown()
        await self._server.shutdown(1)

    def _connection(self, closed: Callable[[], None]) -> Connection:
        return Connection(
            self._server,
            self._capacity,
            self._outbox,
            closed,
            access_log=None,
            auto_decompress=False,  # it would inflate without a bound, and pass truncated gzip
            keepalive_timeout=self._capacity.limits.idle_timeout,
            max_field_size=32 * 1024,  # a JWT with many claims
            read_bufsize=32 * 1024,
        )

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        started = perf_counter()
        where = request.method, request.raw_path
        target = self._router.known.get(where) or self._router.match(*where)
        route = target.route
        headers = {}
        caller = ANONYMOUS
        try:
            if not route.public:
                caller = await self._access.identify(request)
            reply = await route.handler(request, target, caller)
        except SidecarError as error:
            # The frames hold the body, and a stream that keeps its error would hold them in a cycle.
            reply = route.refuse(error.with_traceback(None))
            _log_refusal(request, target, caller, error, reply)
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
            elif reply.status in (500, 504) and not route.public:
                fields = _about(request, route, reply) | {"path": request.rel_url.raw_path[:300]}
                log.warning("a request was not carried out", extra={"fields": fields})
        if not request.content.at_eof() or request.content.exception():
            _leave_body(request, headers)
        echo_traceability_id(request, headers)
        return respond(request, reply, headers)


def _leave_body(request: web.BaseRequest, headers: dict[str, str]) -> None:
    """For an answer that goes out with its request's body unread."""
    content = request.content
    if content.is_eof() and not content.exception():
        content.read_nowait()  # or the connection holds the body until its next request
    # A caller that waits for 100 Continue sends no body now, and its next request must not be read as one.
    elif (
        content.exception()
        or "Expect" in request.headers
        or not 0 < (request.content_length or 0) <= SPARE_BYTES
    ):
        headers["Connection"] = "close"
        cast(Connection, request.protocol).skip_body()


def _log_refusal(
    request: web.BaseRequest, target: Target, caller: Caller, error: SidecarError, reply: Reply
) -> None:
    topic = target.params.get("topic") or request.get(TOPIC_AT_FAULT) or ""
    refusals.write("a request was refused", topic, caller, error, **_about(request, target.route, reply))


def _about(request: web.BaseRequest, route: Route, reply: Reply) -> dict[str, object]:
    """Without the reply's text, which can quote a record."""
    fields: dict[str, object] = {"route": route.path, "status": reply.status}
    for name, header in (("correlationId", "X-Correlation-Id"), ("traceabilityId", "X-Traceability-Id")):
        if header in request.headers:
            fields[name] = request.headers[header][:100]
    return fields
