"""The sidecar's settings as they apply to Pulsar."""

import re

from sidecar.backends.pulsar.names import PulsarNames, parse_topic
from sidecar.config import Settings, TopicSettings
from sidecar.config.pulsar import PulsarSettings
from sidecar.config.topic_table import with_topic_table
from sidecar.errors import ConfigError, Refused

_SERVICE_URL = re.compile(r"pulsar(\+ssl)?://[^\s/@?#]+/?")


def for_pulsar(settings: Settings) -> Settings:
    """Refuses what Pulsar cannot do, and makes `topics` answer to every spelling of a name."""
    _refuse_other_services(settings)
    _check_connection(settings.pulsar)
    _check_topic(settings.topic_defaults, "topic_defaults")
    for spelling, own in settings.topics.items():
        _check_topic(own, f"topics.{spelling}")
        if "*" in spelling:
            continue
        try:
            name = parse_topic(spelling)
        except Refused as error:
            raise ConfigError(f"topics: {error.message}") from None
        if name.partition is not None:
            raise ConfigError(f"topics.{spelling}: partitions share their topic's settings; name the topic")
    return with_topic_table(settings, PulsarNames())


def _refuse_other_services(settings: Settings) -> None:
    if settings.kafka.servers:
        raise ConfigError(
            "both Kafka (--kafka, SIDECAR_KAFKA or kafka.servers) and Pulsar are named; a sidecar "
            "has one broker"
        )
    if settings.registry.url:
        raise ConfigError("Pulsar keeps schemas itself, so leave out the registry (--registry)")
    if settings.schemas:
        raise ConfigError(
            "Pulsar's readers take schemas from the broker, so leave out the schema folder (--schemas); "
            "upload each schema with `pulsar-admin schemas upload`"
        )


def _check_connection(settings: PulsarSettings) -> None:
    if not settings.url or not settings.admin_url:
        raise ConfigError(
            "Pulsar needs both --pulsar (such as pulsar://localhost:6650) and --pulsar-admin "
            "(such as http://localhost:8080), which tells of topics and schemas"
        )
    if not _SERVICE_URL.fullmatch(settings.url.strip()):
        raise ConfigError("pulsar.url must be pulsar://HOST:PORT or pulsar+ssl://HOST:PORT")
    if settings.token and settings.token_file:
        raise ConfigError("pulsar: give token or token_file, not both")
    if settings.key_file and not settings.cert_file:
        raise ConfigError("pulsar.key_file needs pulsar.cert_file")
    if (settings.ca_file or settings.cert_file) and not settings.url.strip().startswith("pulsar+ssl"):
        raise ConfigError("pulsar.ca_file and pulsar.cert_file need a pulsar.url of pulsar+ssl://HOST:PORT")


def _check_topic(settings: TopicSettings, path: str) -> None:
    if settings.framing != "confluent":
        raise ConfigError(
            f"{path}.framing is {settings.framing}, but Pulsar names a message's schema in its metadata and "
            "takes no framing; leave it out"
        )
    if settings.key_schema_version is not None:
        raise ConfigError(f"{path}.key_schema_version: Pulsar's keys have no schema; leave it out")
    for side in ("key", "value"):
        if settings.strategy(side) != "topic_name":
            raise ConfigError(
                f"{path}.{side}_subject_strategy: Pulsar keeps schemas by topic, with no subjects; "
                "leave it out"
            )
