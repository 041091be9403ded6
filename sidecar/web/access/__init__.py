"""Who is calling, and what they may do."""

import math
import re
from time import time

from aiohttp import hdrs, web
from multidict import istr

from sidecar.config import Settings
from sidecar.core import Batch, Caller, TopicNames
from sidecar.errors import Cause, Refused, Unavailable, quote
from sidecar.web.access.rates import RateLimiter
from sidecar.web.access.rules import NO_TOKEN, Grants, Token
from sidecar.web.access.settings_check import check_settings
from sidecar.web.tls import Certificate

MAX_REMEMBERED_BYTES = 4 * 1024 * 1024
_ENTRY_BYTES = 1000
_MAX_NAME_LENGTH = 200
_SCOPE_TOKEN = istr("X-Scope-Token")
# Hosts that no one else's DNS can point at this machine.
_LOCAL_HOST = re.compile(r"((.+\.)?localhost\.?|[0-9.]+|\[.+\]|)(:[0-9]*)?", re.I)

_Credentials = tuple[str | None, str | None, Certificate | None]  # Authorization, X-Scope-Token, TLS


ANONYMOUS = Caller()


class Access:
    """Made on the event loop, where it starts to follow the keys that sign tokens."""

    def __init__(self, settings: Settings, names: TopicNames) -> None:
        check_settings(settings)
        auth = settings.auth
        self._by_certificate = settings.tls.client_ca_file is not None
        self._open = auth.jwt is None and not self._by_certificate
        self._local_hosts_only = self._open and not (auth.none or settings.tls.cert_file or settings.socket)
        self._grants = Grants(auth, names)
        self._request_rate = RateLimiter.of("requests", auth.rate_limit.requests_per_second)
        self._record_rate = RateLimiter.of("records", auth.rate_limit.records_per_second)
        self._forget()
        self._tokens = None
        if auth.jwt is not None:
            from sidecar.web.access.tokens import Tokens

            self._tokens = Tokens(auth.jwt, on_new_keys=self._forget)

    async def identify(self, request: web.BaseRequest) -> Caller:
        headers = request.headers
        # A browser sends a client certificate unasked, so only a token shows that the page was meant to call.
        if self._tokens is None and hdrs.ORIGIN in headers:
            raise Refused(
                "requests with an Origin header are refused without authentication by token, so that "
                "a web page cannot publish",
                Cause.FORBIDDEN,
            )
        if self._open:
            caller = ANONYMOUS
            if self._local_hosts_only and request.method != "POST":  # a browser's POST always has Origin
                _require_local(headers.get(hdrs.HOST, ""))
        else:
            certificate = _certificate(request) if self._by_certificate else None
            credentials = headers.get(hdrs.AUTHORIZATION), headers.get(_SCOPE_TOKEN), certificate
            known = self._known.get(credentials)
            caller = known if known and time() < known.expires_at else await self._verify(credentials)
        if self._request_rate:
            self._request_rate.charge(caller.name, 1)
        return caller

    def may_write(self, caller: Caller, topic: str) -> bool:
        return caller.topics is None or self._grants.covers(caller.topics, topic)

    def allow_topic(self, caller: Caller, topic: str) -> None:
        """Raises unless the caller may write to the topic, and so may see its schemas and metadata."""
        if not self.may_write(caller, topic):
            raise Refused(
                f"no rule in auth.rules lets this caller write to the topic {quote(topic)}", Cause.FORBIDDEN
            )

    def allow_batches(self, caller: Caller, batches: list[Batch]) -> None:
        """Raises unless the caller may write these now."""
        if caller.topics is not None:
            for batch in batches:
                self.allow_topic(caller, batch.topic)
        if self._record_rate:
            self._record_rate.charge(caller.name, sum(len(batch.values) for batch in batches))

    def allow_admin(self, caller: Caller) -> None:
        """Raises unless the caller may use the admin routes."""
        if not (self._open or caller.admin):
            raise Refused("the admin routes are only for callers named in auth.admins", Cause.FORBIDDEN)

    async def check(self) -> None:
        """Raises Unavailable if tokens cannot be verified for want of keys."""
        if self._tokens is not None:
            await self._tokens.keys.require()

    async def close(self) -> None:
        if self._tokens is not None:
            await self._tokens.keys.close()

    async def _verify(self, credentials: _Credentials) -> Caller:
        known = self._known  # if the keys change meanwhile, this verdict is dropped with the rest
        authorization, scope_token, certificate = credentials
        token: Token = await self._tokens.verify(authorization, scope_token) if self._tokens else NO_TOKEN
        caller = Caller(
            repr((token.holder, certificate and certificate.holder)),
            min(token.expires_at, certificate.expires_at if certificate else math.inf),
            self._grants.topics(token, certificate),
            self._grants.is_admin(token, certificate),
            _identity(token, certificate),
        )
        known[credentials] = caller
        self._known_bytes += (
            _ENTRY_BYTES + len(authorization or "") + len(scope_token or "") + len(caller.name)
        )
        if self._known_bytes > MAX_REMEMBERED_BYTES:
            self._forget()
        return caller

    def _forget(self) -> None:
        self._known: dict[_Credentials, Caller] = {}
        self._known_bytes = 0


def _identity(token: Token, certificate: Certificate | None) -> str:
    """In the words of auth.rules."""
    names = {
        "subject": token.subject,
        "client_id": token.client_id,
        "certificate": certificate and next(iter(certificate.names), certificate.holder),
    }
    text = " ".join(f"{kind}={name[:_MAX_NAME_LENGTH]}" for kind, name in names.items() if name)
    return text.encode(errors="backslashreplace").decode()


def _certificate(request: web.BaseRequest) -> Certificate:
    """A connection can outlive its certificate, and the trust in its authority."""
    connection = request.get_extra_info("ssl_object")
    if connection is None:
        raise Unavailable("the connection has closed; nothing was written")
    certificate: Certificate = connection.certificate
    if connection.lost_an_authority():
        request.protocol.close()
        raise Unavailable(
            "an authority has left tls.client_ca_file; nothing was written, so send the request "
            "again on a new connection"
        )
    if time() >= certificate.expires_at:
        request.protocol.close()
        raise Refused("the client certificate has expired; connect again with a new one", Cause.FORBIDDEN)
    return certificate


def _require_local(host: str) -> None:
    """A page whose own name was rebound to 127.0.0.1 sends GET requests without Origin."""
    if not _LOCAL_HOST.fullmatch(host):
        raise Refused(
            "without authentication, Host must be localhost or an IP address, so that a web page "
            f"cannot read from the sidecar; to allow {quote(host)}, set `auth: none`",
            Cause.FORBIDDEN,
        )
