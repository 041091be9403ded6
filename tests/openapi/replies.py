"""Checks replies as strictly as Go's generated client, which refuses a member that is not listed."""

import copy

import jsonschema


def with_closed_replies(document):
    closed = copy.deepcopy(document)
    for type in closed["components"]["schemas"].values():
        if "properties" in type:
            type.setdefault("additionalProperties", False)
    return closed


def check_reply(document, path, reply):
    """Raises unless the document lists this reply for a POST to the path."""
    components = with_closed_replies(document)["components"]
    response = document["paths"][path]["post"]["responses"][str(reply.status)]
    if "$ref" in response:
        response = components["responses"][response["$ref"].rpartition("/")[2]]
    type = response["content"][reply.headers.get_content_type()]["schema"]
    jsonschema.Draft202012Validator(type | {"components": components}).validate(reply.json)
