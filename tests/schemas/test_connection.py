"""Signing in to a real registry, following rotated secrets, failing over, and holding back when told to."""

import asyncio
import time
import uuid
from base64 import b64encode
from email.utils import formatdate
from pathlib import Path

import pytest

from sidecar import secrets
from sidecar.config import RegistrySettings
from sidecar.config.oauth import OAuthSettings
from sidecar.core import Format, SchemaRef
from sidecar.errors import ConfigError, Unavailable
from sidecar.oauth import TokenSource
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.schemas.registry import RegistryClient
from tests.services.proxy import RegistryProxy
from tests.services.token_issuer import TokenIssuer


@pytest.fixture(scope="module")
def latest(registry):
    registry.register(subject := uuid.uuid4().hex, '"int"')
    return SchemaRef(subject=subject)


@pytest.fixture
async def connect(registry_proxy):
    clients = []

    def connect(patience=0, **settings):
        settings = RegistrySettings(**{"url": registry_proxy.url, "timeout": 30} | settings)
        clients.append(RegistryClient(settings, patience=patience))
        return clients[-1]

    yield connect
    for client in clients:
        await client.close()


@pytest.fixture
def issuer():
    with TokenIssuer() as issuer:
        yield issuer


def oauth(issuer, **more):
    secret = {} if "client_secret_file" in more else {"client_secret": issuer.secret}
    return OAuthSettings(**{"token_url": issuer.url, "client_id": issuer.client_id} | secret | more)


@pytest.mark.parametrize("kind", ["password", "token", "header"])
async def test_no_call_fails_while_a_secret_rotates(connect, registry_proxy, latest, tmp_path, kind):
    file = tmp_path / "secret"
    settings, name, header = {
        "password": (
            {"username": "me", "password_file": str(file)},
            "Authorization",
            lambda secret: "Basic " + b64encode(f"me:{secret}".encode()).decode(),
        ),
        "token": ({"token_file": str(file)}, "Authorization", "Bearer {}".format),
        "header": ({"header_files": {"X-Api-Key": str(file)}}, "X-Api-Key", str),
    }[kind]
    file.write_text("first\n")
    client = connect(**settings)
    for secret in ("first", "second", "third"):
        file.write_text(secret + "\n")
        registry_proxy.required = {name: header(secret)}
        assert all(await asyncio.gather(*(client.fetch(latest) for _ in range(5))))


def test_a_changed_file_is_noticed_and_a_broken_one_passed_over(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(secrets, "CHECK_SECONDS", 0)
    file = tmp_path / "secret"
    followed = secrets.secret("a.password", None, str(file))
    with pytest.raises(Unavailable, match=r"a\.password_file: cannot read"):
        followed.get()
    for content, expected in [
        (b"\xef\xbb\xbf p1 \r\n", " p1 "),
        (b"", " p1 "),
        (b"p\xff", " p1 "),
        (b"p2", "p2"),
    ]:
        file.write_bytes(content)
        assert followed.get() == expected
    file.unlink()
    assert followed.get() == "p2"
    assert "stays in use" in caplog.text and " p1 " not in caplog.text
    assert -1 < secrets.ages()["a.password_file"] < 600


async def test_no_call_fails_while_the_certificates_and_their_authority_rotate(connect, registry, latest):
    with RegistryProxy(registry.url, client_certificate=True) as proxy:
        files = {
            "ca_file": proxy.ca_file,
            "cert_file": proxy.client_cert_file,
            "key_file": proxy.client_key_file,
        }
        client = connect(url=proxy.url, **files)
        for _ in range(2):
            assert all(await asyncio.gather(*(client.fetch(latest) for _ in range(3))))
            proxy.rotate_certificates()
        for settings, remedy in [
            ({}, r"registry\.ca_file"),
            ({"ca_file": proxy.ca_file}, r"registry\.cert_file"),
        ]:
            with pytest.raises(Unavailable, match=remedy):
                await connect(url=proxy.url, **settings).fetch(latest)
        assert await client.fetch(latest)
        Path(proxy.client_key_file).write_text("half written")
        proxy.stop()
        proxy.start()
        assert await client.fetch(latest)


async def test_oauth_shares_one_token_and_replaces_one_that_is_rejected(
    connect, registry_proxy, issuer, latest
):
    cluster = {"target-sr-cluster": "lsrc-1"}
    client = connect(oauth=oauth(issuer, scope="read write"), headers=cluster)
    for token in ("token-1", "token-2"):
        registry_proxy.required = cluster | {"Authorization": f"Bearer {token}"}
        assert all(await asyncio.gather(*(client.fetch(latest) for _ in range(5))))
    assert issuer.forms == [{"grant_type": "client_credentials", "scope": "read write"}] * 2


async def test_a_token_is_renewed_early_and_serves_while_its_issuer_is_down(issuer, tmp_path, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("sidecar.oauth.time", lambda: now[0])
    monkeypatch.setattr(secrets, "CHECK_SECONDS", 0)
    (file := tmp_path / "secret").write_text(issuer.secret)
    issuer.expires_in = "1000"
    source = TokenSource("a.oauth", oauth(issuer, client_secret_file=str(file)), 30)

    async def until_given(value):
        async with asyncio.timeout(60):
            while (await source.get()).value != value:
                await asyncio.sleep(0.005)

    assert (await source.get()).value == "token-1"
    now[0] += 900
    assert (await source.get()).value == "token-1"
    await until_given("token-2")
    issuer.secret = "another"
    file.write_text("another")
    await until_given("token-3")

    issuer.status = 503
    now[0] += 900
    assert (await source.get()).value == "token-3"
    now[0] += 200
    for _ in range(3):
        with pytest.raises(Unavailable, match=r"token issuer at .* answered 503"):
            await source.get()
    assert len(issuer.forms) == 4
    issuer.status = None
    now[0] += 10
    assert (await source.get()).value == "token-5"


async def test_a_failed_sign_in_is_explained_without_the_secret(connect, registry_proxy, issuer, latest):
    registry_proxy.authorization = "Bearer right"
    for settings, explanation in [
        ({}, "wants credentials; give registry.username"),
        ({"username": "me", "password": "hunter2"}, "(username and password); check registry.username"),
        ({"token": "hunter2"}, "(token); check registry.token"),
        ({"oauth": oauth(issuer)}, "(OAuth token); check registry.oauth.scope"),
        (
            {"oauth": oauth(issuer, client_secret="hunter2")},
            '"invalid_client"; check registry.oauth.client_secret',
        ),
    ]:
        with pytest.raises(Unavailable) as failure:
            await connect(**settings).fetch(latest)
        assert explanation in failure.value.message and "hunter2" not in failure.value.message


@pytest.mark.parametrize(
    ("settings", "mentions"),
    [
        ({"username": "me", "token": "t"}, "not both"),
        ({"token": "t", "headers": {"authorization": "x"}}, "not both"),
        ({"password": "p", "password_file": "f"}, "not both"),
        ({"password_file": "absent"}, "registry.password_file: cannot read absent"),
        ({"oauth": OAuthSettings(client_id="me")}, "needs token_url"),
        ({"headers": {"X-A": "one\r\ntwo"}}, "one-line value"),
        ({"headers": {"X A": "one"}}, "header's name"),
        ({"url": "http://a:8081,b:8081"}, "registry.url"),
        ({"url": "http://a,b"}, "registry.url"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(settings, mentions):
    with pytest.raises(ConfigError, match=mentions):
        RegistryClient(RegistrySettings(**{"url": "http://localhost"} | settings))


@pytest.mark.parametrize("fault", ["stopped", 500, 404])
async def test_calls_fail_over_and_stay_with_the_server_that_answers(
    connect, registry, registry_proxy, latest, fault
):
    with RegistryProxy(registry.url, authorization="Basic " + b64encode(b"me:a,b").decode()) as second:
        client = connect(url=f"{registry_proxy.url}, {second.url.replace('//', '//me:a,b@')}")
        if fault == "stopped":
            registry_proxy.stop()
        registry_proxy.status = fault
        assert [bool(await client.fetch(latest)) for _ in range(3)] == [True] * 3
        assert len(registry_proxy.calls) <= 1
        second.stop()
        with pytest.raises(Unavailable) as failure:
            await client.fetch(latest)
        assert all(proxy.url in failure.value.message for proxy in (registry_proxy, second))
        registry_proxy.status = None
        registry_proxy.start()
        assert await client.fetch(latest)


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (429, True), (503, False)])
async def test_retry_after_is_obeyed_while_what_is_known_is_served(
    connect, registry_proxy, latest, status, as_date
):
    cache = SchemaCache(connect(), SchemaFolder())
    known = await cache.latest("t", latest.subject, 0)
    registry_proxy.status = status
    registry_proxy.retry_after = formatdate(time.time() + 300, usegmt=True) if as_date else "300"
    assert [await cache.latest("t", latest.subject, 0) for _ in range(5)] == [known] * 5
    with pytest.raises(Unavailable, match=r"wants no calls for another \d\d\d"):
        await cache.latest("t", "unseen", 0)
    assert len(registry_proxy.calls) == 2


async def test_text_that_is_found_at_once_keeps_its_type(connect, registry):
    text = f'syntax = "proto3"; message M{uuid.uuid4().hex} {{}}'
    registry.register(subject := uuid.uuid4().hex, text, "PROTOBUF")
    assert (await connect().fetch(SchemaRef(Format.PROTOBUF, subject, text=text))).format is Format.PROTOBUF


async def test_a_patient_client_waits_out_a_429(connect, registry_proxy, latest):
    forward, statuses = registry_proxy.answer, [429]
    registry_proxy.answer = lambda *call: (statuses.pop(), "text/plain", b"") if statuses else forward(*call)
    started = time.monotonic()
    assert await connect(patience=60).fetch(latest)
    assert time.monotonic() - started >= 0.99 and len(registry_proxy.calls) == 2
