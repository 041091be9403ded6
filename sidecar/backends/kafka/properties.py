"""librdkafka's settings: the user's, and those that our answers depend on."""

import logging
from typing import Any

from sidecar.config import KafkaSettings
from sidecar.errors import ConfigError
from sidecar.logs import OncePerKind

# Each has the values that we accept from a user, the first being what we set.
_GUARANTEES = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "enable.gapless.guarantee": ("false",),
    "delivery.report.only.error": ("false",),
}
_OURS = {
    "bootstrap.servers": "kafka.servers",
    "metadata.broker.list": "kafka.servers",
    "message.timeout.ms": "kafka.delivery_timeout",
    "delivery.timeout.ms": "kafka.delivery_timeout",
    "allow.auto.create.topics": "kafka.create_topics",
    "transactional.id": "kafka.transactional_id_prefix",
    "queue.buffering.max.messages": "limits.max_records_in_flight",
    "queue.buffering.max.kbytes": "limits.max_bytes_in_flight",
}
_JAVA_ONLY = ("sasl.jaas.config", "ssl.truststore.location", "ssl.truststore.password")
_CONNECTION_PREFIXES = (
    "security.",
    "sasl.",
    "ssl.",
    "enable.ssl",
    "enable.sasl",
    "https.",
    "socket.",
    "client.",
    "broker.",
    "api.",
    "debug",
)
_ALIASES = {"queue.buffering.max.ms": "linger.ms", "compression.codec": "compression.type"}

LINGER_MS = 2

_native_log = logging.getLogger("sidecar.librdkafka")
_native_log.addFilter(OncePerKind(15))


def connection_properties(settings: KafkaSettings) -> dict[str, Any]:
    """For any client: an admin client, a consumer or a producer."""
    return {
        "bootstrap.servers": ",".join(settings.servers),
        "logger": _native_log,
        "client.id": "sidecar",
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1000,
        **_connection_timeouts(settings),
    } | {name: value for name, value in settings.properties.items() if name.startswith(_CONNECTION_PREFIXES)}


def _connection_timeouts(settings: KafkaSettings) -> dict[str, int]:
    """How long a broker may be silent before we hang up and ask who leads now. librdkafka waits a minute.

    This also frees a connection whose first request waits for missing replicas, with other topics' behind it.
    """
    silence_ms = max(5000, int(settings.delivery_timeout * 1000 / 3))
    return {
        "socket.timeout.ms": min(silence_ms, 60_000),
        "socket.connection.setup.timeout.ms": silence_ms,
        "api.version.request.timeout.ms": 2000,  # a frozen broker still accepts connections
    }


def producer_properties(settings: KafkaSettings) -> dict[str, Any]:
    users = {_ALIASES.get(name, name): value for name, value in settings.properties.items()}
    for name, value in users.items():
        if name in _OURS:
            raise ConfigError(f"kafka.properties.{name} is set through {_OURS[name]}")
        if name in _GUARANTEES and value.lower() not in _GUARANTEES[name]:
            raise ConfigError(f"kafka.properties.{name} must be {_GUARANTEES[name][0]}: a 200 depends on it")
        if name in ("batch.size", "message.max.bytes") and not value.isdecimal():
            raise ConfigError(f"kafka.properties.{name} must be a number of bytes")
        if name in _JAVA_ONLY:
            raise ConfigError(
                f"kafka.properties.{name} is for Java clients; use sasl.username, sasl.password "
                "and ssl.ca.location (a PEM file)"
            )
    return (
        connection_properties(settings)
        | {
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # where a Java producer would put a key
            "linger.ms": LINGER_MS,
            "batch.size": 1_000_000,
            # Longer than most reports take, so that few need inspecting for an earlier attempt.
            "retry.backoff.ms": 250,
            "retry.backoff.max.ms": 1000,
            "message.max.bytes": 1_000_000_000,  # the topic's own limit decides
            "compression.type": "none",
            "message.timeout.ms": int(settings.delivery_timeout * 1000),
            "topic.metadata.propagation.max.ms": 5000,
            # The pipeline bounds what is in flight, before the first record of a request is sent.
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        | users
    )
