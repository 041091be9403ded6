"""Every route, on the produce listener and on the management listener."""

from functools import partial

import orjson
from aiohttp import web

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import Reply
from sidecar.dialects import light4j
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access, Caller
from sidecar.web.describe import describe_topic
from sidecar.web.produce import Producing
from sidecar.web.router import Handler, Route, Target

_OK = Reply(200, b"OK", "text/plain")


def produce_routes(settings: Settings, pipeline: Pipeline, access: Access) -> list[Route]:
    producing = Producing(settings, pipeline, access)
    one_topic = partial(producing.handle, light4j.OneTopic(settings.limits.max_records))
    several_topics = partial(producing.handle, light4j.SeveralTopics(settings.limits.max_records))

    async def describe(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        access.allow_topic(caller, target.params["topic"])
        return await describe_topic(settings, pipeline, target.params["topic"])

    async def schema_cache(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        access.allow_admin(caller)
        if request.method == "DELETE":
            pipeline.writers.flush()
        return Reply(200, orjson.dumps(pipeline.cache.contents()))

    return [
        Route("POST", "/producers/{topic}", one_topic, switches=("dryRun", "atomic")),
        Route("POST", "/producers", several_topics, switches=("dryRun", "atomic")),
        Route("GET", "/producers/{topic}", describe),
        Route("GET", "/admin/schema-cache", schema_cache),
        Route("DELETE", "/admin/schema-cache", schema_cache),
        *management_routes(pipeline.capacity, public_metrics=False),
        Route("GET", "/health/{serviceId}", _fixed(_OK)),
        Route("GET", "/adm/health/{serviceId}", _fixed(_OK)),
    ]


def management_routes(capacity: Capacity, *, public_metrics: bool = True) -> list[Route]:
    """No probe depends on the broker or the registry, because a sidecar's probes gate its whole pod."""

    def readiness(ready: Reply, draining: Reply) -> Handler:
        async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
            return draining if capacity.draining else ready

        return handler

    async def prometheus(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return Reply(200, metrics.render(), "text/plain; version=0.0.4; charset=utf-8")

    return [
        Route("GET", "/health/liveness", _fixed(_OK), public=True),
        Route("GET", "/health/readiness", readiness(_OK, Reply(400, b"ERROR", "text/plain")), public=True),
        Route("GET", "/metrics", prometheus, public=public_metrics),
    ]


def _fixed(reply: Reply) -> Handler:
    async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return reply

    return handler
