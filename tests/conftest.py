"""Shared fixtures. A service starts when the first test asks for it and lasts for the session."""

from contextlib import ExitStack

import hypothesis
import pytest

from tests.services.kafka import Kafka
from tests.services.proxy import RegistryProxy
from tests.services.pulsar import Pulsar
from tests.services.registry import Registry
from tests.services.sidecar import Sidecar

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_itemcollected(item):
    if {"kafka", "registry", "pulsar"} & set(item.fixturenames):
        item.add_marker("service")


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as service:
        yield service


@pytest.fixture(scope="session")
def registry():
    with Registry() as service:
        yield service


@pytest.fixture(scope="session")
def pulsar():
    with Pulsar() as service:
        yield service


@pytest.fixture
def registry_proxy(registry):
    with RegistryProxy(registry.url) as proxy:
        yield proxy


@pytest.fixture
def start_sidecar():
    """Takes the arguments of `Sidecar`, and stops what it started when the test ends."""
    with ExitStack() as started:
        yield lambda *cli_args, **options: started.enter_context(Sidecar(*cli_args, **options))


@pytest.fixture(scope="session")
def sidecar(kafka, registry):
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url) as service:
        yield service
