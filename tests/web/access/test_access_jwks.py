import asyncio
import ssl

import pytest
import trustme
from aiohttp.test_utils import RawTestServer

from sidecar.errors import Unavailable
from tests.web.access.calls import refusal, status, until_status
from tests.web.access.issuer import Signer, jwks


@pytest.fixture
def by_url(access_for, key_server):
    return lambda **settings: access_for({"auth": {"jwt": key_server.settings | settings}})


async def test_known_keys_cost_no_fetch_and_a_new_key_works_at_once(by_url, key_server, signer):
    access, new = by_url(), Signer("two")
    for number in range(5):
        assert await status(access, signer.bearer(jti=str(number))) == 200
    assert key_server.fetches == 1
    key_server.body = jwks(signer, new)
    assert await status(access, new.bearer()) == 200
    assert key_server.fetches == 2


async def test_unknown_key_ids_share_fetches(by_url, key_server, signer):
    access = by_url()
    await access.check()
    strangers = [signer.bearer({"kid": f"unknown-{number}"}) for number in range(50)]
    for _ in range(3):
        assert set(await asyncio.gather(*(status(access, headers) for headers in strangers))) == {401}
    assert key_server.fetches == 2


async def test_fetches_keep_a_gap(by_url, key_server, signer):
    access, clock = by_url(), asyncio.get_running_loop().time
    started = clock()
    for number in range(6):
        assert await status(access, signer.bearer({"kid": f"unknown-{number}"})) == 401
    assert key_server.fetches <= 2 + (clock() - started) / 0.05


async def test_a_withdrawn_key_takes_its_remembered_tokens_with_it(by_url, key_server, signer):
    access, headers = by_url(jwks_refresh=0.05), signer.bearer()
    assert await status(access, headers) == 200
    key_server.body = jwks(Signer("two"))
    await until_status(401, access, headers)


OUTAGES = [(500, b"{}"), (302, b""), (200, b"<html>"), (200, b'{"keys": ['), (200, b" " * 2_000_000)]


@pytest.mark.parametrize("outage", OUTAGES, ids=range(len(OUTAGES)))
async def test_an_outage_is_a_503_only_for_keys_never_seen(by_url, key_server, signer, outage):
    key_server.status, key_server.body = outage
    access = by_url()
    assert await status(access, signer.bearer()) == 503
    key_server.status, key_server.body = 200, jwks(signer)
    assert await status(access, signer.bearer()) == 200
    key_server.status, key_server.body = outage
    assert await status(access, Signer("two").bearer()) == 503
    assert await status(access, signer.bearer(jti="fresh")) == 200
    assert await status(access, Signer("two").bearer({"kid": "one"})) == 401


async def test_a_password_in_the_url_stays_out_of_errors_and_logs(by_url, key_server, signer, caplog):
    url = key_server.settings["jwks_url"].replace("//", "//user:hunter2@") + "?key=hunter2"
    await key_server.server.close()
    error = await refusal(by_url(jwks_url=url), signer.bearer())
    assert "did not answer" in error.message
    assert "did not answer" in caplog.text
    assert "hunter2" not in error.message + caplog.text


async def test_the_key_server_must_have_a_trusted_certificate(by_url, key_server, signer, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = RawTestServer(key_server.answer)
    await server.start_server(ssl=context)
    async with server:
        url = str(server.make_url("/keys"))
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await by_url(jwks_url=url).check()
        assert (
            await status(by_url(jwks_url=url, jwks_ca_file=str(tmp_path / "ca.pem")), signer.bearer()) == 200
        )
