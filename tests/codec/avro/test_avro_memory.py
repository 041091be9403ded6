import tracemalloc

from msgspec import Raw

from sidecar.codec.avro import compile_codec
from sidecar.core import Format, Rules, Schema


def test_a_long_array_takes_memory_in_proportion_to_its_json():
    codec = compile_codec(Schema(Format.AVRO, '{"type": "array", "items": "long"}'), Rules())
    item = Raw(b"[" + b"77," * 19_999 + b"77]")
    tracemalloc.start()
    try:
        [written] = codec.encode([item], b"")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written == b"\xc0\xb8\x02" + b"\x9a\x01" * 20_000 + b"\x00"
    assert peak < 10 * len(item)
