"""librdkafka's settings: the user's, and those that our answers depend on."""

import logging
import re
from typing import Any

from sidecar import secrets
from sidecar.config import KafkaSettings
from sidecar.config.oauth import OAuthSettings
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
    "connections.",
    "metadata.max.age.ms",
    "debug",
)
_ALIASES = {
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    "sasl.mechanisms": "sasl.mechanism",
}

LINGER_MS = 2

_native_log = logging.getLogger("sidecar.librdkafka")
# These quote a token issuer's answer, which may repeat our secret. The error that follows is logged instead.
_native_log.addFilter(lambda record: not re.search(r"Failed to retrieve \w+ token", record.getMessage()))
_native_log.addFilter(OncePerKind(15))


def connection_properties(settings: KafkaSettings) -> dict[str, Any]:
    """For any client. Open it through `SignIn.open`, which adds what comes from files, and tokens."""
    by_token = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
    return {
        "bootstrap.servers": ",".join(settings.servers),
        "logger": _native_log,
        "client.id": "sidecar",
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1000,
        **_connection_timeouts(settings),
        **(by_token if _token_settings(settings) else {}),
    } | {name: value for name, value in _unaliased(settings.properties).items() if is_for_connections(name)}


def _token_settings(settings: KafkaSettings) -> list[str]:
    given = {
        "token_file": settings.token_file,
        "oauth": settings.oauth != OAuthSettings(),
        "iam": settings.iam,
    }
    return [f"kafka.{name}" for name, value in given.items() if value]


def is_for_connections(name: str) -> bool:
    return name.startswith(_CONNECTION_PREFIXES)


def property_files(settings: KafkaSettings, *, for_connections: bool) -> dict[str, secrets.Followed[str]]:
    files = _unaliased(settings.property_files)
    for name in files.keys() & _unaliased(settings.properties):
        raise ConfigError(f"{name} is in both kafka.properties and kafka.property_files; keep one")
    return {
        name: _property_file(f"kafka.property_files.{name}", file)
        for name, file in files.items()
        if is_for_connections(name) == for_connections
    }


def _property_file(setting: str, file: str) -> secrets.Followed[str]:
    def value(contents: list[bytes]) -> str:
        text = contents[0].decode("utf-8-sig", "surrogateescape").strip("\r\n")
        if not text or not "".join(text.split()).isprintable():
            raise ConfigError(f"{setting}: the file must hold the value alone, as UTF-8 text")
        return text

    return secrets.Followed(setting, [file], value).on_trial().required()


def _unaliased(properties: dict[str, str]) -> dict[str, str]:
    return {_ALIASES.get(name, name): value for name, value in properties.items()}


def refuse_conflicts(settings: KafkaSettings, properties: dict[str, Any]) -> None:
    """Ways to sign in that librdkafka would start with, and then never use or never finish."""
    protocol = properties.get("security.protocol", "").upper()
    is_bearer = protocol.startswith("SASL") and properties.get("sasl.mechanism") == "OAUTHBEARER"
    sources = {
        "sasl.oauthbearer.method": uses_oidc(properties),
        "enable.sasl.oauthbearer.unsecure.jwt": properties.get("enable.sasl.oauthbearer.unsecure.jwt")
        == "true",
    }
    chosen = _token_settings(settings) + [name for name, value in sources.items() if value]
    if len(chosen) > 1:
        raise ConfigError(f"{chosen[0]} and {chosen[1]} each give Kafka a token; keep one")
    if _token_settings(settings) and not is_bearer:
        raise ConfigError(
            f"{chosen[0]} signs in with SASL_SSL and OAUTHBEARER; "
            "take security.protocol and sasl.mechanism out of kafka.properties"
        )
    if is_bearer and not chosen:
        raise ConfigError("OAUTHBEARER needs tokens: set kafka.oauth, kafka.token_file or kafka.iam")
    if settings.aws_region and settings.iam != "msk":
        raise ConfigError("kafka.aws_region is only for `kafka.iam: msk`")
    for name in () if protocol else sorted(properties):
        if name.startswith(("sasl.", "ssl.")):
            raise ConfigError(
                f"kafka.properties.{name} has no effect until security.protocol is set, "
                f"such as to {'SASL_SSL' if name.startswith('sasl.') else 'SSL'}"
            )
    has_certificate, has_key = (
        any(properties.get(f"ssl.{part}.{form}") for form in ("location", "pem"))
        for part in ("certificate", "key")
    )
    if has_certificate != has_key and "ssl.engine.location" not in properties:
        raise ConfigError("kafka.properties: ssl.certificate.location and ssl.key.location need each other")


def token_extensions(properties: dict[str, Any]) -> list[str]:
    """Names and values in turn."""
    pairs = [each.strip() for each in properties.get("sasl.oauthbearer.extensions", "").split(",")]
    if not all(re.fullmatch(r"((?!auth=)[A-Za-z]+=[ -~]*)?", pair) for pair in pairs):
        raise ConfigError("kafka.properties.sasl.oauthbearer.extensions must be like name=value,other=value")
    return [part for pair in pairs if pair for part in pair.split("=", 1)]


def uses_oidc(properties: dict[str, Any]) -> bool:
    return str(properties.get("sasl.oauthbearer.method")).lower() == "oidc"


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
    from_files = property_files(settings, for_connections=False)
    users = _unaliased(settings.properties) | {name: file.get() for name, file in from_files.items()}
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


def fit_to_transactions(properties: dict[str, Any]) -> dict[str, Any]:
    """librdkafka lets no request wait for longer than its transaction may last."""
    if "transactional.id" not in properties:
        return properties
    longest_ms = min(int(properties["socket.timeout.ms"]), int(properties["transaction.timeout.ms"]))
    return properties | {"socket.timeout.ms": longest_ms}
