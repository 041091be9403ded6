import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import click
import uvloop
from msgspec.structs import replace

from sidecar import app
from sidecar.backends import Backend
from sidecar.cli.options import SERVICES, with_settings
from sidecar.cli.terminal import quieten_logs
from sidecar.config import Settings
from sidecar.core import SCHEMALESS, Format, Registry, SchemaRef, Side
from sidecar.dialects.events.settings_check import check_event_settings
from sidecar.errors import Cause, ConfigError, Refused, SidecarError, quote
from sidecar.framing import FRAMINGS
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder, load_folder
from sidecar.schemas.subjects import SubjectDenied
from sidecar.serializers import folder_check
from sidecar.serializers.compiled import folder_meanings
from sidecar.serializers.writers import Writers
from sidecar.state.opening import State
from sidecar.web.access import Access
from sidecar.web.tls import server_tls

_COLOURS = {"ok": "green", "warn": "yellow", "skip": "yellow", "FAIL": "red"}


@click.command("check")
@click.argument("topics", nargs=-1, metavar="[TOPIC]...")
@with_settings("host", "port", "socket", "state", *SERVICES)
def command(settings: Settings, topics: tuple[str, ...]) -> None:
    """Try the configuration, the broker, the registry and the schemas.

    Also tries each TOPIC, or else those that the configuration names. Writes nothing, and binds no port.
    """
    quieten_logs(settings)
    checks = Checks(settings)
    uvloop.run(
        checks.run(list(dict.fromkeys(topics)) or [name for name in settings.topics if "*" not in name])
    )
    if checks.problems:
        click.echo(f"\n{checks.problems} to fix.")
        sys.exit(1)


class Checks:
    def __init__(self, settings: Settings) -> None:
        self.problems = 0
        self._creates_topics = settings.kafka.create_topics
        # Asking about a topic must not create it.
        self._settings = replace(settings, kafka=replace(settings.kafka, create_topics=False))
        self._opened = AsyncExitStack()

    async def run(self, topics: list[str]) -> None:
        async with self._opened:
            with self._trying("configuration"):
                await self._all(app.open_backend(self._settings), topics)

    async def _all(self, backend: Backend, topics: list[str]) -> None:
        settings = self._settings = backend.settings
        await self._configuration(backend)
        reached = backend if await self._broker(backend) else None
        before = self.problems
        if backend.keeps_schemas:  # the broker's line has told of both
            registry = backend.registry if reached else None
        else:
            registry = await self._registry(backend, topics[0] if topics else "sidecar-check")
        folder = await self._folder(registry)
        cache = SchemaCache(registry, folder) if self.problems == before else None
        for topic in topics:
            await self._topic(reached, topic)
            if reached or not backend.keeps_schemas:
                await self._schemas(backend, cache, topic)
        patterns = [own for name, own in settings.topics.items() if "*" in name]
        entries = (settings.topic_defaults, *map(settings.topic, topics), *patterns)
        for dead_letter in dict.fromkeys(own.dead_letter for own in entries):
            if dead_letter is not None and dead_letter not in topics:
                await self._topic(reached, dead_letter)
        await self._key_store()
        if settings.audit.target == "topic":
            await self._topic(reached, settings.audit.topic)

    def _say(self, verdict: str, about: str, text: str) -> None:
        self.problems += verdict == "FAIL"
        click.echo(f"{click.style(verdict.ljust(4), fg=_COLOURS[verdict])}  {about}: {text}")

    @contextmanager
    def _trying(self, about: str) -> Iterator[None]:
        try:
            yield
        except (ConfigError, SidecarError) as error:
            self._say("FAIL", about, str(error))

    async def _configuration(self, backend: Backend) -> None:
        settings = self._settings
        with self._trying("configuration"):
            check_event_settings(settings)
            access = Access(settings, backend.names)
            self._opened.push_async_callback(access.close)
            await access.check()
            place = settings.socket or f"{settings.host}, port {settings.listen_port}"
            self._say("ok", "configuration", f"would listen on {place}")
        with self._trying("tls"):
            if server_tls(settings.tls):
                self._say("ok", "tls", "the certificate and its key load")

    async def _key_store(self) -> None:
        with self._trying("state"):
            state = State(self._settings)
            self._opened.push_async_callback(state.close)
            if state.keys.shared:  # a folder is not opened, as its sidecar may be running
                await state.keys.find(bytes(16))
                self._say("ok", "state", "Redis answers")

    async def _broker(self, backend: Backend) -> bool:
        with self._trying("broker"):
            self._opened.push_async_callback(backend.broker.close)
            await backend.broker.start()
            self._say("ok", "broker", await backend.greet())
            return True
        return False

    async def _registry(self, backend: Backend, topic: str) -> Registry | None:
        with self._trying("registry"):
            registry = backend.registry
            if registry is None:
                self._say("skip", "registry", "none is named (--registry URL)")
                return None
            self._opened.push_async_callback(registry.close)
            # The sidecar may be allowed only its own topics' subjects, so it asks for one, not for a list.
            # An answer about that subject is for its topic's line to report.
            with suppress(Refused, SubjectDenied):
                await registry.fetch(SchemaRef(subject=registry.subject(topic, "value")))
            self._say("ok", "registry", "answers")
            return registry
        return None

    async def _folder(self, registry: Registry | None) -> SchemaFolder:
        about = "schema folder"
        if self._settings.schemas is None:
            return SchemaFolder()
        with self._trying(about):
            folder = load_folder(self._settings.schemas)
            folder_check.compile_all(folder)
            folder_meanings(folder)
            contradictions = await folder_check.contradictions(folder, registry) if registry else {}
            for contradiction in contradictions.values():
                self._say("FAIL", about, contradiction)
            if not (count := len(list(folder))):
                self._say("warn", about, "holds no schemas; name each file like orders-value.v1.avsc")
            elif not contradictions:
                agrees = " and agree with the registry" if registry else ""
                self._say("ok", about, f"all schemas ({count}) compile{agrees}")
            return folder
        return SchemaFolder()

    async def _topic(self, backend: Backend | None, topic: str) -> None:
        about = f"topic {topic}"
        if backend is None:
            return self._say("skip", about, "needs the broker")
        with self._trying(about):
            try:
                await backend.broker.require_topic(topic)
            except Refused as error:
                if error.cause is not Cause.UNKNOWN_TOPIC or not self._creates_topics:
                    raise
                return self._say("warn", about, "does not exist; the broker will be asked to create it")
            await backend.require_write_access(topic)
            self._say("ok", about, "exists")
        return None

    async def _schemas(self, backend: Backend, cache: SchemaCache | None, topic: str) -> None:
        if cache is None:
            return self._say("skip", f"topic {topic} schemas", "need the registry and the schema folder")
        writers = Writers(self._settings, cache, backend.chooser)
        for side in ("key", "value"):
            about = f"topic {topic} {side}"
            with self._trying(about):
                subject = cache.subject(topic, side)
                by_topic = self._settings.topic(topic).strategy(side) == "topic_name"
                if by_topic and subject is not None and await cache.latest(topic, subject, 0):
                    self._say("ok", about, await self._latest_schema(writers, topic, side))
                elif side == "value":
                    verdict, text = self._without_schema(cache, topic, subject)
                    self._say(verdict, about, text)
        return None

    async def _latest_schema(self, writers: Writers, topic: str, side: Side) -> str:
        """Takes the steps of a request that names no schema, up to its first record."""
        schema = (await writers.choose((topic, side, SchemaRef(), None, None), fresh=True)).schema
        assert schema is not None
        id = "" if schema.id is None else f", id {schema.id}"
        return (
            f"version {schema.version} of {quote(schema.subject or '')} ({schema.format}{id}) can be written"
        )

    def _without_schema(self, cache: SchemaCache, topic: str, subject: str | None) -> tuple[str, str]:
        own = self._settings.topic(topic)
        if own.framing == "fingerprint" and not any(schema.format is Format.AVRO for schema in cache.folder):
            return "FAIL", "the fingerprint framing needs Avro schemas in the schema folder (--schemas DIR)"
        if own.framing in ("fingerprint", "embedded") and own.value_format in ("jsonschema", "protobuf"):
            return (
                "FAIL",
                f"the {own.framing} framing is for Avro only, but value_format is {own.value_format}",
            )
        if own.value_subject_strategy != "topic_name":
            return "ok", f"each request's schema picks its subject ({own.value_subject_strategy})"
        if own.value_format and own.value_format.upper() in SCHEMALESS:
            return "ok", f"schemaless {own.value_format}"
        lacks = f"subject {quote(subject or topic)} has no schema"
        if FRAMINGS[own.framing].uses_single_object or (own.auto_register and cache.registry is not None):
            return "ok", f"{lacks}, so each request must bring its schema's text"
        if own.value_format:
            return (
                "FAIL",
                f"{lacks}, but value_format is {own.value_format}; register one, or add it to the folder",
            )
        return "warn", (
            f"{lacks}, so a request that names no format or subject is refused; "
            f"register a schema, or set topics.{topic}.value_format"
        )
