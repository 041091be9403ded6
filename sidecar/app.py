"""Builds the parts, starts them, and drains them on a signal."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic

from sidecar.backends import Backend
from sidecar.config import Settings
from sidecar.logs import stop_waiting_for_logs
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.spool import Spool
from sidecar.process import tune_for_serving
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.serializers import folder_check
from sidecar.state.known_schemas import KnownSchemas
from sidecar.state.opening import State
from sidecar.web.access import Access
from sidecar.web.routes import management_routes, produce_routes
from sidecar.web.server import Listener
from sidecar.web.tls import server_tls

log = logging.getLogger(__name__)

DRAIN_GRACE = 7.0  # seconds past the delivery timeout


def open_backend(settings: Settings) -> Backend:
    if settings.pulsar.url or settings.pulsar.admin_url:
        from sidecar.backends.pulsar.backend import PulsarBackend

        return PulsarBackend(settings)
    from sidecar.backends.kafka.backend import KafkaBackend

    return KafkaBackend(settings)


@asynccontextmanager
async def running(backend: Backend, folder: SchemaFolder) -> AsyncIterator[tuple[Pipeline, str]]:
    """Serves while the block runs, giving it the pipeline and the URL, then finishes what was accepted."""
    settings, broker = backend.settings, backend.broker
    stop_waiting_for_logs()
    async with AsyncExitStack() as parts:
        state = State(settings)
        parts.push_async_callback(state.close)
        await state.open()
        after_broker = await parts.enter_async_context(AsyncExitStack())
        await broker.start()
        parts.push_async_callback(broker.close)
        access = Access(settings, backend.names)
        parts.push_async_callback(access.close)
        tls = server_tls(settings.tls)
        folder_check.compile_all(folder)
        registry = backend.registry
        if registry is not None:
            parts.push_async_callback(registry.close)
            await folder_check.require_agreement(folder, registry)
            if settings.state and backend.keeps_schemas:
                registry = KnownSchemas(registry, state.database, settings)
        cache = SchemaCache(registry, folder, settings.limits.max_cached_schemas)
        pipeline = Pipeline(backend, cache, access.allow_batches, state)
        after_broker.push_async_callback(pipeline.idempotency.close)
        if settings.state:
            pipeline.spool = Spool(backend, state, pipeline.capacity, pipeline.observers.forwarded)
            parts.push_async_callback(pipeline.spool.close)
            await pipeline.spool.start()

        listener = Listener(produce_routes(settings, pipeline, access), access, pipeline.capacity)
        parts.push_async_callback(listener.stop)
        if settings.socket:
            listener.start_on_path(settings.socket, tls)
            url = f"unix:{settings.socket}"
        else:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            port = listener.start(settings.host, settings.listen_port, tls)
            url = f"{'https' if tls else 'http'}://{host}:{port}"
        if settings.management.port is not None:
            management = Listener(management_routes(pipeline.capacity), access, pipeline.capacity)
            parts.push_async_callback(management.stop)
            management.start(settings.management.host, settings.management.port)
        parts.push_async_callback(_drain, pipeline, backend.delivery_timeout + DRAIN_GRACE)
        yield pipeline, url


async def _drain(pipeline: Pipeline, seconds: float) -> None:
    deadline = monotonic() + seconds
    await pipeline.capacity.drain(seconds)
    if pipeline.spool is not None:
        await pipeline.spool.drain(deadline - 2, patience=2)


async def until_signalled() -> None:
    tune_for_serving()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # reloaders send it, and files are followed without it
    await stop.wait()
    log.info("stopping, once accepted requests are answered")
