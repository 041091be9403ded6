"""Tokens for Amazon MSK and Google's managed Kafka, from their makers' libraries."""

import asyncio
import json
import os
import re
from abc import abstractmethod
from base64 import urlsafe_b64encode
from concurrent.futures import Future
from datetime import UTC
from importlib import import_module
from threading import Thread
from time import time
from typing import Any

from sidecar.config import KafkaSettings
from sidecar.errors import ConfigError, Unavailable, quote
from sidecar.oauth import Token, Tokens

FETCH_TIMEOUT = 10.0
_EXPIRY_MARGIN = 30.0  # seconds, at most, so that sends which have begun can still connect
_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class _CloudTokens(Tokens):
    issuer: str
    remedy: str

    @abstractmethod
    def _make(self) -> Token:
        """Blocks."""

    async def _fetch(self) -> Token:
        made: Future[Token] = Future()
        made.set_running_or_notify_cancel()

        def make() -> None:
            try:
                made.set_result(self._make())
            except Unavailable as error:
                made.set_exception(error)
            except Exception as error:  # each source of credentials has exceptions of its own
                made.set_exception(self._failed(f"{type(error).__name__}: {quote(str(error), 300)}"))

        # The libraries can wait for minutes, which must not hold up the sidecar's exit.
        Thread(target=make, name="kafka-token", daemon=True).start()
        try:
            token = await asyncio.wait_for(asyncio.wrap_future(made), FETCH_TIMEOUT)
        except TimeoutError:
            raise self._failed("it timed out") from None
        if (lifetime := token.expires_at - time()) <= 0:
            raise self._failed("the one it sent has expired, by this machine's clock")
        return Token(token.value, token.expires_at - min(_EXPIRY_MARGIN, lifetime / 10))

    def _failed(self, reason: str) -> Unavailable:
        return Unavailable(f"the token issuer, {self.issuer}, gave no token: {reason}", remedy=self.remedy)


class MskTokens(_CloudTokens):
    issuer = "AWS"
    remedy = "check that the pod has an IAM role or AWS credentials, and can reach STS"
    max_age = 300.0  # a token dies with the credentials that signed it, which may have only this long left

    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__("kafka.iam")
        self._signer = _library("aws_msk_iam_sasl_signer.MSKAuthTokenProvider", "msk")
        self._sessions = _library("botocore.session", "msk")
        self._providers = _library("botocore.credentials", "msk")
        named = _MSK_HOST.search(",".join(settings.servers))
        self._region = (
            settings.aws_region
            or (named and named[1])
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION")
        )
        if not self._region:
            raise ConfigError("the brokers' names do not tell their AWS region; set kafka.aws_region")
        # By default each session gets a new name, and Kafka drops a connection whose principal changes.
        os.environ.setdefault("AWS_ROLE_SESSION_NAME", "sidecar")

    def _make(self) -> Token:
        # The signer would find them itself, but fails obscurely if there are none.
        if (found := self._sessions.Session().get_credentials()) is None:
            raise self._failed("no AWS credentials were found")
        provider = self._providers.CredentialProvider()
        provider.load = found.get_frozen_credentials
        value, expires_ms = self._signer.generate_auth_token_from_credentials_provider(self._region, provider)
        return Token(value, expires_ms / 1000)


class GoogleTokens(_CloudTokens):
    issuer = "Google"
    remedy = "check the pod's Workload Identity, or GOOGLE_APPLICATION_CREDENTIALS"

    def __init__(self) -> None:
        super().__init__("kafka.iam")
        self._auth = _library("google.auth", "gcp")
        self._transport = _library("google.auth.transport.requests", "gcp")

    def _make(self) -> Token:
        """The brokers want the access token as the signature of a JWT that names its principal."""
        credentials, _ = self._auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        credentials.refresh(self._transport.Request())
        variable = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL"
        principal = os.environ.get(variable) or getattr(credentials, "service_account_email", None)
        if not principal:
            raise Unavailable("the Google credentials name no principal", remedy=f"set {variable} to it")
        expires_at = credentials.expiry.replace(tzinfo=UTC).timestamp()
        header = {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}
        claims = {
            "iss": "Google",
            "sub": principal,
            "scope": "kafka",
            "iat": int(time()),
            "exp": int(expires_at),
        }
        parts = json.dumps(header), json.dumps(claims), credentials.token
        return Token(
            ".".join(urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts), expires_at
        )


def cloud_tokens(settings: KafkaSettings) -> Tokens:
    return MskTokens(settings) if settings.iam == "msk" else GoogleTokens()


def _library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(
            f"`kafka.iam: {extra}` needs the sidecar's `{extra}` extra: pip install '.[{extra}]'"
        ) from None
