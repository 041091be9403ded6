"""Opening Kafka clients with the credentials of the moment, and following those as they rotate."""

import asyncio
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from sidecar import secrets
from sidecar.backends.kafka.cloud_tokens import cloud_tokens
from sidecar.backends.kafka.librdkafka import set_token
from sidecar.backends.kafka.properties import (
    connection_properties,
    property_files,
    refuse_conflicts,
    token_extensions,
    uses_oidc,
)
from sidecar.config import KafkaSettings
from sidecar.config.oauth import OAuthSettings
from sidecar.errors import Cause, ConfigError, Unavailable
from sidecar.oauth import Tokens, TokenSource
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

Client = TypeVar("Client")
_Contents = dict[str, str | bytes]  # of each file, by the property that it fills

_TRIAL_SECONDS = 3.0
_ISSUER_TIMEOUT = 5.0
_TOKEN = "token"  # no property of librdkafka's
_TLS_FILES = [f"ssl.{each}.location" for each in ("ca", "certificate", "key", "keystore", "crl")]
_SET_IN_PLACE = _TOKEN, "sasl.password"
_NO_TOKEN = "Failed to acquire SASL OAUTHBEARER token: "
_NOT_THE_ISSUERS_WORDS = re.compile(r"(Failed to|Could not|SSL|Operation|Response is not|Expected) [^{<]*$")
_TLS_REFUSAL = re.compile(r"certificate verify failed|alert [\w ]*(certificate|unknown ca)")
_REMEDIES = {
    "token_file": "check that the token in kafka.token_file has not expired, and is meant for this cluster",
    "oauth": "check the scope and audience under kafka.oauth, and that the cluster trusts this issuer",
    "msk": "check the region, and that the pod's IAM role has kafka-cluster:Connect on this cluster",
    "gcp": "check that the pod's Google principal has the role roles/managedkafka.client",
    "oidc": "check that the token issuer is up, and the sasl.oauthbearer.* properties",
    "password": "check the sidecar's username and password in kafka.properties or property_files (sasl.*)",
}


class _Login:
    """What the files held at one time. librdkafka gets copies, so that no client opens a broken file."""

    def __init__(self, contents: _Contents) -> None:
        self.contents = contents
        self.token = str(contents.get(_TOKEN, ""))
        self._copies = {
            name: secrets.PrivateCopy(content)
            for name, content in contents.items()
            if isinstance(content, bytes)
        }
        self.properties = {name: value for name, value in contents.items() if name != _TOKEN} | {
            name: copy.path for name, copy in self._copies.items()
        }


class SignIn:
    """Tokens and passwords are given to open clients. Any other change takes new clients."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.generation = 0  # a client that was opened under an earlier one is to be replaced
        self.rotations = 0  # a wait for the broker that spans one deserves another try
        self.listeners: list[Callable[[], None]] = []  # owners of clients, who then call `update`
        self._properties = connection_properties(settings)
        self._files: dict[str, secrets.Followed[Any]] = {**property_files(settings, for_connections=True)}
        given: dict[str, Any] = self._properties | self._read()
        refuse_conflicts(settings, given)
        self._files |= {
            name: _tls_file(name, path)
            for name in _TLS_FILES
            if (path := given.get(name)) and path != "probe" and not os.path.isdir(path)
        }
        if settings.token_file:
            file = secrets.secret("kafka.token", None, settings.token_file)
            self._files[_TOKEN] = file.on_trial().required()
        self._method = "token_file" if settings.token_file else "oidc" if uses_oidc(given) else "password"
        self._login, self._ages = _Login(self._read()), self._file_ages()
        self._tokens: Tokens | None = None
        if settings.iam:
            self._method, self._tokens = settings.iam, cloud_tokens(settings)
        elif settings.oauth != OAuthSettings():
            self._method, self._tokens = "oauth", TokenSource("kafka.oauth", settings.oauth, _ISSUER_TIMEOUT)
        self._extensions = token_extensions(given) if self._tokens or settings.token_file else []
        self._fetched_token = ""
        self._trial: asyncio.Task[None] | None = None
        self._on_trial: _Contents | None = None
        self._refused: _Contents | None = None

    def open(self, kind: Callable[[dict[str, Any]], Client], properties: dict[str, Any]) -> Client:
        """Raises KafkaException. Any thread may call it."""
        return self._open(kind, properties, self._login)

    def update(self, client: Any) -> None:
        """Gives an open client the password or token for its next sign-ins."""
        self._update(client, self._login)

    async def ready(self) -> None:
        """Waits for a token if there is no valid one. Raises Unavailable, saying why, if none can be had."""
        if self._tokens:
            self._use_token((await self._tokens.get()).value)

    def tick(self) -> bool:
        """Looks for new files and tokens. False while there is no valid token."""
        for file in self._files.values():
            file.refresh()
        contents = self._read()
        if contents == self._login.contents:
            self._ages, self._refused = self._file_ages(), None
        elif self._trial is None or self._trial.done() or contents != self._on_trial:
            if self._trial is not None:
                self._trial.cancel()  # the broker may already have stopped taking the old password
            self._trial, self._on_trial = spawn(self._adopt_if_accepted(_Login(contents))), contents
        if self._tokens is None:
            return True
        if token := self._tokens.poll():
            self._use_token(token.value)
        return token is not None

    def explain(self, error: KafkaError | None) -> Unavailable | None:
        """Why no connection is made, given the last one's error, if signing in is to blame."""
        if self._tokens and not self._tokens.poll():
            return (self._tokens.failure or Unavailable("the token issuer has not yet answered")).but()
        if error is None and self._method == "oidc":  # librdkafka tries an issuer for a minute in silence
            problem = "the token issuer gave no token, or else no broker answered"
            return Unavailable(problem, remedy=_REMEDIES["oidc"])
        return self.refusal(error) if error is not None and is_about_sign_in(error) else None

    def refusal(self, error: KafkaError) -> Unavailable:
        """For an error that `is_about_sign_in`."""
        said, remedy = error.str(), _REMEDIES[self._method]
        if _NO_TOKEN in said:
            return Unavailable(
                f"the token issuer gave no token: {_issuers_reason(said.partition(_NO_TOKEN)[2])}",
                remedy=remedy,
            )
        if "certificate verify failed" in said:
            remedy = "check the broker's name, and put its authority in ssl.ca.location"
        elif _TLS_REFUSAL.search(said):
            remedy = "if the broker wants a client certificate, check ssl.certificate.location"
        elif "mechanism" in said and "handshake" in said:
            remedy = "set sasl.mechanism to one that the broker offers"
        return Unavailable(f"Kafka authentication failed: {said}", Cause.BROKER_AUTHENTICATION, remedy=remedy)

    def _read(self) -> _Contents:
        return {name: file.get() for name, file in self._files.items()}

    def _file_ages(self) -> list[secrets.Issued]:
        return [secrets.Issued(file.name, file.issued_at) for file in self._files.values()]

    def _open(
        self, kind: Callable[[dict[str, Any]], Client], properties: dict[str, Any], login: _Login
    ) -> Client:
        client = kind(self._properties | properties | login.properties)
        self._update(client, login)
        return client

    def _update(self, client: Any, login: _Login) -> None:
        given: dict[str, Any] = self._properties | login.properties
        if token := self._fetched_token or login.token:
            set_token(client, token, self._extensions)
        elif "sasl.username" in given and "sasl.password" in given:
            client.set_sasl_credentials(given["sasl.username"], given["sasl.password"])

    def _use_token(self, token: str) -> None:
        if token != self._fetched_token:
            self._fetched_token = token
            self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    async def _adopt_if_accepted(self, login: _Login) -> None:
        """Half a password looks like a whole one, and a new one may come before the broker knows it."""
        before = self._login.contents
        changed = [name for name, content in login.contents.items() if content != before[name]]
        settings = ", ".join(self._files[name].name for name in changed)
        if problem := await asyncio.to_thread(self._try, login):
            if login.contents != self._refused:
                log.warning(
                    "%s: what was read before stays in use until Kafka accepts this: %s", settings, problem
                )
            self._refused = login.contents
            return
        log.info("Kafka accepts the new %s", settings)
        self._login, self._ages = login, self._file_ages()
        self.rotations += 1
        self.generation += any(name not in _SET_IN_PLACE for name in changed)
        self._announce()

    def _try(self, login: _Login) -> str:
        """Blocks. Empty if a broker lets us in."""
        errors: list[KafkaError] = []
        quiet = {"error_cb": errors.append, "log_level": 0, "reconnect.backoff.ms": 500}
        try:
            admin = self._open(AdminClient, quiet, login)
        except KafkaException as error:
            return str(error.args[0].str())
        with suppress(KafkaException):
            admin.list_topics("sidecar-check", _TRIAL_SECONDS)  # that it is missing is an answer too
            return ""
        admin.poll(0)
        return next((self.refusal(each).problem for each in errors if is_about_sign_in(each)), "no answer")


def is_about_sign_in(error: KafkaError) -> bool:
    return error.code() == KafkaError._AUTHENTICATION or bool(_TLS_REFUSAL.search(error.str()))


def _issuers_reason(said: str) -> str:
    """librdkafka passes on the issuer's whole answer, which may repeat our secret."""
    if code := re.search(r'"error" *: *("[\w.-]{1,80}")', said):
        return code[1]
    return said if _NOT_THE_ISSUERS_WORDS.match(said) else "it answered with an error"


def _tls_file(name: str, path: str) -> secrets.Followed[bytes]:
    def whole(contents: list[bytes]) -> bytes:
        if not contents[0]:
            raise ConfigError(f"kafka.properties.{name}: the file is empty")
        return contents[0]

    return secrets.Followed(f"kafka.properties.{name}", [path], whole).on_trial().required()
