"""What a compiled schema really takes, beside the estimate that the cache charges for it.

python -m benchmarks.schema_memory [SHAPE]...

Run it after changing a codec. It reads /proc, so it needs Linux.
"""

import gc
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Raw

from sidecar import codec
from sidecar.core import Format, Rules, Schema
from sidecar.errors import InvalidValue
from sidecar.serializers.cost import compiled_bytes

MEASURED_BYTES = 6_000_000  # by the estimate; enough copies to drown the allocator's steps
TIME = {"type": "long", "logicalType": "timestamp-millis"}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


def record(name, types, **more):
    fields = [{"name": f"f{n}", "type": type, **more} for n, type in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def properties(title, members):
    return {"title": title, "type": "object", "properties": {f"f{n}": each for n, each in enumerate(members)}}


def message(name, types):
    fields = "".join(f"{type} f{n} = {n + 1};" for n, type in enumerate(types))
    return f'syntax = "proto3"; message {name} {{ {fields} }}'


def patterned(name, pattern, count):
    return properties(name, [{"type": "string", "pattern": f"{pattern}|{name}{n}"} for n in range(count)])


AVRO_SHAPES = {
    "small": lambda name: record(name, ["string", "long"]),
    "plain": lambda name: record(name, ["string", "long", "double", "boolean"] * 25),
    "optional": lambda name: record(name, [["null", "string"], ["null", "long"]] * 50, default=None),
    "logical": lambda name: record(name, [TIME, DECIMAL] * 50),
    "documented": lambda name: record(name, ["string"] * 100, doc="Says, at length, what it is for. " * 6),
    "arrays": lambda name: record(name, [{"type": "array", "items": {"type": "map", "values": "int"}}] * 50),
    "union": lambda name: record(name, [[record(f"E{n}", ["string"] * 5) for n in range(30)]]),
    "wide-unions": lambda name: record(name, [["null", "int", "long", "double", "string", "boolean"]] * 50),
    "reused": lambda name: record(name, [record("E", ["string"] * 20), *["E"] * 100]),
    "enum": lambda name: record(
        name, [{"type": "enum", "name": "E", "symbols": [f"S{n}" for n in range(999)]}]
    ),
}
SHAPES = {f"avro-{shape}": (Format.AVRO, make) for shape, make in AVRO_SHAPES.items()} | {
    "pulsar-json": (Format.AVRO_JSON, AVRO_SHAPES["optional"]),
    "json-small": (Format.JSONSCHEMA, lambda name: properties(name, [{"type": "string"}] * 2)),
    "json-plain": (Format.JSONSCHEMA, lambda name: properties(name, [{"type": "string"}] * 100)),
    "json-bounded": (
        Format.JSONSCHEMA,
        lambda name: properties(name, [{"type": "integer", "minimum": 0, "maximum": 9}] * 100),
    ),
    "json-choices": (
        Format.JSONSCHEMA,
        lambda name: properties(name, [{"oneOf": [{"type": "null"}, {"type": "string"}]}] * 100),
    ),
    "json-enum": (
        Format.JSONSCHEMA,
        lambda name: properties(name, [{"enum": [f"S{n}" for n in range(999)]}]),
    ),
    "json-patterns": (Format.JSONSCHEMA, lambda name: patterned(name, r"^[A-Z]{2}\d{1,9}$", 10)),
    "json-long-patterns": (Format.JSONSCHEMA, lambda name: patterned(name, r"^.{1,255}$", 2)),
    "json-letter-patterns": (Format.JSONSCHEMA, lambda name: patterned(name, r"^\p{L}{1,50}$", 1)),
    "json-ascii-patterns": (
        Format.JSONSCHEMA,
        lambda name: patterned(name, r"^([a-z0-9]{1,63}\.){1,9}\w{2,40}$", 2),
    ),
    "proto-imports": (
        Format.PROTOBUF,
        lambda name: message(name, ["google.protobuf.Timestamp"]).replace(
            ";", '; import "google/protobuf/timestamp.proto"; import "confluent/meta.proto";', 1
        ),
    ),
    "proto-small": (Format.PROTOBUF, lambda name: message(name, ["string", "int64"])),
    "proto-plain": (Format.PROTOBUF, lambda name: message(name, ["string", "int64", "double", "bool"] * 25)),
    "proto-repeated": (
        Format.PROTOBUF,
        lambda name: message(name, ["repeated int32", "map<string,int32>"] * 50),
    ),
}


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def measure(shape):
    format, make = SHAPES[shape]

    def schema(number):
        text = make(f"R{number}")
        return Schema(format, text if isinstance(text, str) else json.dumps(text))

    def in_use(number):
        compiled = codec.for_format(format).compile_codec(schema(number), Rules(bytes_encoding="base64"))
        for item in b'{"f0":"AB1"}', b'{"f0":[[]]}':  # a refusal builds what words it
            with suppress(InvalidValue):
                compiled.encode([Raw(item)], b"")
        return compiled

    estimate = compiled_bytes(schema(0))
    copies = max(3, min(MEASURED_BYTES // estimate, 40 if format is Format.PROTOBUF else 300))
    kept = [in_use(number) for number in range(3)]
    before = resident_bytes()
    kept += [in_use(3 + number) for number in range(copies)]
    measured = (resident_bytes() - before) // copies
    print(f"{shape:22}{len(schema(0).text):>10,}{measured:>12,}{estimate:>12,}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        measure(sys.argv[1])
    else:
        print(f"{'bytes':22}{'text':>10}{'measured':>12}{'estimate':>12}", flush=True)
        for each in sys.argv[1:] or SHAPES:
            subprocess.run([sys.executable, "-m", "benchmarks.schema_memory", each], check=True)
