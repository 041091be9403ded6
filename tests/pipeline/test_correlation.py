import time
import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode

from sidecar.pipeline.correlation import derived_ids, fresh_ids


def test_ids_are_distinct_version_7_uuids_of_now():
    before = time.time_ns() // 10**6
    texts = [text for count in (1, 1000, 30, 5000) for text in fresh_ids(count)]
    assert len(set(texts)) == 6031
    for text in texts:
        id = uuid.UUID(bytes=urlsafe_b64decode(text + b"=="))
        assert (id.version, id.variant) == (7, uuid.RFC_4122)
        assert urlsafe_b64encode(id.bytes).rstrip(b"=") == text
        assert before <= id.int >> 80 <= time.time_ns() // 10**6


def test_derived_ids_depend_only_on_the_seed_and_the_place():
    seeds = [(1_800_000_000_000 + n, bytes([255 - n]) * 16) for n in range(3)]
    texts = derived_ids(seeds, range(2))
    assert texts == [derived_ids([seed], range(at, at + 1))[0] for seed in seeds for at in range(2)]
    ids = [uuid.UUID(bytes=urlsafe_b64decode(text + b"==")) for text in texts]
    assert len(set(ids)) == 6
    assert [(id.version, id.int >> 80) for id in ids[::2]] == [(7, ms) for ms, _ in seeds]
