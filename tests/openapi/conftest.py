from types import SimpleNamespace

import pytest

from tests.openapi.schemas import register_all

FIRST_OFFSET = 2**32 + 5


@pytest.fixture(scope="session")
def topics(kafka, registry):
    """One for each format, and one with none. `order` and `plain` start at an offset past 32 bits."""
    names = SimpleNamespace(order="orders", event="events", customer="customers", plain="plain")
    for role, name in vars(names).items():
        if role in ("order", "plain"):
            # The broker takes up a log that it finds in a new partition's folder.
            folder = kafka.folder / "data-1" / f"typed-{name}-0"
            folder.mkdir()
            (folder / f"{FIRST_OFFSET:020}.log").touch()
        setattr(names, role, kafka.create_topic(f"typed-{name}"))
    register_all(registry, names.order, names.event, names.customer)
    return names
