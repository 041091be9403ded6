import datetime
import ipaddress
import logging
import re
import shlex
import shutil
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import click
import uvloop
from confluent_kafka import Producer
from msgspec.structs import replace

from sidecar import app, metrics
from sidecar.backends.kafka.backend import KafkaBackend
from sidecar.cli.options import with_settings
from sidecar.config import RegistrySettings, Settings
from sidecar.config.access import AuthSettings, TlsSettings
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Caller, Messages, Receipt
from sidecar.decoder import Decoder
from sidecar.decoder.lines import Lines
from sidecar.logs import log_as_json
from sidecar.output import STANDARD_OUTPUT, Output
from sidecar.schemas.folder import SchemaFolder, load_folder, save_schemas
from sidecar.stored import Stored

EXAMPLE_SCHEMAS = Path(__file__).parent.parent / "examples"
_LOCAL = "127.0.0.1", "::1", "localhost"


@click.command("dev")
@with_settings("host", "port", "schemas")
@click.option("--tls", is_flag=True, help="Serve HTTPS, with a throwaway self-signed certificate.")
def command(settings: Settings, tls: bool) -> None:
    """Try the sidecar on a built-in, in-memory Kafka.

    Takes the settings of `serve`, but leaves alone the broker, the registry and the state that they name.
    """
    log_as_json("warning" if settings.log_level == "info" else settings.log_level)
    folder = load_folder(settings.schemas or EXAMPLE_SCHEMAS)
    # The embedded cluster lives as long as the client that started it.
    cluster = Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger(__name__), "log_level": 3})
    servers = tuple(
        f"{broker.host}:{broker.port}" for broker in cluster.list_topics(timeout=10).brokers.values()
    )
    with tempfile.TemporaryDirectory() as scratch:
        local = _self_contained(settings, servers, Path(scratch))
        local = replace(local, schemas=str(_copy_with_ids(folder, Path(scratch, "schemas"))))
        if tls:
            throwaway = _self_signed(Path(scratch))
            local = replace(local, tls=replace(throwaway, client_ca_file=settings.tls.client_ca_file))
        uvloop.run(_serve(local, settings))


def _self_contained(settings: Settings, servers: tuple[str, ...], scratch: Path) -> Settings:
    """This broker keeps nothing, so it must neither empty a real spool nor answer for real keys."""
    local = replace(
        settings,
        kafka=replace(settings.kafka, servers=servers, create_topics=True, properties={}),
        pulsar=PulsarSettings(),
        registry=RegistrySettings(),
        idempotency=replace(settings.idempotency, redis_url=None),
        state=settings.state and str(scratch / "state"),
    )
    if settings.host not in _LOCAL and settings.auth == AuthSettings() and not settings.tls.client_ca_file:
        return replace(local, auth=AuthSettings(none=True))  # there is nothing here to protect
    return local


def _left_alone(given: Settings) -> str:
    named = {
        "kafka": given.kafka.servers,
        "pulsar": given.pulsar.url,
        "registry (`sidecar schemas pull` copies it to a folder)": given.registry.url,
        "state": given.state,
        "idempotency.redis_url": given.idempotency.redis_url,
    }
    names = ", ".join(name for name, value in named.items() if value)
    return f"These settings are not used here: {names}.\n" if names else ""


async def _serve(settings: Settings, given: Settings) -> None:
    folder = load_folder(settings.schemas)
    async with app.running(KafkaBackend(settings, embedded=True), folder) as (pipeline, url):
        output = Output(STANDARD_OUTPUT, metrics.log_lines_dropped)
        pipeline.observers.others.append(partial(_show, output, Lines(Decoder(schemas=folder))))
        url = re.sub(r"//(127\.0\.0\.1|0\.0\.0\.0|\[::\]):", "//localhost:", url)
        click.echo(_left_alone(given) + _welcome(settings, folder, url, examples=given.schemas is None))
        await app.until_signalled()


def _show(output: Output, lines: Lines, messages: Messages, receipt: Receipt, caller: Caller) -> None:
    now = time.time_ns() // 1_000_000  # the embedded cluster's reports carry no real time
    written = (
        Stored(
            messages.topic,
            receipt.partitions[index],
            receipt.offsets[index],
            (messages.timestamps[index] if messages.timestamps else None) or now,
            messages.keys[index],
            value,
            messages.headers[index] if messages.headers else [],
        )
        for index, value in enumerate(messages.values)
        if index not in receipt.failures
    )
    output.write(b"".join(map(lines.of, written)))


def _welcome(settings: Settings, folder: SchemaFolder, url: str, examples: bool) -> str:
    curl = "curl -k" if settings.tls.cert_file else "curl"
    topics = sorted(
        {s.subject.removesuffix("-value") for s in folder if s.subject and s.subject.endswith("-value")}
    )
    if examples:
        topic = "test1"
        request = """{"records":[{"key":"alice","value":{"count":2}}],"valueSchemaId":13}"""
        attempt = f"{curl} {url}/producers/{topic} -H 'Content-Type: application/json' -d '{request}'"
    else:
        topic = topics[0] if topics else "test"
        attempt = f"{curl} {shlex.quote(f'{url}/producers/{topic}')}"
    kafka = settings.kafka.servers[0]
    program = "sidecar" if shutil.which("sidecar") else str(Path(sys.executable).with_name("sidecar"))
    listed = ", ".join(topics) or "none, since no file is named <topic>-value.avsc, .json or .proto"
    tail = shlex.join([program, "tail", topic, "--kafka", kafka, "--schemas", str(settings.schemas)])
    return (
        f"Listening on {url}, with an in-memory Kafka at {kafka}.\n"
        "Nothing is kept: records are gone when this stops.\n"
        f"Topics with schemas: {listed}. GET /producers/<topic> gives an example "
        "for each.\n\n"
        f"Try:\n  {attempt}\n\nRead the topic back:\n  {tail}\n\n"
        "Records appear below as they land. Ctrl-C stops."
    )


def _copy_with_ids(folder: SchemaFolder, copy: Path) -> Path:
    """There is no registry to hand out ids, so schemas that lack one get the next that is free.

    Readers need those ids too, and find them in the copy.
    """
    taken = {schema.id for schema in folder}
    free = (id for id in count(1) if id not in taken)
    copy.mkdir()
    save_schemas(copy, (replace(schema, id=next(free)) if schema.id is None else schema for schema in folder))
    return copy


def _self_signed(folder: Path) -> TlsSettings:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    now = datetime.datetime.now(datetime.UTC)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=30))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    file = folder / "localhost.pem"
    file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + certificate.public_bytes(pem)
    )
    return TlsSettings(cert_file=str(file))
