"""Waking the event loop when librdkafka has delivery reports.

A polling thread costs a fifth more CPU, and a timer delays every lone request. librdkafka can instead write
to a pipe, through a public C call that confluent-kafka does not wrap.
"""

import asyncio
import ctypes
import os
from collections.abc import Callable

from confluent_kafka import Producer, cimpl

_librdkafka = ctypes.CDLL(cimpl.__file__)
_librdkafka.rd_kafka_queue_get_main.restype = ctypes.c_void_p


def _signal_to(producer: Producer, fd: int) -> None:
    # The native handle is the first member of the Producer's C struct; pyproject.toml pins the version.
    handle = ctypes.c_void_p.from_address(id(producer) + object.__basicsize__)
    queue = ctypes.c_void_p(_librdkafka.rd_kafka_queue_get_main(handle))
    _librdkafka.rd_kafka_queue_io_event_enable(queue, fd, b"1", ctypes.c_size_t(1))
    _librdkafka.rd_kafka_queue_destroy(queue)


class Wakeup:
    def __init__(self, producer: Producer, poll: Callable[[], None]) -> None:
        self._producer = producer
        self._poll = poll
        self._loop = asyncio.get_running_loop()
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(self._writer, False)
        _signal_to(producer, self._writer)
        self._loop.add_reader(self._reader, self._woken)
        os.write(self._writer, b"1")  # only an empty queue signals, and events may be waiting already

    def close(self) -> None:
        _signal_to(self._producer, -1)
        self._loop.remove_reader(self._reader)
        os.close(self._reader)
        os.close(self._writer)

    def _woken(self) -> None:
        os.read(self._reader, 512)
        self._poll()
