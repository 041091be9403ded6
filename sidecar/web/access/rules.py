"""Which callers may write which topics, and which are admins."""

import fnmatch
import math
import re

from msgspec import Struct

from sidecar.brokers.pulsar.names import parse_topic
from sidecar.config.access import AuthSettings, Callers
from sidecar.errors import ConfigError, Refused, quote
from sidecar.web.tls import Certificate

_NOTHING = "(?!)"
_KAFKA_PATTERN = re.compile(r"[A-Za-z0-9._*-]+")
_PARTITION = re.compile(r"-partition-([0-9]+|\*)$")
_STAR = "=:=:="  # stands for * while a pattern is read as a Pulsar name


class Token(Struct, frozen=True):
    """What a verified token says of its bearer."""

    holder: str = ""  # the same after renewal
    subject: str = ""
    client_id: str = ""
    expires_at: float = math.inf


NO_TOKEN = Token()


class Grants:
    def __init__(self, auth: AuthSettings, *, pulsar: bool) -> None:
        self._pulsar = pulsar
        self._admins = auth.admins
        self._rules = [(rule, "|".join(map(self._topic_regex, rule.topics))) for rule in auth.rules or ()]

    def topics(self, token: Token, certificate: Certificate | None) -> re.Pattern[str] | None:
        """None if there are no rules, so that every topic is allowed."""
        if not self._rules:
            return None
        granted = [topics for rule, topics in self._rules if _fits(rule, token, certificate)]
        return re.compile("|".join(granted) or _NOTHING)

    def covers(self, topics: re.Pattern[str], topic: str) -> bool:
        name = _pulsar_name(topic) if self._pulsar else topic
        return name is not None and topics.fullmatch(name) is not None

    def is_admin(self, token: Token, certificate: Certificate | None) -> bool:
        return any(_fits(admins, token, certificate) for admins in self._admins)

    def _topic_regex(self, pattern: str) -> str:
        if not self._pulsar or pattern == "*":
            if not _KAFKA_PATTERN.fullmatch(pattern):
                raise ConfigError(f"auth.rules: no Kafka topic fits {quote(pattern)}; the only wildcard is *")
            return _regex(pattern)
        name = _pulsar_name(pattern.replace("*", _STAR))
        if name is None or _PARTITION.search(pattern):
            raise ConfigError(
                f"auth.rules: {quote(pattern)} must be topic, tenant/namespace/topic or "
                "persistent://tenant/namespace/topic, with no partition"
            )
        return _regex(name.replace(_STAR, "*"))


def _pulsar_name(topic: str) -> str | None:
    """The one spelling that rules see. All have four slashes, so a * can never reach across one."""
    try:
        name = parse_topic(topic).full
    except Refused:
        return None
    # What is left of t-partition-0-partition-0 still leads to t, yet would fit t-*.
    return None if _PARTITION.search(name) else name


def _fits(callers: Callers, token: Token, certificate: Certificate | None) -> bool:
    conditions = (
        (callers.subject, (token.subject,)),
        (callers.client_id, (token.client_id,)),
        (callers.certificate, (certificate and certificate.names) or ("",)),
    )
    return all(
        any(re.fullmatch(_regex(pattern), name) for name in names)
        for pattern, names in conditions
        if pattern is not None
    )


def _regex(pattern: str) -> str:
    """Only * is special. fnmatch's translation does not backtrack, however many there are."""
    return fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))
