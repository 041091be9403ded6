import os

import pytest

from tests.sign_in.checker import Checker
from tests.sign_in.guarded import GuardedKafka


@pytest.fixture(scope="package")
def guarded_kafka():
    with Checker() as checker, GuardedKafka(checker) as service:
        yield service


@pytest.fixture
def kafka(guarded_kafka):
    return guarded_kafka


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """The clouds' libraries find no credentials of the developer's, and ask no metadata service."""
    for name in os.environ:
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
