"""Every draft's keywords restated in those of draft 2020-12, so that the rest of the package knows one."""

import json
import re
from enum import IntEnum
from typing import Any


class Draft(IntEnum):
    V4 = 4
    V6 = 6
    V7 = 7
    V2019 = 2019
    V2020 = 2020


DEFAULT_DRAFT = Draft.V7

_DRAFT_URI = re.compile(
    r"(?:https?://)?(?:www\.)?json-schema\.org/(?:draft[-/]0?(4|6|7|2019-09|2020-12)/)?"
    r"(?:hyper-)?schema(?:\.json)?/?#?/?"
)
_INTRODUCED = {
    Draft.V6: ("const", "contains", "propertyNames"),
    Draft.V7: ("if", "then", "else"),
    Draft.V2019: (
        *("dependentRequired", "dependentSchemas", "minContains", "maxContains"),
        *("unevaluatedItems", "unevaluatedProperties"),
    ),
    Draft.V2020: ("prefixItems", "$dynamicRef", "$dynamicAnchor"),
}
_UNKNOWN = {
    draft: {keyword for since, keywords in _INTRODUCED.items() if since > draft for keyword in keywords}
    for draft in Draft
}


def find_draft(uri: object) -> Draft | None:
    match = isinstance(uri, str) and _DRAFT_URI.fullmatch(uri.strip().lower())
    if not match:
        return None
    return Draft(int(match[1].partition("-")[0])) if match[1] else DEFAULT_DRAFT


def standard_text(uri: str) -> str | None:
    """The text of a draft's meta-schema or vocabulary, from an installed package."""
    if not (match := re.fullmatch(r"https?://(?:www\.)?(json-schema\.org/.*)", uri)):
        return None
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    path = "json-schema.org/draft-07/schema" if match[1] == "json-schema.org/schema" else match[1]
    known = [uri for uri in (f"http://{path}", f"https://{path}") if uri in REGISTRY]
    return json.dumps(REGISTRY.contents(known[0])) if known else None


def restate(source: dict[str, Any], draft: Draft) -> dict[str, Any]:
    """The keywords that take effect. What is malformed is left for later stages to refuse."""
    if draft <= Draft.V7 and "$ref" in source:
        return {keyword: source[keyword] for keyword in ("$ref", "definitions", "$defs") if keyword in source}
    keywords = {keyword: value for keyword, value in source.items() if keyword not in _UNKNOWN[draft]}
    if draft == Draft.V4 and "id" in keywords:
        keywords["$id"] = keywords["id"]
    # Draft 4's flags can mean nothing else, and a meta-schema that we do not know may rest on that draft.
    for limit, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(keywords.get(flag), bool) and keywords.pop(flag) and limit in keywords:
            keywords[flag] = keywords.pop(limit)
    if isinstance(keywords.get("dependencies"), dict):  # later drafts split it, but allow it to be kept
        for keyword, is_list in (("dependentRequired", True), ("dependentSchemas", False)):
            half = {k: v for k, v in keywords["dependencies"].items() if isinstance(v, list) == is_list}
            if half and isinstance(keywords.get(keyword, {}), dict):
                keywords[keyword] = half | keywords.get(keyword, {})
    if draft <= Draft.V2019 and isinstance(keywords.get("items"), list):
        positional = keywords.pop("items")
        if positional:
            keywords["prefixItems"] = positional
        if "additionalItems" in keywords:
            keywords["items"] = keywords["additionalItems"]
    if draft == Draft.V2019:
        # A recursive anchor is a dynamic one with no name.
        if "$recursiveRef" in keywords:
            keywords["$dynamicRef"] = keywords["$recursiveRef"]
        if keywords.get("$recursiveAnchor") is True:
            keywords["$dynamicAnchor"] = ""
    required = keywords.get("required")
    if isinstance(required, list) and all(isinstance(name, str) for name in required):
        keywords["required"] = list(dict.fromkeys(required))
    return keywords
