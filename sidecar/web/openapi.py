"""GET /openapi.json."""

from functools import cache

import orjson
from aiohttp import web

from sidecar.config import Settings
from sidecar.core import Caller, Reply
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access
from sidecar.web.router import Target


async def openapi(
    settings: Settings,
    pipeline: Pipeline,
    access: Access,
    http: web.BaseRequest,
    target: Target,
    caller: Caller,
) -> Reply:
    return Reply(200, _general())


@cache
def _general() -> bytes:
    from sidecar.openapi import general_document

    return orjson.dumps(general_document())
