"""Confluent's contexts, which a subject names as `:.staging:orders-value`. Each has ids of its own."""

import re

from sidecar.errors import Unavailable

_CONTEXT = re.compile(r"(:\.[^:]*:)?(.*)", re.S)


class SubjectDenied(Unavailable):
    """The registry knows us, but will not let us at that subject."""


def split_context(subject: str | None) -> tuple[str, str]:
    """The prefix that names the context, empty if there is none, and the rest."""
    parts = _CONTEXT.match(subject or "")
    assert parts is not None
    return parts[1] or "", parts[2]


def context_of(subject: str | None) -> str:
    return split_context(subject)[0]
