from contextlib import AsyncExitStack

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.backends.pulsar.names import PulsarNames
from sidecar.config.load import load_settings
from sidecar.web.access import Access, key_source
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer, jwks


@pytest.fixture
async def access_for(tmp_path):
    """Takes the settings file, as text or as data."""
    async with AsyncExitStack() as opened:

        def build(config):
            file = tmp_path / "sidecar.yaml"
            file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
            settings = load_settings(str(file), {}, {})
            access = Access(settings, PulsarNames() if settings.pulsar.url else KafkaNames())
            opened.push_async_callback(access.close)
            return access

        yield build


@pytest.fixture
def signer():
    return Signer()


@pytest.fixture
def jwt_settings(tmp_path, signer):
    (tmp_path / "keys").write_bytes(jwks(signer))
    return CLAIMS_SETTINGS | {"key_file": str(tmp_path / "keys")}


@pytest.fixture(autouse=True)
def short_gap(monkeypatch):
    monkeypatch.setattr(key_source, "MIN_GAP_SECONDS", 0.05)


class KeyServer:
    def __init__(self, body):
        self.status, self.body, self.fetches = 200, body, 0

    async def answer(self, request):
        self.fetches += 1
        return web.Response(status=self.status, body=self.body, headers={"Location": "/elsewhere"})


@pytest.fixture
async def key_server(signer):
    served = KeyServer(jwks(signer))
    async with RawTestServer(served.answer) as served.server:
        served.settings = CLAIMS_SETTINGS | {"jwks_url": str(served.server.make_url("/keys"))}
        yield served
