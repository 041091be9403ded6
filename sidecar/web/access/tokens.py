"""Verifying JWTs. No message here quotes a token or a library's account of one."""

from collections.abc import Callable
from typing import Any

import jwt
from msgspec import Struct

from sidecar.config.access import ANY, JwtSettings
from sidecar.errors import Cause, Refused, quote
from sidecar.web.access.key_source import KeySource
from sidecar.web.access.rules import Token

_Claims = dict[str, Any]

# The standard's names first, then those of light-4j, Okta, OpenID Connect and Entra ID.
_SUBJECT_CLAIMS = ("sub", "user_id", "uid")
_CLIENT_CLAIMS = ("client_id", "cid", "azp", "appid")
_SCOPE_CLAIMS = ("scope", "scp", "roles")  # Entra ID gives a service's permissions as roles
_FAR_FUTURE = 2**53


class _Header(Struct, frozen=True):
    """A header that carries a token, and light-4j's causes for refusing it."""

    name: str
    invalid: Cause
    expired: Cause
    lacks_scope: Cause

    def refusal(self, problem: str, cause: Cause | None = None) -> Refused:
        return Refused(f"the token in {self.name} {problem}", cause or self.invalid)


_AUTHORIZATION = _Header("Authorization", Cause.INVALID_TOKEN, Cause.EXPIRED_TOKEN, Cause.MISSING_SCOPE)
_SCOPE_TOKEN = _Header(
    "X-Scope-Token", Cause.INVALID_SCOPE_TOKEN, Cause.EXPIRED_SCOPE_TOKEN, Cause.MISSING_SCOPE_IN_SCOPE_TOKEN
)


class Tokens:
    def __init__(self, settings: JwtSettings, on_new_keys: Callable[[], None]) -> None:
        self._settings = settings
        self.keys = KeySource(settings, on_new_keys)

    async def verify(self, authorization: str | None, scope_token: str | None) -> Token:
        """The first token names the caller. A scope token, if there is one, holds the scope in its place."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Refused("send a JWT in the header `Authorization: Bearer <token>`", Cause.MISSING_TOKEN)
        header, claims = _AUTHORIZATION, [await self._claims(token.strip(), _AUTHORIZATION)]
        if scope_token and scope_token.split():
            header = _SCOPE_TOKEN
            claims.append(await self._claims(scope_token.split()[-1], header))
        scope = self._settings.scope
        if scope != ANY and scope not in _scopes(claims[-1]):
            raise header.refusal(f"lacks the scope {quote(scope)}", header.lacks_scope)
        holders = [(*_names(one, _SUBJECT_CLAIMS), *_names(one, _CLIENT_CLAIMS)) for one in claims]
        if not any(holders[0]):
            raise _AUTHORIZATION.refusal("does not say whose it is; it needs a `sub` or `client_id` claim")
        return Token(
            repr(holders),
            next(filter(None, _names(claims[0], _SUBJECT_CLAIMS)), ""),
            next(filter(None, _names(claims[0], _CLIENT_CLAIMS)), ""),
            min(_FAR_FUTURE, *(int(one["exp"]) for one in claims)) + self._settings.clock_skew,
        )

    async def _claims(self, token: str, header: _Header) -> _Claims:
        try:
            about = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError):
            raise header.refusal("is not a JWT") from None
        algorithm, key_id = about.get("alg"), about.get("kid")
        if not isinstance(algorithm, str) or algorithm[:2] not in ("RS", "PS", "ES", "Ed"):
            raise header.refusal("must be signed with RSA, ECDSA or EdDSA")
        claims = self._decode(token, algorithm, key_id, header)
        if claims is None and (key_id is None or all(key.id != key_id for key in self.keys.current)):
            await self.keys.look_for(key_id)
            claims = self._decode(token, algorithm, key_id, header)
        if claims is None:
            raise header.refusal("is not signed by any of the issuer's keys")
        return claims

    def _decode(self, token: str, algorithm: str, key_id: str | None, header: _Header) -> _Claims | None:
        """None if no key that we hold signed it. Claims are judged only after the signature."""
        settings = self._settings
        for key in self.keys.current:
            if algorithm not in key.algorithms or (key_id and key.id and key_id != key.id):
                continue
            try:
                return jwt.decode(
                    token,
                    key.public,
                    key.algorithms,
                    issuer=settings.issuer,
                    audience=settings.audience,
                    leeway=settings.clock_skew,
                    options={
                        "require": ["exp"],
                        "verify_aud": ANY not in settings.audience,
                        "verify_sub": False,
                    },
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.ExpiredSignatureError:
                raise header.refusal("has expired", header.expired).but(remedy="get a new one") from None
            except jwt.PyJWTError as error:
                raise header.refusal(_problem(error)) from None
        return None


def _problem(error: jwt.PyJWTError) -> str:
    match error:
        case jwt.MissingRequiredClaimError():
            return f"has no `{error.claim}` claim"
        case jwt.InvalidIssuerError():
            return "has an `iss` claim that is not auth.jwt.issuer"
        case jwt.InvalidAudienceError():
            return "has an `aud` claim that is not in auth.jwt.audience"
        case jwt.ImmatureSignatureError():
            return "is not valid yet; check the clocks of the issuer and the sidecar"
    return "has malformed claims"


def _names(claims: _Claims, wanted: tuple[str, ...]) -> list[str]:
    return [str(claims[name]) if type(claims.get(name)) in (str, int) else "" for name in wanted]


def _scopes(claims: _Claims) -> list[object]:
    scopes: list[object] = []
    for claim in map(claims.get, _SCOPE_CLAIMS):
        if isinstance(claim, str | list):
            scopes += claim.split() if isinstance(claim, str) else claim
    return scopes
