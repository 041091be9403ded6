"""TLS through a running sidecar, with its files mounted as Kubernetes mounts a Secret."""

import json
import socket
import ssl
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from sidecar.config.access import TlsSettings
from sidecar.errors import ConfigError
from sidecar.web.tls import server_tls
from tests.services.process import HOST, wait_until
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer

SERVER_CA, OLD_CA, NEW_CA = trustme.CA(), trustme.CA(), trustme.CA()
RECORD = json.dumps({"valueFormat": "string", "records": [{"value": "a"}]})


class Secret:
    """Each file is a link through `..data`, which is swapped in one step."""

    def __init__(self, folder):
        self._folder, self._files = folder, {}
        self.settings = {name: str(folder / name) for name in ("cert_file", "key_file", "client_ca_file")}
        for name in self.settings:
            (folder / name).symlink_to(f"..data/{name}")
        self.certificate = self.renew()
        self.update(client_ca_file=OLD_CA.cert_pem.bytes())

    def renew(self):
        leaf = SERVER_CA.issue_cert(HOST, "localhost")
        self.update(cert_file=leaf.cert_chain_pems[0].bytes(), key_file=leaf.private_key_pem.bytes())
        return ssl.PEM_cert_to_DER_cert(leaf.cert_chain_pems[0].bytes().decode())

    def update(self, **files):
        self._files |= files
        version = Path(tempfile.mkdtemp(prefix="..", dir=self._folder))
        for name, content in self._files.items():
            (version / name).write_bytes(content)
        (self._folder / "..next").symlink_to(version.name)
        (self._folder / "..next").replace(self._folder / "..data")


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path)


@pytest.fixture
def serve(start_sidecar, kafka, secret):
    return lambda **config: start_sidecar("--kafka", kafka.servers, config={"tls": secret.settings} | config)


def client_context(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    SERVER_CA.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


def connect(sidecar, certificate=None):
    """By address, so with no SNI."""
    return closing(HTTPSConnection(HOST, sidecar.port, context=client_context(certificate), timeout=30))


def ask(connection, path="/health/orders", body=None, headers=None):
    """The status, or None if the connection was refused."""
    try:
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        response.read()
    except OSError:
        return None
    return response.status


def ask_once(sidecar, certificate, *request):
    with connect(sidecar, certificate) as connection:
        return ask(connection, *request)


def test_a_renewed_certificate_is_served_and_a_half_written_one_is_not(serve, secret):
    sidecar = serve(tls={name: secret.settings[name] for name in ("cert_file", "key_file")})

    def served():
        without_name, with_name = (
            client_context().wrap_socket(socket.create_connection((HOST, sidecar.port)), server_hostname=name)
            for name in (HOST, "localhost")
        )
        with without_name, with_name:
            return {without_name.getpeercert(True), with_name.getpeercert(True)}

    with connect(sidecar) as kept_open:
        assert ask(kept_open) == 200
        certificate = SERVER_CA.issue_cert(HOST).cert_chain_pems[0].bytes()
        for content, complaint in [(certificate[:200], "must hold a PEM"), (certificate, "is not that of")]:
            secret.update(cert_file=content)
            wait_until(lambda complaint=complaint: served() and complaint in sidecar.log(), "the complaint")
            assert served() == {secret.certificate}
        renewed = secret.renew()
        wait_until(lambda: served() == {renewed}, "the new certificate")
        assert ask(kept_open) == 200


def test_a_change_of_client_authority_reaches_new_open_and_resumed_connections(serve, secret):
    sidecar, old, new = serve(), OLD_CA.issue_cert("app.test"), NEW_CA.issue_cert("app.test")
    resuming = client_context(old)

    def resume(session):
        plain = socket.create_connection((HOST, sidecar.port), timeout=30)
        with resuming.wrap_socket(plain, server_hostname=HOST, session=session) as tls:
            tls.sendall(b"GET /health/liveness HTTP/1.0\r\n\r\n")
            if not tls.recv(100):
                raise ConnectionResetError
            return tls.session, tls.session_reused

    assert [ask_once(sidecar, certificate) for certificate in (old, new, None)] == [200, None, None]
    with connect(sidecar, old) as kept_open:
        assert ask(kept_open) == 200
        secret.update(client_ca_file=OLD_CA.cert_pem.bytes() + NEW_CA.cert_pem.bytes())
        wait_until(lambda: ask_once(sidecar, new) == 200, "the added authority")
        assert ask(kept_open) == 200
        session, reused = resume(resume(None)[0])
        assert reused

        secret.update(client_ca_file=NEW_CA.cert_pem.bytes())
        wait_until(lambda: ask(kept_open) == 503, "the withdrawal")
        assert ask(kept_open) is None
    with pytest.raises(OSError):
        resume(session)
    assert [ask_once(sidecar, certificate) for certificate in (old, new)] == [None, 200]


def test_rules_and_idempotency_keys_go_by_the_names_in_a_certificate(serve, kafka):
    topic = kafka.create_topic()
    rules = [{"certificate": name, "topics": [topic]} for name in ("*.shop.test", "Order Service")]
    sidecar = serve(auth={"rules": rules})

    def post(*names, headers=None, **options):
        certificate = OLD_CA.issue_cert(*names, organization_unit_name="shop", **options)
        return ask_once(
            sidecar, certificate, f"/producers/{topic}", RECORD, headers or {"Idempotency-Key": "one"}
        )

    assert [post("a.shop.test"), post("a.shop.test")] == [200, 200]
    assert len(kafka.read(topic)) == 1
    assert [post("b.shop.test"), post("other.test", common_name="Order Service")] == [200, 200]
    assert [post("shop.test"), post("a.shop.test", headers={"Origin": "https://page.test"})] == [403, 403]
    assert len(kafka.read(topic)) == 3

    expiry = datetime.now(UTC) + timedelta(seconds=3)
    with connect(sidecar, OLD_CA.issue_cert("a.shop.test", not_after=expiry)) as kept_open:
        assert ask(kept_open) == 200
        time.sleep(max(0, expiry.timestamp() - time.time()))
        assert ask(kept_open) == 403


def test_with_both_configured_a_caller_needs_both(serve, tmp_path):
    signer = Signer()
    (tmp_path / "issuer.pem").write_bytes(signer.pem)
    jwt = CLAIMS_SETTINGS | {"key_file": str(tmp_path / "issuer.pem")}
    sidecar = serve(auth={"jwt": jwt, "admins": [{"subject": "alice", "certificate": "ops.test"}]})
    ops, app, token = OLD_CA.issue_cert("ops.test"), OLD_CA.issue_cert("app.test"), signer.bearer()
    asked = [(ops, token), (app, token), (ops, {}), (None, token)]
    statuses = [ask_once(sidecar, cert, "/admin/schema-cache", None, headers) for cert, headers in asked]
    assert statuses == [200, 403, 401, None]


def test_unusable_files_stop_the_start(secret):
    key = serialization.load_pem_private_key(OLD_CA.private_key_pem.bytes(), None)
    encrypted = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"p"),
    )
    for files, message in [
        ({"client_ca_file": b""}, "client_ca_file must hold PEM"),
        ({"client_ca_file": OLD_CA.issue_cert("a.test").cert_chain_pems[0].bytes()}, "not an authority"),
        ({"key_file": encrypted}, "is encrypted"),
    ]:
        secret.update(**files)
        with pytest.raises(ConfigError, match=message):
            server_tls(TlsSettings(**secret.settings))
    for settings, message in [
        ({"key_file": "key.pem"}, "cert_file is needed"),
        ({"client_ca_file": "ca.pem"}, "cert_file is needed"),
        (secret.settings | {"key_file": "absent.pem"}, "key_file: cannot read"),
        (secret.settings | {"client_ca_file": ""}, "client_ca_file: cannot read"),
    ]:
        with pytest.raises(ConfigError, match=message):
            server_tls(TlsSettings(**settings))
