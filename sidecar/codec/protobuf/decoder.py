"""From wire bytes back to the values of the proto3 JSON mapping, by the protobuf library."""

from collections.abc import Callable

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from sidecar.errors import BadSchema


def decoder_for(candidates: list[Descriptor]) -> Callable[[bytes], tuple[str, object]]:
    """Gives the message's name and its value. Of several messages, the first that the bytes fit is taken."""
    try:
        classes = {message: GetMessageClass(message) for message in candidates}
    except RecursionError:
        name = candidates[0].full_name
        raise BadSchema(f"{name} holds too long a chain of message types to decode") from None

    def decode(payload: bytes) -> tuple[str, object]:
        message = candidates[0]
        if len(classes) > 1:
            message = next((other for other in candidates if _fits(classes[other], payload)), message)
        name, pool = message.full_name, message.file.pool
        try:
            return name, json_format.MessageToDict(classes[message].FromString(payload), descriptor_pool=pool)
        # An Any of an unknown type is a TypeError, and Anys within Anys escape the parser's limit of depth.
        except (DecodeError, json_format.Error, TypeError, RecursionError) as error:
            raise ValueError(f"not a readable {name}: {error}") from None

    return decode


def _fits(message_class: type[Message], payload: bytes) -> bool:
    """Whether the bytes hold every required field of the message, and no field that it lacks."""
    try:
        message = message_class.FromString(payload)
    except DecodeError:
        return False
    whole = message.SerializePartialToString()
    message.DiscardUnknownFields()
    return message.IsInitialized() and len(message.SerializePartialToString()) == len(whole)
