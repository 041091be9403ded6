"""The codec for a request whose items are not JSON."""

from sidecar.codec import ready, schemaless
from sidecar.core import SCHEMALESS, Codec, Format, Rules, Schema, SchemaRef
from sidecar.errors import Cause, Refused
from sidecar.serializers.choice import Choice
from sidecar.serializers.compiled import Compiler

_ENCODINGS = {Format.PROTOBUF_NATIVE: Format.PROTOBUF, Format.AVRO_JSON: Format.JSON}


async def ready_codec(
    compiler: Compiler, choice: Choice, ref: SchemaRef, rules: Rules, max_elements: int
) -> Codec:
    format = choice.format if isinstance(choice, Schema) else choice
    if rules.key:
        if isinstance(choice, Schema) and format not in SCHEMALESS:
            return ready.TextKeys(await compiler.codec(choice, rules))
        if format in (None, Format.STRING):
            return ready.AS_SENT
        return ready.TextKeys(schemaless.codec_for(format, "key"), takes_any_json=format is Format.JSON)
    if ref.format in SCHEMALESS:
        return ready.AS_SENT
    assert isinstance(choice, Schema)  # a format that has schemas was asked for
    if (encoding := _ENCODINGS.get(choice.format, choice.format)) is not ref.format:
        raise Refused(
            f"the value is encoded as {ref.format}, but the topic's schema is for {encoding}",
            Cause.WRONG_MEDIA_TYPE,
            remedy="send it as JSON",
        )
    return await compiler.check(choice, rules, max_elements)
