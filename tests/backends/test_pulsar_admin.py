"""What one standalone broker cannot show: redirects, and servers that are not Pulsar."""

from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.backends.pulsar.admin import Admin
from sidecar.config.pulsar import PulsarSettings
from sidecar.errors import Unavailable


@pytest.fixture
async def opened():
    async with AsyncExitStack() as stack:
        yield stack


async def serve(opened, answer):
    async def handler(request):
        return answer(request)

    return await opened.enter_async_context(RawTestServer(handler))


def admin_of(opened, server, **settings):
    admin = Admin(PulsarSettings(admin_url=str(server.make_url("")), **settings))
    opened.push_async_callback(admin.close)
    return admin


async def redirected(opened, host, answer, **settings):
    owner = await serve(opened, answer)

    def redirect(request):
        return web.Response(status=307, headers={"Location": f"http://{host}:{owner.port}{request.raw_path}"})

    return admin_of(opened, await serve(opened, redirect), token="secret", **settings)


@pytest.mark.parametrize(
    ("host", "admin_hosts", "sent"),
    [
        ("127.0.0.1", (), "Bearer secret"),
        ("localhost", (), None),
        ("localhost", ("Local*",), "Bearer secret"),
    ],
)
async def test_a_redirect_takes_the_token_only_to_our_own_hosts(opened, host, admin_hosts, sent):
    def echo(request):
        return web.json_response([request.raw_path, request.headers.get("Authorization")])

    admin = await redirected(opened, host, echo, admin_hosts=admin_hosts)
    assert await admin.get("schemas/a%2Bb", list) == ["/admin/v2/schemas/a%2Bb", sent]


async def test_a_withheld_token_names_the_setting(opened):
    admin = await redirected(opened, "localhost", lambda _: web.Response(status=401))
    with pytest.raises(Unavailable, match=r"localhost.*pulsar\.admin_hosts"):
        await admin.get("clusters", list)


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        ({"status": 404, "text": "<html>"}, "check pulsar.admin_url"),
        ({"status": 200, "text": "<html>"}, "check pulsar.admin_url"),
        ({"status": 500, "text": '{"reason": "no metadata store"}'}, "no metadata store"),
        ({"status": 307, "headers": {"Location": "/again"}}, "redirected over"),
    ],
)
async def test_a_failure_never_reads_as_absence(opened, answer, says):
    admin = admin_of(opened, await serve(opened, lambda _: web.Response(**answer)))
    with pytest.raises(Unavailable, match=says):
        await admin.get("schemas/a/b/c/schema", dict)
