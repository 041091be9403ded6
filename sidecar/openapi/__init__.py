"""The OpenAPI documents. Imported when one is first asked for."""

from importlib.resources import files
from typing import Any

import yaml


def general_document() -> dict[str, Any]:
    document: dict[str, Any] = yaml.safe_load(files(__package__).joinpath("general.yaml").read_bytes())
    return document
