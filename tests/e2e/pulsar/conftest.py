import pytest

from tests.services.pulsar_topics import flags
from tests.services.sidecar import Sidecar


@pytest.fixture(scope="session")
def front(pulsar):
    """A sidecar with default settings."""
    with Sidecar(*flags(pulsar)) as sidecar:
        yield sidecar


@pytest.fixture(scope="session")
def registering(pulsar):
    with Sidecar(*flags(pulsar), config={"topic_defaults": {"auto_register": True}}) as sidecar:
        yield sidecar


@pytest.fixture
def topic(pulsar):
    return pulsar.create_topic()
