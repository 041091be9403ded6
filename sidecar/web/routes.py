"""Every route, on the produce listener and on the management listener."""

from functools import partial

import orjson
from aiohttp import web

from sidecar import metrics, secrets
from sidecar.config import Settings
from sidecar.core import Caller, Reply
from sidecar.dialects import Dialect, confluent_v2, confluent_v3_reports, events, light4j
from sidecar.dialects.events.query import PARAMETERS
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access
from sidecar.web.describe import describe_topic
from sidecar.web.metadata import Metadata
from sidecar.web.openapi import openapi
from sidecar.web.produce import produce
from sidecar.web.records import Records
from sidecar.web.router import Handler, Route, Target
from sidecar.web.tracing import with_spans

_OK = Reply(200, b"OK", "text/plain")

metrics.labelled_gauge(
    "credential_age_seconds", "Since its file was written, or its token fetched.", "setting", secrets.ages
)


def produce_routes(settings: Settings, pipeline: Pipeline, access: Access) -> list[Route]:
    def producing(path: str, dialect: Dialect, *switches: str) -> Route:
        handler = partial(produce, pipeline, settings.limits, dialect, None)
        return Route("POST", path, handler, dialect.refuse, ("dryRun", "atomic", *switches))

    def taking_events(path: str) -> Route:
        dialect = events.Events(settings)
        handler = partial(produce, pipeline, settings.limits, dialect, events.identity)
        return Route(
            "POST", path, handler, dialect.refuse, ("dryRun", "atomic", "split"), parameters=PARAMETERS
        )

    async def describe(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        access.allow_topic(caller, target.params["topic"])
        return await describe_topic(settings, pipeline, target.params["topic"])

    async def schema_cache(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        access.allow_admin(caller)
        if request.method == "DELETE":
            pipeline.writers.flush()
        return Reply(200, orjson.dumps(pipeline.cache.contents()))

    max_records = settings.limits.max_records
    routes = [
        producing("/producers/{topic}", light4j.OneTopic(max_records)),
        producing("/producers", light4j.SeveralTopics(max_records)),
        taking_events("/events/{topic}"),
        producing("/topics/{topic}", confluent_v2.Produce(max_records), "async"),
        producing("/topics/{topic}/partitions/{partition}", confluent_v2.Produce(max_records), "async"),
        Route("GET", "/producers/{topic}", describe),
        *_confluent_routes(settings, pipeline, access),
        Route("GET", "/openapi.json", partial(openapi, settings, pipeline, access)),
        Route("GET", "/admin/schema-cache", schema_cache),
        Route("DELETE", "/admin/schema-cache", schema_cache),
        *management_routes(pipeline.capacity, own_port=False),
        Route("GET", "/health/{serviceId}", _fixed(_OK)),
        Route("GET", "/adm/health/{serviceId}", _fixed(_OK)),
    ]
    return with_spans(routes, settings, pipeline.capacity)


def management_routes(capacity: Capacity, *, own_port: bool = True) -> list[Route]:
    """Probes ignore the broker and the registry: failing one would take the application down too."""

    def readiness(ready: Reply, draining: Reply) -> Handler:
        async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
            return draining if capacity.draining else ready

        return handler

    async def prometheus(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return Reply(200, metrics.render(), "text/plain; version=0.0.4; charset=utf-8")

    # Strimzi answered 204 beside its produce routes, and answers 200 since it has a port for probes.
    up = Reply(200 if own_port else 204, b"")
    return [
        Route("GET", "/healthy", _fixed(up), public=True),
        Route("GET", "/ready", readiness(up, Reply(500, b"")), public=True),
        Route("GET", "/health/liveness", _fixed(_OK), public=True),
        Route("GET", "/health/readiness", readiness(_OK, Reply(400, b"ERROR", "text/plain")), public=True),
        Route("GET", "/metrics", prometheus, public=own_port),
    ]


def _confluent_routes(settings: Settings, pipeline: Pipeline, access: Access) -> list[Route]:
    metadata = Metadata(pipeline.broker, access)
    records = Records(pipeline, settings.limits, access)
    v2, v3 = confluent_v2.refuse, confluent_v3_reports.refuse_request
    v3_records = "/v3/clusters/{cluster}/topics/{topic}/records"
    return [
        Route("GET", "/topics", metadata.topics, v2),
        Route("GET", "/topics/{topic}", metadata.topic, v2),
        Route("GET", "/topics/{topic}/partitions", metadata.partitions, v2),
        Route("GET", "/topics/{topic}/partitions/{partition}", metadata.partition, v2),
        Route("GET", "/v3/clusters", metadata.clusters, v3),
        Route("GET", "/v3/clusters/{cluster}", metadata.cluster, v3),
        Route("POST", v3_records, records.one_or_stream, confluent_v3_reports.refuse, ("dryRun", "atomic")),
        Route("POST", f"{v3_records}:batch", records.batch, v3),
    ]


def _fixed(reply: Reply) -> Handler:
    async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return reply

    return handler
