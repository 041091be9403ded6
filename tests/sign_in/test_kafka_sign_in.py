"""Each way to get a token, and what each failed sign-in says."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import trustme

from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.backends.kafka.cloud_tokens import MskTokens
from sidecar.backends.kafka.forwarder import KafkaForwarder
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.errors import ConfigError
from tests.cli.commands import COMMAND, config_file
from tests.services.process import HOST, free_port, wait_until
from tests.services.token_issuer import TokenIssuer
from tests.sign_in.checker import AWS_KEY_ID, AWS_REGION, AWS_SECRET, GOOGLE_ACCOUNT, _decoded, signed


def say(sidecar, topic, value, query=""):
    return sidecar.post(f"/producers/{topic}{query}", {"valueFormat": "json", "records": [{"value": value}]})


def command(folder, settings, *args):
    """In this test's environment, which holds the clouds' settings."""
    folder.mkdir(exist_ok=True)
    config = config_file(folder, {"kafka": settings})
    done = subprocess.run([*COMMAND, *args, "--config", config], capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


def require_everything_works(sidecar, kafka, settings, folder):
    topic = kafka.create_topic()
    say(sidecar, topic, 1).checked()
    say(sidecar, topic, 2, "?atomic=true").checked()
    assert [message.value() for message in kafka.read(topic)] == [b"1", b"2"]
    status, printed = command(folder, settings, "tail", topic)
    assert (status, [json.loads(line)["value"] for line in printed.splitlines()]) == (0, [1, 2])
    assert command(folder, settings, "check", topic)[0] == 0
    return topic


class GoogleIssuer(TokenIssuer):
    def answer(self, authorization, form):
        if self.status is not None:
            return self.status, {"error": "unavailable"}
        assert form["grant_type"] == "refresh_token"
        return 200, {"access_token": signed(GOOGLE_ACCOUNT, self.expires_in), "expires_in": self.expires_in}


def oauth(kafka, issuer, secret=None):
    client = {"client_id": issuer.client_id, "client_secret": secret or issuer.secret}
    return kafka.by_token(oauth={"token_url": issuer.url} | client)


def oidc(kafka, issuer, secret=None):
    return kafka.by_token(
        {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": issuer.url,
            "sasl.oauthbearer.client.id": issuer.client_id,
            "sasl.oauthbearer.client.secret": secret or issuer.secret,
        }
    )


@pytest.fixture
def issuer():
    with TokenIssuer() as issuer:
        issuer.client_id, issuer.secret, issuer.make_token = "orders", "s3cret", lambda: signed("orders")
        yield issuer


def test_msk(kafka, start_sidecar, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    kafka.admit(AWS_KEY_ID)
    settings = kafka.by_token(iam="msk", aws_region=AWS_REGION)
    require_everything_works(start_sidecar(config={"kafka": settings}), kafka, settings, tmp_path)
    status, printed = command(tmp_path, settings | {"aws_region": "us-east-1"}, "check")
    assert status == 1 and "check the region" in printed


@pytest.mark.parametrize("host", ["b-1.a.b.c2.kafka.eu-west-3", "boot-a.c1.kafka-serverless.eu-west-3"])
async def test_the_region_comes_from_the_brokers_name(monkeypatch, host):
    """Only a token is made: nothing connects to that name."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ROLE_SESSION_NAME"):
        monkeypatch.setenv(name, "made-up")
    token = await MskTokens(KafkaSettings(servers=(f"{host}.amazonaws.com:9098",))).get()
    assert "%2Feu-west-3%2Fkafka-cluster" in _decoded(token.value)


def test_google_and_an_outage_of_its_issuer(kafka, start_sidecar, monkeypatch, tmp_path):
    kafka.admit(GOOGLE_ACCOUNT)
    with GoogleIssuer() as issuer:
        issuer.expires_in = 6
        # Workload Identity Federation's kind of credentials, which name the issuer to ask.
        credentials = {"type": "external_account_authorized_user", "token_url": issuer.url}
        credentials |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "made-up")
        (tmp_path / "google.json").write_text(json.dumps(credentials))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "made-up")
        monkeypatch.setenv("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL", GOOGLE_ACCOUNT)
        settings = kafka.by_token(iam="gcp")
        sidecar = start_sidecar(config={"kafka": settings})
        topic = require_everything_works(sidecar, kafka, settings, tmp_path)

        issuer.status = 400
        refused = wait_until(lambda: (reply := say(sidecar, topic, 3)).status != 200 and reply, "the expiry")
        assert refused.status == 503 and "the token issuer, Google, gave no token" in refused.text
        issuer.status = None
        wait_until(lambda: say(sidecar, topic, 4).status == 200, "a new token")


def test_oidc(kafka, start_sidecar, issuer, tmp_path):
    kafka.admit("orders")
    settings = oidc(kafka, issuer)
    sidecar = start_sidecar(config={"kafka": settings})
    require_everything_works(sidecar, kafka, settings, tmp_path)


def test_oauth_from_an_issuer_that_is_down_at_first(kafka, start_sidecar, issuer, tmp_path):
    kafka.admit("orders")
    settings, issuer.status = oauth(kafka, issuer), 503
    sidecar, topic = start_sidecar(config={"kafka": settings}), kafka.create_topic()
    refused = say(sidecar, topic, 0)
    assert refused.status == 503 and f"the token issuer at {issuer.url} answered 503" in refused.text
    issuer.status = None
    wait_until(lambda: say(sidecar, topic, 0).status == 200, "a token")
    issuer.status = 503  # which a producer that is opened now has no need of
    say(sidecar, topic, 1, "?atomic=true").checked()
    assert [message.value() for message in kafka.read(topic)] == [b"0", b"1"]


async def test_the_spool_forwards_and_recovers_with_a_token(kafka, issuer):
    kafka.admit("orders")
    settings = msgspec.convert(oauth(kafka, issuer) | {"servers": [kafka.secure_servers]}, KafkaSettings)
    broker, batches, notes = KafkaBroker(settings), [Messages(kafka.create_topic(), [None], [b"1"])], []
    forwarder = KafkaForwarder(settings, broker.metadata, "id", gives_positions=True)

    async def remember(note):
        notes.append(note)

    await broker.start()
    try:
        [sent] = await forwarder.send(batches, remember)
        [recovered] = await forwarder.resume(batches, notes[0])
    finally:
        await forwarder.close()
        await broker.close()
    assert (sent.offsets, sent.failures) == (recovered.offsets, recovered.failures)
    assert [message.offset() for message in kafka.read(batches[0].topic)] == sent.offsets


def test_check_explains_each_failed_sign_in(kafka, issuer, tmp_path):
    def file(name, content):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    stranger = file("stranger", trustme.CA().issue_cert("stranger").private_key_and_cert_chain_pem.bytes())
    scram = kafka.by_password("nobody", file("password", b"not-the-secret"))
    expected = {
        "username and password": scram,
        "set sasl.mechanism": scram | {"properties": scram["properties"] | {"sasl.mechanism": "PLAIN"}},
        "security.protocol": {"servers": kafka.secure_servers},
        "token in kafka.token_file has not expired": kafka.by_token(
            token_file=file("t", signed("a", -9).encode())
        ),
        "put its authority in ssl.ca.location": kafka.by_certificate(
            ca=file("ca", trustme.CA().cert_pem.bytes())
        ),
        "wants a client certificate": kafka.by_certificate(),
        "check ssl.certificate.location": kafka.by_certificate(certificate=stranger, key=stranger),
        'gave no token: "invalid_client"': oidc(kafka, issuer, "not-the-secret"),
        "refused the client": oauth(kafka, issuer, "not-the-secret"),
        "no AWS credentials were found": kafka.by_token(iam="msk", aws_region=AWS_REGION),
        "GOOGLE_APPLICATION_CREDENTIALS": kafka.by_token(iam="gcp"),
    }
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda says: command(tmp_path / says, expected[says], "check"), expected)
    for says, (status, printed) in zip(expected, answers, strict=True):
        assert status == 1 and says in printed and "not-the-secret" not in printed, printed


def test_librdkafkas_own_socket_timeout_serves_atomic_requests(kafka, start_sidecar):
    settings = {"servers": kafka.servers, "properties": {"socket.timeout.ms": 60000}}
    topic = kafka.create_topic()
    say(start_sidecar(config={"kafka": settings}), topic, 1, "?atomic=true").checked()
    assert len(kafka.read(topic)) == 1


BEARER = {"security.protocol": "SASL_SSL", "sasl.mechanisms": "OAUTHBEARER"}


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"properties": {"linger.ms": "20000"}}, "linger.ms"),
        ({"properties": {"socket.timeout.ms": "soon"}}, "socket.timeout.ms"),
        ({"properties": {"sasl.password": "x"}}, "until security.protocol is set"),
        ({"properties": BEARER}, "needs tokens"),
        ({"properties": {"security.protocol": "SSL", "ssl.key.pem": "x"}}, "need each other"),
        ({"properties": {"security.protocol": "SSL", "ssl.ca.location": "absent"}}, "cannot read absent"),
        ({"properties": {"security.protocol": "SSL", "ssl.ca.location": "token"}}, "ssl.ca.location"),
        ({"token_file": "token", "iam": "gcp"}, "keep one"),
        ({"token_file": "token", "properties": {"sasl.mechanism": "PLAIN"}}, "OAUTHBEARER"),
        ({"token_file": "token", "properties": {"sasl.oauthbearer.extensions": "a b=c"}}, "extension"),
        ({"token_file": "absent"}, "kafka.token_file: cannot read"),
        ({"iam": "msk"}, "kafka.aws_region"),
        ({"aws_region": "eu-west-3"}, "only for"),
        ({"property_files": {"sasl.password": "empty"}}, "must hold the value alone"),
        ({"property_files": {"acks": "token"}}, "must be all"),
        ({"property_files": {"client.id": "token"}, "properties": {"client.id": "a"}}, "keep one"),
    ],
)
async def test_what_cannot_work_stops_the_start(settings, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("token")
    (tmp_path / "empty").write_text("\n")
    broker = None
    with pytest.raises(ConfigError, match=says):
        broker = KafkaBroker(KafkaSettings(servers=(f"{HOST}:{free_port()}",), **settings))
        await broker.start()
    if broker:
        await broker.close()


@pytest.mark.parametrize(("extra", "module"), [("msk", "aws_msk_iam_sasl_signer"), ("gcp", "google.auth")])
def test_a_missing_library_names_its_extra(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(sys.modules, f"{module}.MSKAuthTokenProvider", None)
    with pytest.raises(ConfigError, match=f"`{extra}` extra"):
        KafkaBroker(KafkaSettings(servers=(f"{HOST}:{free_port()}",), iam=extra))
