"""Which callers may write which topics, and which are admins."""

import math
import re

from msgspec import Struct

from sidecar.config.access import AuthSettings, Callers
from sidecar.config.topic_table import wildcard_regex
from sidecar.core import TopicNames
from sidecar.errors import ConfigError
from sidecar.web.tls import Certificate

_NOTHING = "(?!)"


class Token(Struct, frozen=True):
    """What a verified token says of its bearer."""

    holder: str = ""  # the same after renewal
    subject: str = ""
    client_id: str = ""
    expires_at: float = math.inf


NO_TOKEN = Token()


class Grants:
    def __init__(self, auth: AuthSettings, names: TopicNames) -> None:
        self._names = names
        self._admins = auth.admins
        self._rules = [(rule, "|".join(map(self._topic_regex, rule.topics))) for rule in auth.rules or ()]

    def topics(self, token: Token, certificate: Certificate | None) -> re.Pattern[str] | None:
        """None if there are no rules, so that every topic is allowed."""
        if not self._rules:
            return None
        granted = [topics for rule, topics in self._rules if _fits(rule, token, certificate)]
        return re.compile("|".join(granted) or _NOTHING)

    def covers(self, topics: re.Pattern[str], topic: str) -> bool:
        name = self._names.canonical(topic)
        return name is not None and topics.fullmatch(name) is not None

    def is_admin(self, token: Token, certificate: Certificate | None) -> bool:
        return any(_fits(admins, token, certificate) for admins in self._admins)

    def _topic_regex(self, pattern: str) -> str:
        try:
            return wildcard_regex(self._names.canonical_pattern(pattern))
        except ConfigError as error:
            raise ConfigError(f"auth.rules: {error}") from None


def _fits(callers: Callers, token: Token, certificate: Certificate | None) -> bool:
    conditions = (
        (callers.subject, (token.subject,)),
        (callers.client_id, (token.client_id,)),
        (callers.certificate, (certificate and certificate.names) or ("",)),
    )
    return all(
        any(re.fullmatch(wildcard_regex(pattern), name) for name in names)
        for pattern, names in conditions
        if pattern is not None
    )
