"""Made-up strings, for a format or for a field's name."""

from datetime import datetime, timedelta
from random import Random
from uuid import UUID

WORDS = ("apple", "brook", "cloud", "dune", "elm", "fern", "glade", "heron", "ivy", "jade", "kite", "lark")
_NAMES = ("Amara", "Ben", "Carmen", "Dev", "Elif", "Finn", "Grace", "Hiro")
_BY_FORMAT = {
    "date-time": "{moment:%Y-%m-%dT%H:%M:%SZ}",
    "date": "{moment:%Y-%m-%d}",
    "time": "{moment:%H:%M:%SZ}",
    "duration": "PT{byte}M",
    "uuid": "{uuid}",
    "ipv4": "192.0.2.{byte}",
    "ipv6": "2001:db8::{byte:x}",
    "json-pointer": "/{word}/{byte}",
    "relative-json-pointer": "0/{word}",
    **dict.fromkeys(("email", "idn-email"), "{word}{byte}@example.com"),
    **dict.fromkeys(("hostname", "idn-hostname"), "{word}.example.com"),
    **dict.fromkeys(
        ("uri", "iri", "uri-reference", "iri-reference", "uri-template"),
        "https://example.com/{word}/{serial}",
    ),
}
_BY_LABEL_ENDING = {
    ("email",): _BY_FORMAT["email"],
    ("url", "uri"): _BY_FORMAT["uri"],
    ("currency",): "EUR",
    ("country",): "CA",
    ("uuid",): "{uuid}",
    ("name", "user", "customer"): "{name}",
    ("id", "key", "code", "sku"): "{word}-{serial}",
}


def sample_text(format: str, label: str, random: Random) -> str:
    by_label = (template for endings, template in _BY_LABEL_ENDING.items() if label.endswith(endings))
    template = _BY_FORMAT.get(format) or next(by_label, "{word} {other}" if label else "{word}-{serial}")
    return template.format(
        moment=datetime(2026, 1, 1) + timedelta(seconds=random.randrange(365 * 86_400)),
        uuid=UUID(int=random.getrandbits(128), version=4),
        byte=random.randint(1, 254),
        serial=random.randint(1000, 999_999),
        word=random.choice(WORDS),
        other=random.choice(WORDS),
        name=random.choice(_NAMES),
    )
