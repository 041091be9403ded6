"""A broker that demands a token or a client certificate, and lets each role do little."""

import time
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace

import jwt
import pulsar as pulsar_client
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.cli.commands import config_file, run
from tests.e2e.pulsar.calls import NOTE, produce, refusal, say, tally
from tests.services.client import request
from tests.services.process import HOST, free_port, wait_until
from tests.services.pulsar import Pulsar
from tests.services.pulsar_topics import read, upload
from tests.services.token_issuer import TokenIssuer

SECRET = b"a secret for signing test tokens"
PROVIDER = "org.apache.pulsar.broker.authentication.AuthenticationProvider"


def token(role, secret=SECRET):
    return jwt.encode({"sub": role}, secret, "HS256")


class SecuredPulsar(Pulsar):
    def request(self, method, path, body=None, headers=None):
        return request(method, self.admin_url, path, body, {"Authorization": f"Bearer {token('admin')}"})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pulsar-tls"), trustme.CA()
    broker, writer = authority.issue_cert(HOST), authority.issue_cert("writer", common_name="writer")
    key = serialization.load_pem_private_key(broker.private_key_pem.bytes(), None)
    contents = {
        "ca": authority.cert_pem.bytes(),
        "other_ca": trustme.CA().cert_pem.bytes(),
        "broker_cert": broker.cert_chain_pems[0].bytes(),
        "broker_key": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
        "next_pem": authority.issue_cert("next", common_name="next").private_key_and_cert_chain_pem.bytes(),
        "writer_cert": writer.cert_chain_pems[0].bytes(),
        "writer_key": writer.private_key_pem.bytes(),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return SimpleNamespace(**{name: str(folder / name) for name in contents})


@pytest.fixture(scope="module")
def secured(files):
    port, admin_port = free_port(), free_port()
    settings = {
        "authenticationEnabled": True,
        "authorizationEnabled": True,
        "authenticationProviders": f"{PROVIDER}Token,{PROVIDER}Tls",
        "tokenSecretKey": f"data:;base64,{b64encode(SECRET).decode()}",
        "authenticationRefreshCheckSeconds": 1,
        "superUserRoles": "admin",
        "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        "brokerClientAuthenticationParameters": f"token:{token('admin')}",
        "brokerServicePortTls": port,
        "webServicePortTls": admin_port,
        "tlsCertificateFilePath": files.broker_cert,
        "tlsKeyFilePath": files.broker_key,
        "tlsTrustCertsFilePath": files.ca,
    }
    with SecuredPulsar(settings) as pulsar:
        pulsar.tls = {"url": f"pulsar+ssl://{HOST}:{port}", "admin_url": f"https://{HOST}:{admin_port}"}
        pulsar.plain = {"url": pulsar.url, "admin_url": pulsar.admin_url}
        for role, action in (("writer", "produce"), ("reader", "consume")):
            pulsar.request(
                "POST", f"/admin/v2/namespaces/public/default/permissions/{role}", [action]
            ).checked()
        yield pulsar


def stored(secured, topic):
    return len(read(secured, topic, authentication=pulsar_client.AuthenticationToken(token("admin"))))


@pytest.mark.parametrize("proof", ["token", "certificate"])
def test_a_role_that_may_only_produce_can_do_everything(secured, files, start_sidecar, proof):
    credentials = {
        "token": {"token": token("writer")},
        "certificate": {"cert_file": files.writer_cert, "key_file": files.writer_key},
    }[proof]
    settings = secured.tls | credentials | {"ca_file": files.ca}
    sidecar = start_sidecar(config={"pulsar": settings, "topic_defaults": {"auto_register": True}})
    topic, record = secured.create_topic(partitions=2), {"value": {"count": 1}}
    upload(secured, topic, "AVRO", tally())
    produce(sidecar, topic, record).checked()
    produce(sidecar, topic, record, valueSchema=tally(NOTE), query="?dryRun=true").checked()
    assert produce(sidecar, topic, record, valueSchema=tally(NOTE)).json["value_schema_version"] == 1
    assert say(sidecar, "absent", "x").status == 404
    assert stored(secured, topic) == 2


def test_each_token_in_a_rotating_file(secured, start_sidecar, tmp_path):
    file, topic = tmp_path / "token", secured.create_topic()
    file.write_text("placeholder")
    sidecar = start_sidecar(
        config={"pulsar": secured.plain | {"token_file": str(file)}, "log_level": "debug"}
    )
    replies = []

    def attempt(text):
        file.write_text(f"{text}\r\n")
        replies.append(say(sidecar, topic, "x"))
        return replies[-1]

    assert "authentication failed" in refusal(attempt(token("writer", b"x" * 32)), 503)
    assert "produce permission" in refusal(attempt(token("stranger")), 403)
    assert attempt(token("writer")).status == 200
    assert sidecar.terminate() == 0
    assert "eyJ" not in sidecar.log() + "".join(reply.text for reply in replies)
    assert stored(secured, topic) == 1


def namespace_for(secured, role):
    """A topic that only this role may write."""
    name = f"public/only-{role}"
    secured.request("PUT", f"/admin/v2/namespaces/{name}", {}).checked()
    secured.request("POST", f"/admin/v2/namespaces/{name}/permissions/{role}", ["produce"]).checked()
    return secured.create_topic(f"{name}/orders")


@pytest.mark.parametrize("proof", ["token", "certificate"])
def test_rotation_by_way_of_files_that_do_not_work(secured, files, start_sidecar, tmp_path, proof):
    """The first three topics each take a new connection, and the last finds one that has the old role."""
    if proof == "token":
        setting, role, first, last = "token_file", "later", token("writer").encode(), token("later").encode()
        unaccepted = last[:-9]
    else:
        setting, role, last = "cert_file", "next", Path(files.next_pem).read_bytes()
        first = Path(files.writer_cert).read_bytes() + Path(files.writer_key).read_bytes()
        unaccepted = trustme.CA().issue_cert("writer").private_key_and_cert_chain_pem.bytes()
    file, topics = tmp_path / "secret", [secured.create_topic() for _ in range(3)]
    file.write_bytes(first)
    settings = {"ca_file": files.ca, setting: str(file), "connections_per_broker": 3}
    sidecar = start_sidecar(config={"pulsar": secured.tls | settings})
    say(sidecar, topics[0], "x").checked()
    for content, topic, logged in ((b"\0", topics[1], "stays in use"), (unaccepted, topics[2], "not accept")):
        file.write_bytes(content)
        wait_until(lambda logged=logged: logged in sidecar.log(), logged)
        say(sidecar, topic, "x").checked()
    theirs = namespace_for(secured, role)
    file.write_bytes(last)
    wait_until(lambda: say(sidecar, theirs, "x").status == 200, "the new role")
    assert [stored(secured, topic) for topic in (*topics, theirs)] == [1, 1, 1, 1]


def test_oauth_through_an_outage_and_expiries(secured, start_sidecar, tmp_path):
    topic = secured.create_topic()
    with TokenIssuer() as issuer:
        issuer.expires_in, issuer.status = 4, 503
        issuer.make_token = lambda: jwt.encode(
            {"sub": "writer", "exp": int(time.time()) + 5}, SECRET, "HS256"
        )
        oauth = {"token_url": issuer.url, "client_id": issuer.client_id, "client_secret": issuer.secret}
        config = {"pulsar": secured.plain | {"oauth": oauth | {"audience": "urn:pulsar"}}}
        sidecar = start_sidecar(config=config)
        assert f"the token issuer at {issuer.url} answered 503" in refusal(say(sidecar, topic, "x"), 503)
        issuer.status = None
        wait_until(lambda: say(sidecar, topic, "x").status == 200, "a token")
        for _ in range(14):
            time.sleep(0.5)
            say(sidecar, topic, "x").checked()
        assert run("check", topic, "--config", config_file(tmp_path, config)).returncode == 0
    assert issuer.forms[-1]["audience"] == "urn:pulsar"
    assert stored(secured, topic) == 15


def test_check_and_tail_name_the_missing_permission(secured, tmp_path):
    topic = secured.create_topic()

    def as_role(role, command):
        config = config_file(tmp_path, {"pulsar": secured.plain | {"token": token(role)}})
        done = run(command, topic, "--config", config)
        return done.returncode, done.stdout + done.stderr

    assert as_role("writer", "check")[0] == as_role("reader", "tail")[0] == 0
    assert "produce permission" in as_role("reader", "check")[1]
    assert "consume permission" in as_role("writer", "tail")[1]


def test_a_role_that_may_only_consume(secured, start_sidecar):
    sidecar = start_sidecar(config={"pulsar": secured.plain | {"token": token("reader")}})
    assert "produce permission" in refusal(say(sidecar, secured.create_topic(), "x"), 403)


@pytest.mark.parametrize("fault", ["authority", "host name"])
def test_the_brokers_certificate_is_verified(secured, files, start_sidecar, fault):
    """The admin API is plain here, so that it is the producer's connection that is judged."""
    url = secured.tls["url"].replace(HOST, "localhost") if fault == "host name" else secured.tls["url"]
    settings = {"url": url, "ca_file": files.other_ca if fault == "authority" else files.ca, "timeout": 1}
    sidecar = start_sidecar(config={"pulsar": secured.plain | settings | {"token": token("writer")}})
    topic = secured.create_topic()
    assert "could not connect" in refusal(say(sidecar, topic, "x"), 503)
    assert sidecar.terminate() == 0
    assert "certificate verify failed" in sidecar.log()
    assert stored(secured, topic) == 0
