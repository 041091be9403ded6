import subprocess
import sys

import pytest

from sidecar.errors import Cause, ConfigError, Refused
from sidecar.web.access import rates
from sidecar.web.access.rates import RateLimiter
from tests.web.access.calls import identify, status

JWT = "{jwks_url: 'https://localhost/keys', issuer: i, audience: a}"
PULSAR = {"url": "pulsar://localhost", "admin_url": "http://localhost"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("host: 0.0.0.0", "anyone who can reach"),
        ("host: '::'", "anyone who can reach"),
        ("host: ''", "anyone who can reach"),
        ("host: localhost.example", "anyone who can reach"),
        ("{host: 0.0.0.0, tls: {cert_file: a.pem}}", "anyone who can reach"),
        ("auth:\n  jwt:\n", "jwt"),
        ("auth:\n  jwt:\n  rate_limit: {requests_per_second: 5}", "jwt"),
        (f"auth: {{jwt: {JWT}, rules: }}", "rules is empty"),
        ("tls: {cert_file: a.pem, client_ca_file: }", "client_ca_file is empty"),
        ("auth: {jwt: {}}", "exactly one of"),
        ("auth: {jwt: {key_file: k, jwks_url: 'https://localhost'}}", "exactly one of"),
        ("auth: {jwt: {key_file: k, audience: a}}", "issuer is needed"),
        ("auth: {jwt: {key_file: k, issuer: i}}", "audience is needed"),
        ("auth: {jwt: {key_file: k, issuer: i, audience: [a, any]}}", "alone"),
        ("auth: {jwt: {key_file: k, issuer: i, audience: a, scope: ''}}", "one scope"),
        ("auth: {jwt: {key_file: absent.pem, issuer: i, audience: a}}", "cannot be read"),
        ("auth: {jwt: {key_file: k, issuer: i, audience: a, jwks_ca_file: c}}", "go with jwks_url"),
        ("auth: {jwt: {jwks_url: 'http://issuer.invalid', issuer: i, audience: a}}", "must be https"),
        (f"auth: {{none: true, jwt: {JWT}}}", "contradicts"),
        ("{auth: none, tls: {client_ca_file: c}}", "contradicts"),
        ("auth: {none: true, rules: [{subject: a, topics: t}]}", "needs auth.jwt"),
        (f"auth: {{jwt: {JWT}, rules: []}}", "rules is empty"),
        (f"auth: {{jwt: {JWT}, rules: [{{topics: t}}]}}", "must name its callers"),
        (f"auth: {{jwt: {JWT}, rules: [{{subject: a}}]}}", "topics is needed"),
        (f"auth: {{jwt: {JWT}, rules: [{{subject: a, topics: ['^orders.+']}}]}}", "only wildcard"),
        (f"auth: {{jwt: {JWT}, admins: [{{certificate: a}}]}}", "needs tls.client_ca_file"),
        (f"auth: {{jwt: {JWT}, admins: [{{subject: ''}}]}}", "must name its callers"),
    ],
)
async def test_unsafe_or_half_given_settings_stop_the_start(access_for, config, message):
    with pytest.raises(ConfigError, match=message):
        access_for(config)


@pytest.mark.parametrize("config", ["", "host: localhost", "host: '::1'", "{host: 0.0.0.0, auth: none}"])
async def test_an_open_listener_serves_all_but_web_pages(access_for, config):
    access = access_for(config)
    caller = await identify(access)
    assert access.may_write(caller, "anything")
    access.allow_admin(caller)
    assert await status(access, {"Origin": "null"}) == 403


async def test_a_page_on_a_rebound_name_cannot_read(access_for):
    access = access_for("")
    for host in ("localhost:8082", "LOCALHOST", "app.localhost:80", "127.0.0.1:8082", "[::1]:8082"):
        assert await status(access, {"Host": host}, "GET") == 200
    for host in ("rebound.test:8082", "localhost.rebound.test", "127.0.0.1.rebound.test", "notlocalhost"):
        assert await status(access, {"Host": host}, "GET") == 403
    assert await status(access, {"Host": "an-alias:8082"}, "POST") == 200
    assert await status(access_for("auth: none"), {"Host": "an-alias:8082"}, "GET") == 200


def test_token_libraries_are_not_loaded_unless_configured():
    script = (
        "import sys, sidecar.app as app; app.Access(app.Settings(), None); "
        "print({'jwt', 'cryptography'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("claims", "allowed"),
    [
        ({"sub": "alice"}, {"orders", "orders.eu", "public"}),
        ({"sub": "alice2"}, {"public"}),
        ({"sub": "alice\n"}, {"public"}),
        ({"sub": "svc-[1]"}, {"public", "audit"}),
        ({"sub": "svc-1"}, {"public"}),
        ({"sub": "billing"}, {"public"}),
        ({"sub": None, "client_id": "alice"}, {"public"}),
        ({"sub": None, "cid": "billing"}, {"public", "invoices"}),
        ({"sub": "ops-1", "azp": "billing"}, {"public", "invoices", "audit"}),
        ({"sub": "ops-1"}, {"public"}),
    ],
)
async def test_a_caller_gets_the_topics_of_every_rule_that_fits(
    access_for, jwt_settings, signer, claims, allowed
):
    rules = [
        {"subject": "alice", "topics": ["orders", "orders.*"]},
        {"client_id": "billing", "topics": ["invoices"]},
        {"subject": "ops-*", "client_id": "billing", "topics": ["audit"]},
        {"subject": "svc-[1]", "topics": ["audit"]},
        {"subject": "*", "topics": ["public"]},
    ]
    access = access_for({"auth": {"jwt": jwt_settings, "rules": rules}})
    caller = await identify(access, signer.bearer(**claims))
    topics = ["orders", "orders.eu", "orders-eu", "Orders", "orders\n", "invoices", "audit", "public", ""]
    assert {topic for topic in topics if access.may_write(caller, topic)} == allowed


async def test_no_rules_allow_every_topic_but_not_the_admin_routes(access_for, jwt_settings, signer):
    access = access_for({"auth": {"jwt": jwt_settings, "admins": [{"subject": "root"}]}})
    access.allow_admin(await identify(access, signer.bearer(sub="root")))
    alice = await identify(access, signer.bearer())
    assert access.may_write(alice, "anything")
    with pytest.raises(Refused, match=r"auth\.admins"):
        access.allow_admin(alice)


@pytest.fixture
def on_pulsar(access_for, jwt_settings, signer):
    async def may_write(pattern):
        auth = {"jwt": jwt_settings, "rules": [{"subject": "alice", "topics": [pattern]}]}
        access = access_for({"pulsar": PULSAR, "auth": auth})
        caller = await identify(access, signer.bearer())
        return lambda topic: access.may_write(caller, topic)

    return may_write


def spellings(topic):
    places = ("", "public/default/", "persistent://public/default/")
    return [
        f"{place}{topic}{partition}"
        for place in places
        for partition in ("", "-partition-0", "-partition-12")
    ]


@pytest.mark.parametrize(
    "pattern", ["t", "public/default/t", "persistent://public/default/t", "public/*/t", "*"]
)
async def test_a_pulsar_rule_covers_every_spelling(on_pulsar, pattern):
    assert all(map(await on_pulsar(pattern), spellings("t")))


@pytest.mark.parametrize(
    ("pattern", "topics"),
    [
        ("t-*", [*spellings("t"), *spellings("t-partition-0"), "t-partition-00"]),
        ("*-0", spellings("t")),
        ("p*", spellings("t")),
        ("*t", ["acme/shop/t", "non-persistent://public/default/t"]),
        ("t", ["acme/shop/t", "default/t", "persistent://t", "t/", "t-partition-x", "t-partition-"]),
        ("acme/*/t", ["acme/a/b/t", "persistent://acme/a/b/t", "acme//t"]),
        ("acme/shop/*", ["acme/shop/../../public/default/t", "acme/shop2/t", "acme/shop/"]),
    ],
)
async def test_no_pulsar_spelling_gets_round_a_rule(on_pulsar, pattern, topics):
    assert list(filter(await on_pulsar(pattern), topics)) == []


@pytest.mark.parametrize("pattern", ["acme/*", "t-partition-0", "t-partition-*"])
async def test_a_pulsar_rule_that_would_mislead_stops_the_start(on_pulsar, pattern):
    with pytest.raises(ConfigError, match="tenant/namespace/topic"):
        await on_pulsar(pattern)


class Rate:
    def __init__(self, per_second):
        self.now = 1000.0
        self._limiter = RateLimiter("records", per_second, lambda: self.now)

    def takes(self, count=1, caller="alice"):
        try:
            self._limiter.charge(caller, count)
        except Refused as error:
            assert error.cause is Cause.BUSY
            return False
        return True


@pytest.mark.parametrize("per_second", [0.5, 1, 7, 100])
def test_a_rate_allows_a_second_at_once_and_then_its_pace(per_second):
    rate = Rate(per_second)
    assert sum(rate.takes() for _ in range(200)) == max(1, per_second)
    assert rate.takes(caller="bob")
    taken = 0
    for _ in range(4000):
        rate.now += 0.005
        taken += rate.takes()
    assert taken == pytest.approx(20 * per_second, abs=1)


def test_a_request_larger_than_the_rate_gets_its_turn_and_is_paid_for():
    rate = Rate(10)
    while rate.takes():
        pass
    rate.now += 0.11
    assert rate.takes(1000)
    rate.now += 99
    assert not rate.takes()
    rate.now += 1.1
    assert rate.takes()


def test_only_so_many_callers_are_tracked(monkeypatch):
    monkeypatch.setattr(rates, "MAX_CALLERS", 3)
    rate = Rate(1)
    assert all(rate.takes(caller=name) for name in "abcd")
    assert not rate.takes(caller="d")
    assert rate.takes(caller="a")
