import pytest

from tests.faults.topics import numbered_topic
from tests.services.kafka import Kafka


@pytest.fixture(scope="module")
def own_kafka():
    with Kafka(settings={"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}) as service:
        yield service


@pytest.fixture
def kafka(own_kafka):
    """Stands in for the session's broker, which these tests must not harm."""
    yield own_kafka
    own_kafka.thaw()


@pytest.fixture
def topics(kafka, registry):
    return [numbered_topic(kafka, registry) for _ in range(2)]


@pytest.fixture
def serve(start_sidecar, kafka, registry):
    """Starts a sidecar with these `kafka` settings."""

    def start(cluster=kafka, registry_url=registry.url, **settings):
        return start_sidecar(
            "--kafka", cluster.servers, "--registry", registry_url, config={"kafka": settings}
        )

    return start
