import asyncio
import base64
import hmac
import json
import time

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from joserfc import jwk

from sidecar.errors import Cause, ConfigError
from sidecar.web import access as access_module
from tests.web.access.calls import identify, refusal, status, until_status
from tests.web.access.issuer import AUDIENCE, ISSUER, Signer, jwks


@pytest.fixture
async def access(access_for, jwt_settings):
    return access_for({"auth": {"jwt": jwt_settings}})


@pytest.fixture
def with_keys(access_for, jwt_settings, tmp_path):
    def build(content):
        (tmp_path / "keys").write_bytes(content)
        return access_for({"auth": {"jwt": jwt_settings}})

    return build


def segment(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


@pytest.mark.parametrize("algorithm", ["RS256", "RS512", "PS256", "ES256", "ES384", "ES512", "EdDSA"])
@pytest.mark.filterwarnings("ignore:EdDSA")
async def test_each_kind_of_key_works_as_pem_and_as_jwks(with_keys, algorithm):
    signer = Signer(algorithm=algorithm)
    for content in (signer.pem, jwks(signer)):
        assert await status(with_keys(content), signer.bearer()) == 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_key_file_saved_on_windows_works(with_keys, signer, encoding):
    for content in (signer.pem, jwks(signer)):
        saved = content.decode().replace("\n", "\r\n").encode(encoding)
        assert await status(with_keys(saved), signer.bearer()) == 200


async def test_in_a_certificate_chain_only_the_leaf_signs_tokens(with_keys):
    authority, by_leaf, by_authority = trustme.CA(), Signer(), Signer()
    leaf = authority.issue_cert("issuer.test")
    by_leaf.key = jwk.ECKey.import_key(leaf.private_key_pem.bytes())
    by_authority.key = jwk.ECKey.import_key(authority.private_key_pem.bytes())
    access = with_keys(leaf.cert_chain_pems[0].bytes() + authority.cert_pem.bytes())
    assert await status(access, by_leaf.bearer()) == 200
    assert await status(access, by_authority.bearer()) == 401


async def test_a_key_file_with_no_usable_public_key_stops_the_start(with_keys, signer):
    weak = rsa.generate_private_key(65537, 1024).public_key()
    for content, message in [
        (signer.key.as_pem(private=True), "holds a private key"),
        (signer.pem[:-30], "whole PEM"),
        (b"", "whole PEM"),
        (b'{"issuer": "x"}', "jwks_uri"),
        (b'{"keys": [{"kty": "oct", "k": "c2VjcmV0"}, 7, {"kty": "RSA"}]}', "no usable"),
        (json.dumps(signer.jwk | {"use": "enc"}).encode(), "no usable"),
        (weak.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.PKCS1), "2048"),
    ]:
        with pytest.raises(ConfigError, match=message):
            with_keys(content)


@pytest.mark.parametrize(
    ("claims", "cause", "words"),
    [
        ({"exp": 1000}, Cause.EXPIRED_TOKEN, "expired"),
        ({"exp": None}, Cause.INVALID_TOKEN, "no `exp`"),
        ({"exp": "soon"}, Cause.INVALID_TOKEN, "malformed"),
        ({"exp": float("inf")}, Cause.INVALID_TOKEN, "malformed"),
        ({"nbf": 2**40}, Cause.INVALID_TOKEN, "not valid yet"),
        ({"iss": ISSUER[:-1]}, Cause.INVALID_TOKEN, "auth.jwt.issuer"),
        ({"iss": None}, Cause.INVALID_TOKEN, "no `iss`"),
        ({"aud": "other"}, Cause.INVALID_TOKEN, "auth.jwt.audience"),
        ({"aud": None}, Cause.INVALID_TOKEN, "no `aud`"),
        ({"sub": None}, Cause.INVALID_TOKEN, "whose it is"),
        ({"scope": None}, Cause.MISSING_SCOPE, "kafka:w"),
        ({"scope": "kafka:r kafka:write"}, Cause.MISSING_SCOPE, "kafka:w"),
        ({"scope": {"kafka:w": False}}, Cause.MISSING_SCOPE, "kafka:w"),
    ],
)
async def test_bad_claims_are_refused_with_the_reason(access, signer, claims, cause, words):
    error = await refusal(access, signer.bearer(**claims))
    assert error.cause is cause
    assert words in error.message


@pytest.mark.parametrize(
    "claims",
    [
        {"scope": "kafka:r kafka:w"},
        {"scope": ["kafka:r", "kafka:w"]},
        {"scope": None, "scp": "kafka:w"},
        {"scope": "openid", "scp": ["kafka:w"]},
        {"scope": None, "roles": ["reader", "kafka:w"]},
        {"aud": ["other", AUDIENCE]},
        {"sub": None, "client_id": "orders"},
        {"sub": 7, "exp": 10**400},
    ],
)
async def test_claims_are_read_as_issuers_write_them(access, signer, claims):
    assert await status(access, signer.bearer(**claims)) == 200


async def test_audience_and_scope_can_be_waived_outright(access_for, jwt_settings, signer):
    access = access_for({"auth": {"jwt": jwt_settings | {"audience": "any", "scope": "any"}}})
    assert await status(access, signer.bearer(aud=None, scope=None)) == 200
    assert await status(access, signer.bearer(aud="other")) == 200


async def test_the_header_must_hold_a_bearer_token(access, signer):
    assert await status(access, {"authorization": f"bearer  {signer.token()}"}) == 200
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": "Basic YTpi"}):
        assert (await refusal(access, headers)).cause is Cause.MISSING_TOKEN
    for junk in ("abc", "a.b.c", "\udcff.é.", f"{segment(b'[' * 20_000)}.e30.", signer.token()[:-4]):
        assert (await refusal(access, {"Authorization": f"Bearer {junk}"})).cause is Cause.INVALID_TOKEN


_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(["ES256", "one", "b64"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ", "jwk"]), _JSON, min_size=1))
async def test_a_rewritten_token_header_is_a_401(access, signer, members):
    header = {"alg": "ES256", "kid": "one", "changed": True} | members
    token = f"{segment(header)}.{signer.token().partition('.')[2]}"
    assert await status(access, {"Authorization": f"Bearer {token}"}) == 401


async def test_a_token_cannot_choose_how_it_is_checked(with_keys):
    signer = Signer(algorithm="RS256")
    access, claims = with_keys(signer.pem), signer.token().split(".")[1]
    unsigned = f"{segment({'alg': 'none'})}.{claims}."
    signed = f"{segment({'alg': 'HS256'})}.{claims}"
    by_public_key = f"{signed}.{segment(hmac.digest(signer.pem, signed.encode(), 'sha256'))}"
    stranger = Signer("other", "RS256")
    for token in (unsigned, by_public_key, stranger.token({"jwk": stranger.jwk}), Signer().token()):
        assert await status(access, {"Authorization": f"Bearer {token}"}) == 401
    bound = with_keys(json.dumps(signer.jwk | {"alg": "RS256"}).encode())
    assert await status(bound, signer.bearer()) == 200
    assert await status(bound, signer.bearer({"alg": "PS256"})) == 401


async def test_a_scope_token_holds_the_scope_in_place_of_the_first(access, signer):
    def beside(first, token):
        return first | {"X-Scope-Token": f"Bearer {token}"}

    user, scoped = signer.bearer(scope=None), signer.bearer()
    assert await status(access, beside(user, signer.token(sub="gateway"))) == 200
    assert await status(access, scoped) == 200
    for headers, cause in [
        (user, Cause.MISSING_SCOPE),
        (beside({}, signer.token()), Cause.MISSING_TOKEN),
        (beside(scoped, signer.token(scope="kafka:r")), Cause.MISSING_SCOPE_IN_SCOPE_TOKEN),
        (beside(scoped, signer.token(exp=1000)), Cause.EXPIRED_SCOPE_TOKEN),
        (beside(scoped, Signer("other").token({"kid": "one"})), Cause.INVALID_SCOPE_TOKEN),
    ]:
        assert (await refusal(access, headers)).cause is cause


async def test_a_name_survives_renewal_and_is_never_shared(access, signer):
    first, renewed = [
        await identify(access, signer.bearer(jti=jti, exp=2**40 + len(jti))) for jti in ("a", "bb")
    ]
    assert first.name == renewed.name
    others = [
        {},
        {"sub": "bob"},
        {"sub": None, "client_id": "alice"},
        {"client_id": "web"},
        {"sub": None, "cid": "web", "uid": "carol"},
        {"sub": None, "cid": "web", "uid": "dave"},
    ]
    assert len({(await identify(access, signer.bearer(**claims))).name for claims in others}) == len(others)


@pytest.mark.parametrize("header", ["Authorization", "X-Scope-Token"])
async def test_a_remembered_token_still_expires(access_for, jwt_settings, signer, header):
    expiry = int(time.time())
    access = access_for({"auth": {"jwt": jwt_settings | {"clock_skew": time.time() - expiry + 1}}})
    headers = signer.bearer() | {header: f"Bearer {signer.token(exp=expiry)}"}
    caller = await identify(access, headers)
    assert await identify(access, headers) is caller
    await asyncio.sleep(caller.expires_at - time.time() + 0.01)
    assert "expired" in (await refusal(access, headers)).message


async def test_only_so_many_tokens_are_remembered(access, signer, monkeypatch):
    monkeypatch.setattr(access_module, "MAX_REMEMBERED_BYTES", 20_000)
    headers = signer.bearer()
    caller = await identify(access, headers)
    for number in range(20):
        await identify(access, signer.bearer(jti=str(number)))
    assert await identify(access, headers) is not caller


async def test_the_key_file_is_followed_and_a_broken_one_is_passed_over(access, signer, tmp_path, caplog):
    old, new = signer.bearer(), Signer("two")
    assert await status(access, old) == 200
    (tmp_path / "keys").write_bytes(new.pem[:60])
    async with asyncio.timeout(20):
        while "earlier keys stay in use" not in caplog.text:
            await asyncio.sleep(0.02)
    assert await status(access, signer.bearer(jti="fresh")) == 200
    (tmp_path / "keys").write_bytes(new.pem)
    await until_status(401, access, old)
    assert await status(access, new.bearer()) == 200
