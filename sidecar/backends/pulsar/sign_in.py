"""The sidecar's credentials for Pulsar, as they rotate.

Half a token looks like a whole one. So what is new goes to the admin API first, and the native client gets
only what that has accepted.
"""

import logging
import re
import ssl
from typing import NamedTuple

from sidecar import secrets
from sidecar.config.oauth import OAuthSettings
from sidecar.config.pulsar import PulsarSettings
from sidecar.errors import Cause, ConfigError, Unavailable
from sidecar.http_client import client_tls
from sidecar.oauth import TokenSource

log = logging.getLogger(__name__)

_TOKEN = re.compile(r"[!-~]+")


class _Tls(NamedTuple):
    context: ssl.SSLContext | bool
    authority: bytes
    identity: bytes  # the certificate and its key together, so that they change as one


class Login(NamedTuple):
    token: str
    tls: _Tls

    def __repr__(self) -> str:
        return "<Login>"


class SignIn:
    def __init__(self, settings: PulsarSettings) -> None:
        has_oauth = settings.oauth != OAuthSettings()
        if has_oauth and (settings.token or settings.token_file):
            raise ConfigError("pulsar: give a token or oauth, not both")
        self.uses_tokens = bool(has_oauth or settings.token or settings.token_file)
        self._issuer = TokenSource("pulsar.oauth", settings.oauth, settings.timeout) if has_oauth else None
        self._token = _followed_token(settings).on_trial().required()
        self._tls = _followed_tls(settings).on_trial().required()
        self._refused: Login | None = None
        self.accepted = Login(self._token.get(), self._tls.get())  # or, until one is, the first
        self._ages = self._file_ages()
        # The native client reads these for each connection.
        self.authority = secrets.PrivateCopy(self.accepted.tls.authority) if settings.ca_file else None
        self.identity = secrets.PrivateCopy(self.accepted.tls.identity) if settings.cert_file else None

    async def newest(self) -> Login:
        """Raises Unavailable if the issuer gives no token."""
        self._token.refresh()
        token = (await self._issuer.get()).value if self._issuer else self._token.get()
        return Login(token, self._tls.get())

    def note_accepted(self, login: Login) -> None:
        if login != self.accepted:
            self.accepted, self._ages = login, self._file_ages()
            for copy, content in ((self.authority, login.tls.authority), (self.identity, login.tls.identity)):
                if copy:
                    copy.write(content)

    def note_refused(self, login: Login) -> None:
        """By an admin API that still takes the one before."""
        if login != self._refused:
            log.warning("Pulsar does not accept the new credentials; those from before stay in use")
        self._refused = login

    def renew(self, login: Login) -> None:
        if self._issuer:
            self._issuer.reject(login.token)

    def _file_ages(self) -> list[secrets.Issued]:
        return [secrets.Issued(file.name, file.issued_at) for file in (self._token, self._tls)]


def not_authenticated() -> Unavailable:
    return Unavailable(
        "Pulsar authentication failed: it did not accept the sidecar's credentials",
        Cause.BROKER_AUTHENTICATION,
        remedy="check pulsar.token, token_file or cert_file, or the audience and scope under pulsar.oauth",
    )


def _followed_token(settings: PulsarSettings) -> secrets.Followed[str]:
    def token(contents: list[bytes]) -> str:
        text = contents[0].decode("utf-8-sig", "replace") if contents else settings.token
        if text is not None and not _TOKEN.fullmatch(text := text.strip()):
            raise ConfigError("pulsar.token or pulsar.token_file must hold the token alone, on one line")
        return text or ""

    return secrets.Followed("pulsar.token_file", [settings.token_file] if settings.token_file else [], token)


def _followed_tls(settings: PulsarSettings) -> secrets.Followed[_Tls]:
    paths = settings.ca_file, settings.cert_file, settings.key_file

    def tls(contents: list[bytes]) -> _Tls:
        authority = contents[0] if settings.ca_file else b""
        identity = b"\n".join(contents[bool(settings.ca_file) :])
        return _Tls(client_tls("pulsar", *paths), authority, identity)

    name = "pulsar.cert_file" if settings.cert_file else "pulsar.ca_file"
    return secrets.Followed(name, [path for path in paths if path], tls)
