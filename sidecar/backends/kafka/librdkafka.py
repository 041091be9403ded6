"""The parts of librdkafka that confluent-kafka does not wrap, reached through ctypes.

Two private layouts are read here, so pyproject.toml holds confluent-kafka to one minor version.
"""

import asyncio
import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, cimpl

_library = ctypes.CDLL(cimpl.__file__)
_library.rd_kafka_queue_get_main.restype = _library.rd_kafka_conf.restype = c_void_p
_ReportCallback = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
_Partitioner = ctypes.PYFUNCTYPE(c_int32, c_void_p, c_char_p, c_size_t, c_int32, c_void_p, c_void_p)
_BACKOFF_OFFSET, _RETRIES_OFFSET = 136, 160  # of ts_backoff and retries in rd_kafka_msg_t, on 64 bits


def _handle(client: object) -> c_void_p:
    """It is the first member of the C struct that producers, consumers and admin clients share."""
    return c_void_p.from_address(id(client) + object.__basicsize__)


def set_token(client: object, token: str, extensions: list[str]) -> None:
    """For the client's next sign-ins. `extensions` has names and values in turn.

    confluent-kafka offers only a callback, which a new client blocks on and which librdkafka times.
    """
    pairs = (c_char_p * len(extensions))(*(each.encode() for each in extensions))
    problem = ctypes.create_string_buffer(512)
    never_ms = c_int64(2**43)  # the expiry only times that callback
    if code := _library.rd_kafka_oauthbearer_set_token(
        _handle(client), token.encode(), never_ms, b"", pairs, c_size_t(len(pairs)), problem, c_size_t(512)
    ):
        # librdkafka's own words would quote the token.
        raise KafkaException(KafkaError(code, "a token must be ASCII text"))


def key_hasher(name: str) -> Callable[[bytes | None, int], int]:
    """From a key and a partition count to a partition, by murmur2, fnv1a or consistent."""
    partitioner = _Partitioner((f"rd_kafka_msg_partitioner_{name}", _library))
    return lambda key, count: partitioner(None, key, len(key or b""), count, None, None)


class Wakeup:
    """Has librdkafka write to a pipe when it has delivery reports.

    A polling thread costs a fifth more CPU, and a timer delays every lone request.
    """

    def __init__(self, producer: Producer, poll: Callable[[], None]) -> None:
        self._reader, self._writer = os.pipe()
        self._producer = producer
        self._poll = poll
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._reader, False)
        os.set_blocking(self._writer, False)
        self._signal_to(self._writer)
        self._loop.add_reader(self._reader, self._woken)
        self.wake()  # only an empty queue signals, and events may be waiting already

    def wake(self) -> None:
        os.write(self._writer, b"1")

    def close(self) -> None:
        self._signal_to(-1)
        self._loop.remove_reader(self._reader)
        os.close(self._reader)
        os.close(self._writer)
        del self._producer, self._poll

    def _signal_to(self, fd: int) -> None:
        queue = c_void_p(_library.rd_kafka_queue_get_main(_handle(self._producer)))
        _library.rd_kafka_queue_io_event_enable(queue, fd, b"1", c_size_t(1))
        _library.rd_kafka_queue_destroy(queue)

    def _woken(self) -> None:
        os.read(self._reader, 512)
        self._poll()


class Attempts(NamedTuple):
    """What came before the attempt that a delivery report describes."""

    requeued: bool  # for any reason, if only that an earlier batch was refused
    unanswered: bool  # an attempt was sent, and neither confirmed nor refused for good


class ReportInspector:
    """Shows a delivery callback the native message that it is called for. This doubles a report's cost."""

    def __init__(self, producer: Producer) -> None:
        self.enabled = False
        self._conf = c_void_p(_library.rd_kafka_conf(_handle(producer)))
        address = ctypes.create_string_buffer(32)
        _library.rd_kafka_conf_get(self._conf, b"dr_msg_cb", address, ctypes.byref(c_size_t(len(address))))
        self._plain = plain = _ReportCallback(int(address.value, 16))
        self._message = current = [0]

        def inspecting(handle: int, message: int, opaque: int) -> None:
            current[0] = message
            plain(handle, message, opaque)
            current[0] = 0

        self._inspecting = _ReportCallback(inspecting)

    def enable(self, enabled: bool) -> None:
        self.enabled = enabled
        _library.rd_kafka_conf_set_dr_msg_cb(self._conf, self._inspecting if enabled else self._plain)

    def attempts(self) -> Attempts | None:
        """None unless it was enabled before this report.

        rd_kafka_message_status is not enough: it forgets an unanswered attempt once a later one succeeds,
        and takes NOT_LEADER_OR_FOLLOWER to mean "not stored", though a leader says it after appending too.
        """
        if not (message := self._message[0]):
            return None
        return Attempts(
            requeued=c_int64.from_address(message + _BACKOFF_OFFSET).value != 0,
            unanswered=c_int.from_address(message + _RETRIES_OFFSET).value != 0,
        )
