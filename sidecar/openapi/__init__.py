"""The OpenAPI documents. Imported when one is first asked for."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def general_document() -> dict[str, Any]:
    """Shared, so not to be changed."""
    document: dict[str, Any] = yaml.safe_load(files(__package__).joinpath("general.yaml").read_bytes())
    return document
