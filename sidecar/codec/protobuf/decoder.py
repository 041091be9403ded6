"""From wire bytes back to the values of the proto3 JSON mapping, by the protobuf library."""

from collections.abc import Callable

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from sidecar.errors import BadSchema


def decoder_for(message: Descriptor) -> Callable[[bytes], object]:
    try:
        message_class = GetMessageClass(message)
    except RecursionError:
        raise BadSchema(f"{message.full_name} holds too long a chain of message types to decode") from None

    def decode(payload: bytes) -> object:
        try:
            return json_format.MessageToDict(
                message_class.FromString(payload), descriptor_pool=message.file.pool
            )
        # An Any of an unknown type is a TypeError, and Anys within Anys escape the parser's limit of depth.
        except (DecodeError, json_format.Error, TypeError, RecursionError) as error:
            raise ValueError(f"not a readable {message.full_name}: {error}") from None

    return decode
