"""Short ways to write schemas and to run the codec."""

import json
from io import BytesIO

import fastavro
import pytest
from msgspec import Raw

from sidecar.codec import avro
from sidecar.core import Format, Rules, Schema
from sidecar.errors import InvalidValue


def schema_of(spec, **references):
    return Schema(Format.AVRO, json.dumps(spec), tuple(references.items()))


def record(name, /, **fields):
    """Each field is a type, or a tuple of a type and a default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": key, "type": spec[0], "default": spec[1]}
            if type(spec) is tuple
            else {"name": key, "type": spec}
            for key, spec in fields.items()
        ],
    }


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def enum(name, *symbols):
    return {"type": "enum", "name": name, "symbols": list(symbols)}


def fixed(size, **attributes):
    return {"type": "fixed", "name": "Fixed", "size": size, **attributes}


def logical(kind, name, **attributes):
    return {"type": kind, "logicalType": name, **attributes}


def encode(spec, text, **rules):
    [written] = avro.compile_codec(schema_of(spec), Rules(**rules)).encode([Raw(text.encode())], b"")
    return written


def refusal(spec, text, **rules):
    with pytest.raises(InvalidValue) as caught:
        encode(spec, text, **rules)
    return caught.value.located("value")


def reference_bytes(spec, datum):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, fastavro.parse_schema(spec), datum)
    return stream.getvalue()
