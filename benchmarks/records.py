"""Seeded, varied records. A shape's records are the same JSON in every format, with unions tagged."""

import json
from functools import lru_cache
from pathlib import Path
from random import Random
from uuid import UUID

Record = tuple[str, object]  # a key and a value

_SUFFIXES = {"avro": "avsc", "jsonschema": "json", "protobuf": "proto"}
_WORDS = (
    *("leave", "the", "parcel", "at", "door", "please", "call", "before", "noon", "fragile", "second"),
    *("floor", "invoice", "to", "office", "thanks", "no", "signature", "needed", "blue", "gate", "weekend"),
)
# Real text is not all ASCII, and some of it needs escapes.
_RARE_WORDS = ("café", "Zürich", "東京", '"urgent"', "line\nbreak")
_VOCABULARY = _WORDS * 10 + _RARE_WORDS


def schema_text(shape: str, format: str) -> str:
    text = (Path(__file__).parent / "schemas" / f"{shape}.{_SUFFIXES[format]}").read_text()
    return text if format == "protobuf" else json.dumps(json.loads(text), separators=(",", ":"))


@lru_cache(maxsize=2)
def make_records(shape: str, value_bytes: int | None, count: int, seed: int) -> list[Record]:
    random = Random(seed)
    make = {
        "flat": _order,
        "nested": _basket,
        "unions": _change,
        "text": lambda random: _document(random, value_bytes),
    }[shape]
    return [(f"customer-{random.randrange(10**6)}", make(random)) for _ in range(count)]


def _order(random: Random) -> object:
    return {
        "orderId": _uuid(random),
        "email": _email(random),
        "status": random.choice(("PLACED", "PAID", "SHIPPED", "RETURNED")),
        "quantity": random.randint(1, 200),
        "amount": _price(random),
        "createdAt": _moment(random),
        "gift": random.random() < 0.2,
        "note": _words(random, random.randint(4, 14)),
    }


def _basket(random: Random) -> object:
    address = {"street": _words(random, 3), "city": _words(random, 1), "floor": random.randint(0, 30)}
    lines = [
        {
            "sku": f"SKU-{random.randrange(10**7)}",
            "quantity": random.randint(1, 200),
            "price": _price(random),
            "tags": random.sample(_WORDS, random.randint(0, 3)),
        }
        for _ in range(random.randint(1, 6))
    ]
    return {
        "basketId": _uuid(random),
        "customer": {"email": _email(random), "address": address},
        "lines": lines,
        "labels": {name: _words(random, 2) for name in random.sample(_WORDS, random.randint(0, 4))},
        "createdAt": _moment(random),
    }


def _change(random: Random) -> object:
    def scalar() -> object:
        return random.choice(
            (
                {"string": _words(random, 2)},
                {"long": random.randrange(10**9)},
                {"double": _price(random)},
                {"boolean": random.random() < 0.5},
            )
        )

    def or_null(value: object) -> object:
        return value if random.random() < 0.7 else None

    card = {"Card": {"brand": _words(random, 1), "digits": random.randrange(10**4)}}
    return {
        "changeId": _uuid(random),
        "user": or_null({"string": _email(random)}),
        "reason": or_null({"string": _words(random, 4)}),
        "expiresAt": or_null({"long": _moment(random)}),
        "before": or_null(scalar()),
        "after": or_null(scalar()),
        "payment": random.choice((card, {"Transfer": {"account": str(random.randrange(10**18))}})),
        "history": [scalar() for _ in range(random.randint(0, 5))],
    }


def _document(random: Random, size: int) -> object:
    room = size - len('{"createdAt":1767225600000,"text":""}')
    return {"createdAt": _moment(random), "text": _words(random, room // 4)[:room]}


def _words(random: Random, count: int) -> str:
    return " ".join(random.choices(_VOCABULARY, k=count))


def _uuid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))


def _email(random: Random) -> str:
    return f"{random.choice(_WORDS)}.{random.choice(_WORDS)}{random.randrange(1000)}@example.com"


def _price(random: Random) -> float:
    return random.randint(1, 200_000) / 100


def _moment(random: Random) -> int:
    return 1_767_225_600_000 + random.randrange(365 * 86_400_000)
