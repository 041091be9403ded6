"""The native client: its settings, its log, and calls to it that the event loop can await.

We use pulsar-client's binding, `_pulsar`, since its Python wrapper costs several times as much per record,
drops empty keys, and rewrites a schema's text.
"""

import asyncio
import atexit
import logging
import math
import os
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakSet

from sidecar import metrics
from sidecar.backends.pulsar.admin import forbidden, plain_reason
from sidecar.backends.pulsar.metadata import no_such_topic
from sidecar.backends.pulsar.schemas import TYPE_NAMES, schema_refused
from sidecar.backends.pulsar.sign_in import Login, SignIn, not_authenticated
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Schema
from sidecar.errors import Cause, ConfigError, Refused, SidecarError, Unavailable, quote

try:
    import _pulsar as native
except ModuleNotFoundError:
    raise ConfigError(
        "Pulsar needs the pulsar-client package, which the sidecar's `pulsar` extra brings: "
        "pip install 'pulsar-client~=3.13.0'"
    ) from None

__all__ = ["Client", "close_quietly", "guarded", "native", "on_loop"]

log = logging.getLogger(__name__)

_NEVER = 2**30  # a PartitionProducer closes each batch itself, so the client's own limits must not be reached
_LOG_HEADING = re.compile(r"^[\d-]{10} [\d:.]{12} (WARN|ERROR) +\[\w+\] \S+ \| ", re.M)
_JWT = re.compile(r"eyJ[\w-]+\.[\w.-]*")
_END_OF_LOG = b"\0end\0"
_BUSY_PAUSES = 0.05, 0.2, 0.8


class _NameInUse(Unavailable):
    """The broker may not yet have let go of the producer that had this name before."""


class _Opened(NamedTuple):
    client: Any
    login: Login  # when it was made
    producers: WeakSet[Any]


def guarded(function: Callable[..., None], *arguments: object) -> None:
    """Runs a callback that no task awaits."""
    try:
        function(*arguments)
    except Exception:
        metrics.background_failures[()] += 1
        log.exception("a callback of the Pulsar client failed")


def on_loop(function: Callable[..., None], *first: object) -> Callable[..., None]:
    """A callback for the client's threads, where an exception would end the process."""
    loop = asyncio.get_running_loop()

    def hand_over(*arguments: object) -> None:
        try:  # noqa: SIM105
            loop.call_soon_threadsafe(guarded, function, *(first + arguments))
        except BaseException:  # the loop has closed
            pass

    return hand_over


def close_quietly(handle: Any) -> None:
    """A producer or a reader. The broker drops it with the connection if this fails."""
    handle.close_async(on_loop(lambda _: None))


class Client:
    def __init__(self, settings: PulsarSettings, sign_in: SignIn) -> None:
        self._sign_in = sign_in
        self._settings = settings
        self._url = (settings.url or "").strip()
        # Each has one connection to each broker. The rest are made when first needed.
        self._clients = {0: self._new_client()}
        self._replaced: list[_Opened] = []

    async def open_producer(
        self, partition_name: str, schema: Schema | None, name: str, connection: int
    ) -> Any:
        """The broker checks the schema, and registers one that it lacks if the namespace allows that."""
        options = native.ProducerConfiguration()
        options.producer_name(name)
        options.send_timeout_millis(0)
        options.max_pending_messages(0)  # the SendWindow bounds them
        options.batching_enabled(True)
        options.batching_max_messages(_NEVER)
        options.batching_max_allowed_size_in_bytes(_NEVER)
        options.batching_max_publish_delay_ms(_NEVER)
        if schema is not None:
            kind = getattr(native.SchemaType, TYPE_NAMES[schema.format])
            options.schema(native.SchemaInfo(kind, "", schema.text))
        if connection not in self._clients:
            self._clients[connection] = self._new_client()
        opened = self._clients[connection]
        try:
            return await self._create_producer(opened, partition_name, options)
        except Refused as error:
            if error.cause is not Cause.FORBIDDEN or opened.login == self._sign_in.accepted:
                raise
        # A connection keeps the role that it signed in with, and the new credentials may be another's.
        await self._replace(connection, opened)
        return await self._create_producer(self._clients[connection], partition_name, options)

    async def open_reader(self, partition_name: str, start: Any) -> Any:
        options = native.ReaderConfiguration()
        return await self._open(
            self._clients[0].client.create_reader_async_v2, partition_name, start, options
        )

    async def greet(self) -> None:
        """Asks for a schema, the one question that cannot create a topic."""
        try:
            await asyncio.to_thread(self._clients[0].client.get_schema_info, "sidecar-check", -1)
        except (native.TopicNotFound, native.AuthorizationError):
            pass
        except native.PulsarException as error:
            raise self._error("", type(error).__name__, "") from None

    async def close(self) -> None:
        await _close([*self._clients.values(), *self._replaced])

    async def _create_producer(self, opened: _Opened, partition_name: str, options: Any) -> Any:
        async def create() -> Any:
            producer = await self._open(opened.client.create_producer_async_v2, partition_name, options)
            opened.producers.add(producer)
            return producer

        for pause in _BUSY_PAUSES:
            with suppress(_NameInUse):
                return await create()
            await asyncio.sleep(pause)
        return await create()

    async def _replace(self, connection: int, opened: _Opened) -> None:
        """The old client stays open for the producers that it has."""
        unused = [each for each in self._replaced if not each.producers]
        self._replaced = [each for each in self._replaced if each.producers]
        has_room = len(self._replaced) < self._settings.connections_per_broker
        if has_room and self._clients[connection] is opened:
            self._clients[connection] = self._new_client()
            self._replaced.append(opened)
        await _close(unused)

    def _new_client(self) -> _Opened:
        settings, sign_in = self._settings, self._sign_in
        options = native.ClientConfiguration()
        options.set_file_logger(native.LoggerLevel.Warn, _log_pipe())
        options.operation_timeout_seconds(math.ceil(settings.timeout))
        options.connection_timeout(math.ceil(settings.timeout * 1000))
        options.stats_interval_in_seconds(0)
        options.tls_validate_hostname(True)
        authority = sign_in.authority.path if sign_in.authority else ssl.get_default_verify_paths().cafile
        options.tls_trust_certs_file_path(authority or "")
        if settings.listener_name:
            options.listener_name(settings.listener_name)
        if identity := sign_in.identity:
            options.tls_certificate_file_path(identity.path)
            options.tls_private_key_file_path(identity.path)
        if sign_in.uses_tokens:
            options.authentication(native.AuthenticationToken.create(lambda: sign_in.accepted.token))
        elif identity:
            options.authentication(native.AuthenticationTLS.create(identity.path, identity.path))
        try:
            return _Opened(native.Client(self._url, options), sign_in.accepted, WeakSet())
        except ValueError as error:
            raise ConfigError(f"pulsar.url: {error}") from None

    async def _open(self, create: Callable[..., None], name: str, *arguments: object) -> Any:
        opened = asyncio.get_running_loop().create_future()

        def settle(outcome: Any) -> None:
            if not opened.done():
                opened.set_result(outcome)
            elif not isinstance(outcome, native.Error):
                close_quietly(outcome)

        create(name, *arguments, on_loop(settle))
        # Looking up the topic and connecting to its broker each get the whole timeout.
        await asyncio.wait([opened], timeout=2 * self._settings.timeout)
        if opened.cancel():
            raise self._error(name, "Timeout", "")
        if isinstance(outcome := opened.result(), native.Error):
            raise self._error(name, outcome.error.name, plain_reason(outcome.message))
        return outcome

    def _error(self, name: str, result: str, reason: str) -> SidecarError:
        metrics.broker_errors[result,] += 1
        said = f"{result}: {quote(reason, 300)}" if reason else result
        match result:
            case "IncompatibleSchema":
                return schema_refused(reason)
            case "AuthenticationError" | "ErrorGettingAuthenticationData":
                return not_authenticated()
            case "AuthorizationError":
                return forbidden(reason or name)
            case "ProducerBusy":
                return _NameInUse(f"Pulsar takes no further producer on {quote(name, 200)} ({said})")
            case "TopicNotFound" | "InvalidTopicName":
                return no_such_topic(name)
            case "TopicTerminated" | "NotAllowedError":
                return Refused(f"Pulsar takes no messages on {quote(name, 200)} ({said})", Cause.FORBIDDEN)
            case "ProducerBlockedQuotaExceededError" | "ProducerBlockedQuotaExceededException":
                return Refused(f"the backlog quota of {quote(name, 200)} is full ({said})", Cause.BUSY)
        return Unavailable(f"could not connect to the Pulsar broker at {self._url} ({said})")


async def _close(clients: list[_Opened]) -> None:
    """Dropping a client that is still open would wait for its threads while they wait for the GIL."""

    def close(client: Any) -> None:
        with suppress(native.PulsarException):
            client.close()

    await asyncio.gather(*(asyncio.to_thread(close, each.client) for each in clients))


@cache
def _log_pipe() -> str:
    """A file name for the client to log to.

    Given a Python logger, it would format several debug lines for every record, and take the GIL for each
    while it holds locks that the event loop waits for.
    """
    reader, writer = os.pipe()

    def relay() -> None:
        ended = False
        while not ended:
            content, ended_by, _ = os.read(reader, 65536).partition(_END_OF_LOG)
            ended = bool(ended_by)
            parts = _LOG_HEADING.split(content.decode(errors="replace"))
            for level, message in zip(parts[1::2], parts[2::2], strict=True):
                text = _JWT.sub("(token)", " ".join(message.split()))[:500]
                log.log(logging.ERROR if level == "ERROR" else logging.WARNING, "Pulsar: %s", text)

    def finish() -> None:
        os.write(writer, _END_OF_LOG)
        thread.join(1)

    thread = threading.Thread(target=relay, name="pulsar-log", daemon=True)
    thread.start()
    atexit.register(finish)
    return f"/dev/fd/{writer}"
