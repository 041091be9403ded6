import datetime
import ipaddress
import logging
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
from sidecar.config import KafkaSettings, Settings
from sidecar.config.access import TlsSettings
from sidecar.core import Caller, Messages, Receipt
from sidecar.decoder import Decoder
from sidecar.decoder.lines import Lines
from sidecar.logs import log_as_json
from sidecar.output import STANDARD_OUTPUT, Output
from sidecar.schemas.folder import SchemaFolder, load_folder, save_schemas
from sidecar.stored import Stored

EXAMPLE_SCHEMAS = Path(__file__).parent.parent / "examples"


@click.command("dev")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Port to listen on.  [default: 8082, or 9443 with --tls]"
)
@click.option("--schemas", metavar="DIR", help="Your own schema folder, in place of the examples.")
@click.option("--tls", is_flag=True, help="Serve HTTPS, with a throwaway self-signed certificate.")
def command(port: int | None, schemas: str | None, tls: bool) -> None:
    """Try the sidecar on a built-in, in-memory Kafka."""
    log_as_json("warning")
    folder = load_folder(schemas or EXAMPLE_SCHEMAS)
    # The embedded cluster lives as long as the client that started it.
    cluster = Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger(__name__), "log_level": 3})
    servers = tuple(
        f"{broker.host}:{broker.port}" for broker in cluster.list_topics(timeout=10).brokers.values()
    )
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(
            port=port,
            kafka=KafkaSettings(servers=servers, create_topics=True),
            schemas=str(_copy_with_ids(folder, Path(scratch, "schemas"))),
            tls=_self_signed(Path(scratch)) if tls else TlsSettings(),
        )
        uvloop.run(_serve(settings, examples=schemas is None))


async def _serve(settings: Settings, *, examples: bool) -> None:
    folder = load_folder(settings.schemas)
    async with app.running(KafkaBackend(settings, embedded=True), folder) as (pipeline, url):
        output = Output(STANDARD_OUTPUT, metrics.log_lines_dropped)
        pipeline.observers.others.append(partial(_show, output, Lines(Decoder(schemas=folder))))
        click.echo(_welcome(settings, folder, url.replace("127.0.0.1", "localhost"), examples))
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
