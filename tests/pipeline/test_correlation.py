import time
import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode

from sidecar.pipeline.correlation import fresh_ids


def test_ids_are_distinct_version_7_uuids_of_now():
    before = time.time_ns() // 10**6
    texts = [text for count in (1, 1000, 30, 5000) for text in fresh_ids(count)]
    assert len(set(texts)) == 6031
    for text in texts:
        id = uuid.UUID(bytes=urlsafe_b64decode(text + b"=="))
        assert (id.version, id.variant) == (7, uuid.RFC_4122)
        assert urlsafe_b64encode(id.bytes).rstrip(b"=") == text
        assert before <= id.int >> 80 <= time.time_ns() // 10**6
