import json

import pytest
from msgspec import Raw

from sidecar.codec import json_schema
from sidecar.core import Format, Rules, Schema
from sidecar.errors import InvalidValue

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_6 = {"$schema": "http://json-schema.org/draft-06/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schema_of(source, references=None):
    if isinstance(source, Schema):
        return source
    named = tuple((name, schema_of(other)) for name, other in (references or {}).items())
    return Schema(Format.JSONSCHEMA, source if isinstance(source, str) else json.dumps(source), named)


def codec_of(source, references=None, **rules):
    return json_schema.compile_codec(schema_of(source, references), Rules(**rules))


def encode(codec, *texts, prefix=b""):
    return codec.encode([Raw(text.encode()) for text in texts], prefix)


def fits(codec, text):
    try:
        encode(codec, text)
    except InvalidValue:
        return False
    return True


def refusal(codec, text):
    with pytest.raises(InvalidValue) as caught:
        encode(codec, "null", text)
    assert caught.value.index == 1
    return caught.value.located("value")
