import functools
import itertools
import os

import pytest

import tuner
from benchmarks import bucket_server
from tests.storage.bucket import helpers
from tuner.storage.bucket.client import Bucket

_numbers = itertools.count()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with bucket_server.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(autouse=True)
def proxy(minio, tmp_path, monkeypatch):
    """Every test reaches MinIO through this, has a spool of its own, and waits less than a user would."""
    with bucket_server.Proxy(minio) as proxy:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            monkeypatch.delenv(name)
        for name, value in bucket_server.environment(proxy.port).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("TUNER_SPOOL_DIR", str(tmp_path / "spool"))
        helpers.shorten_timings(monkeypatch.setattr)
        yield proxy


@pytest.fixture
def storage():
    return f"s3://{bucket_server.BUCKET}/test {next(_numbers)}"


@pytest.fixture
def uri(storage):
    return f"{storage}/exp"


@pytest.fixture
def bucket(uri):
    """The experiment's objects."""
    return Bucket(uri)


@pytest.fixture
def run(storage):
    settings = {"executor": "inline", "search_alg": "random", "metric": "loss", "mode": "min", "seed": 0, "verbose": 0}
    return functools.partial(tuner.run, storage_path=storage, name="exp", **settings)


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Goes on as if on a machine with none of this one's files."""
    return lambda: monkeypatch.setenv("TUNER_SPOOL_DIR", str(tmp_path / f"spool{next(_numbers)}"))


@pytest.fixture
def start_driver(storage, tmp_path):
    drivers = []

    def start(**settings):
        drivers.append(helpers.Driver(tmp_path, {"storage_path": storage, **settings}))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()
