"""TLS for the produce listener, from files that may be replaced while it runs."""

import logging
import ssl
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn

from msgspec import Struct

from sidecar.config.access import TlsSettings
from sidecar.errors import ConfigError

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0


class Certificate(Struct, frozen=True, cache_hash=True):
    """A client's certificate, as verified in the handshake."""

    holder: str  # the same after renewal
    names: tuple[str, ...]
    expires_at: float


class Connection(ssl.SSLObject):
    listener: "ReloadingContext"
    authorities: frozenset[bytes]  # those that were trusted at its handshake

    @cached_property
    def certificate(self) -> Certificate:
        peer: Any = self.getpeercert()
        alternatives = sorted(peer.get("subjectAltName", ()), key=repr)
        names = [name for kind, name in alternatives if kind in ("DNS", "URI", "email")]
        names += [name for part in peer["subject"] for kind, name in part if kind == "commonName"]
        holder = (*peer["subject"], *alternatives) or (peer["issuer"], peer["serialNumber"])
        return Certificate(repr(holder), tuple(names), ssl.cert_time_to_seconds(peer["notAfter"]))

    def lost_an_authority(self) -> bool:
        trusted = self.listener.authorities()
        return self.authorities is not trusted and not self.authorities <= trusted


class ReloadingContext(ssl.SSLContext):
    """Gives each connection to a context made from the files as they are now.

    Swapping contexts in an SNI callback would keep the first one's session keys, so a client could resume
    a session after its authority was withdrawn.
    """

    def follow(self, settings: TlsSettings) -> None:
        self._settings = settings
        self._contents = _read(settings)
        self._use(_load(settings))
        self._next_check = monotonic() + CHECK_SECONDS

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        authorities = self.authorities()
        connection = self._current.wrap_bio(*args, **options)
        assert isinstance(connection, Connection)
        connection.listener, connection.authorities = self, authorities
        return connection

    def authorities(self) -> frozenset[bytes]:
        if monotonic() >= self._next_check:
            self._next_check = monotonic() + CHECK_SECONDS
            self._reload()
        return self._authorities

    def _reload(self) -> None:
        # Contents are compared because times miss a swapped link or a copy that keeps them.
        contents = _read(self._settings)
        if contents != self._contents:
            self._contents = contents
            try:
                self._use(_load(self._settings))
                log.info("reloaded the TLS files")
            except ConfigError as error:
                log.warning("%s; the earlier files stay in use", error)

    def _use(self, context: ssl.SSLContext) -> None:
        self._current = context
        self._authorities = frozenset(context.get_ca_certs(binary_form=True))


def server_tls(settings: TlsSettings) -> ssl.SSLContext | None:
    if settings == TlsSettings():
        return None
    if not settings.cert_file:
        raise ConfigError("tls.cert_file is needed when any other tls setting is given")
    context = ReloadingContext(ssl.PROTOCOL_TLS_SERVER)
    context.follow(settings)
    return context


def _files(settings: TlsSettings) -> dict[str, str]:
    return {
        name: file for name in settings.__struct_fields__ if (file := getattr(settings, name)) is not None
    }


def _read(settings: TlsSettings) -> list[bytes] | None:
    try:
        return [Path(file).read_bytes() for file in _files(settings).values()]
    except OSError:
        return None  # loading says which file


def _load(settings: TlsSettings) -> ssl.SSLContext:
    for name, file in _files(settings).items():
        try:
            open(file, "rb").close()
        except OSError as error:
            raise ConfigError(f"tls.{name}: cannot read {file!r}: {error.strerror}") from None
    assert settings.cert_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslobject_class = Connection
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION  # a connection keeps one certificate
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password=_refuse_password)
    except OSError as error:
        if getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ConfigError(
                "tls: the private key is not that of the first certificate in cert_file"
            ) from None
        raise ConfigError(
            "tls: cert_file must hold a PEM certificate, and key_file (or else cert_file) its PEM "
            f"private key: {error}"
        ) from None
    if settings.client_ca_file is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= (
            ssl.VERIFY_X509_PARTIAL_CHAIN
        )  # an intermediate may be trusted without its root
        try:
            context.load_verify_locations(settings.client_ca_file)
        except OSError as error:
            raise ConfigError(f"tls.client_ca_file must hold PEM certificates: {error}") from None
        if context.cert_store_stats()["x509"] != context.cert_store_stats()["x509_ca"]:
            raise ConfigError("tls.client_ca_file holds a certificate that is not an authority's (CA:TRUE)")
    return context


def _refuse_password() -> NoReturn:
    """OpenSSL would otherwise wait for one to be typed."""
    raise ConfigError("tls: the private key is encrypted; decrypt it with `openssl pkey`")
