"""Builds the parts, starts them, and drains them on a signal."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol, runtime_checkable

from sidecar.config import Settings
from sidecar.core import Broker, Registry
from sidecar.errors import ConfigError
from sidecar.pipeline import folder_check
from sidecar.pipeline.produce import Pipeline
from sidecar.process import tune_for_serving
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.web.access import Access
from sidecar.web.routes import management_routes, produce_routes
from sidecar.web.server import Listener
from sidecar.web.tls import server_tls

log = logging.getLogger(__name__)

DRAIN_GRACE = 7.0  # seconds past the delivery timeout


@runtime_checkable
class KeepsSchemas(Protocol):
    """A broker that is its own registry."""

    forget_schemas: Callable[[], None]  # it calls this when a cached schema proves to be gone

    @property
    def schemas(self) -> Registry: ...


def for_broker(settings: Settings) -> Settings:
    """The settings as the named broker reads them. Raises for what it cannot do."""
    if not (settings.pulsar.url or settings.pulsar.admin_url):
        return settings
    from sidecar.brokers.pulsar.settings import for_pulsar

    return for_pulsar(settings)


def open_broker(settings: Settings) -> Broker:
    if for_broker(settings).pulsar.url:
        from sidecar.brokers.pulsar.broker import PulsarBroker

        return PulsarBroker(settings.pulsar)
    if not settings.kafka.servers:
        raise ConfigError(
            "no broker is named: give --kafka HOST:PORT, or --pulsar URL and --pulsar-admin URL "
            "(or run `sidecar dev`, which needs neither)"
        )
    from sidecar.brokers.kafka.broker import KafkaBroker

    return KafkaBroker(settings.kafka)


def open_registry(settings: Settings, broker: Broker | None = None) -> Registry | None:
    if isinstance(broker, KeepsSchemas):
        return broker.schemas
    if not settings.registry.url:
        return None
    from sidecar.schemas.registry import RegistryClient

    return RegistryClient(settings.registry)


@asynccontextmanager
async def running(
    settings: Settings, broker: Broker, folder: SchemaFolder
) -> AsyncIterator[tuple[Pipeline, str]]:
    """Serves while the block runs, giving it the pipeline and the URL, then finishes what was accepted."""
    settings = for_broker(settings)
    async with AsyncExitStack() as parts:
        await broker.start()
        parts.push_async_callback(broker.close)
        access = Access(settings)
        parts.push_async_callback(access.close)
        tls = server_tls(settings.tls)
        folder_check.compile_all(folder)
        registry = open_registry(settings, broker)
        if registry is not None:
            parts.push_async_callback(registry.close)
            await folder_check.require_agreement(folder, registry)
        pipeline = Pipeline(
            settings, SchemaCache(registry, folder, settings.limits.max_cached_schemas), broker
        )
        if isinstance(broker, KeepsSchemas):
            broker.forget_schemas = pipeline.writers.flush

        listener = Listener(produce_routes(settings, pipeline, access), access, settings.limits)
        parts.push_async_callback(listener.stop)
        port = listener.start(settings.host, settings.listen_port, tls)
        if settings.management.port is not None:
            management = Listener(management_routes(pipeline.capacity), access, settings.limits)
            parts.push_async_callback(management.stop)
            management.start(settings.management.host, settings.management.port)
        parts.push_async_callback(pipeline.capacity.drain, settings.delivery_timeout + DRAIN_GRACE)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        yield pipeline, f"{'https' if tls else 'http'}://{host}:{port}"


async def until_signalled() -> None:
    tune_for_serving()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    log.info("stopping, once accepted requests are answered")
