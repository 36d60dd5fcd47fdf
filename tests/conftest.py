import functools
import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import tuner
from tests import scheduling
from tuner import launch

# Idle threads of OpenMP and OpenBLAS would spin, on cores that other tests need.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.pluginmanager.register(scheduling)
    # A plain `ray.init()` joins the cluster that these name, which may be another test process's, or the user's.
    os.environ.pop("RAY_ADDRESS", None)
    folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)  # short, since it holds sockets
    os.environ["RAY_TMPDIR"] = folder.name
    config.add_cleanup(folder.cleanup)


@pytest.fixture
def run_inline(tmp_path):
    """`tuner.run` without Ray, in the folder `tmp_path / "exp"`."""
    return functools.partial(
        tuner.run, executor="inline", search_alg="random", storage_path=tmp_path, name="exp", verbose=0
    )


@pytest.fixture
def use_clock(monkeypatch):
    """Makes `tuner.run` open its study with this clock."""
    return lambda clock: monkeypatch.setattr(launch, "launch", functools.partial(launch.launch, clock=clock))


@pytest.fixture
def no_garbage_collection():
    """For tests that count calls or lines. A collection would add those of earlier studies' finalizers."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="module")
def shared_ray():
    """Two CPUs, two fake GPUs and one licence, whatever the machine has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONUNBUFFERED", raising=False)  # it would hide what C's buffers hold back
        patch.setattr(scheduling.shared, "is_claimed", True)
        scheduling.shared.start()
        yield


@pytest.fixture
def run_here(tmp_path):
    """`tuner.run` in the folder `tmp_path / "exp"`, on whichever Ray it finds or starts."""
    return functools.partial(tuner.run, search_alg="random", storage_path=tmp_path, name="exp", verbose=0)


@pytest.fixture
def run_ray(shared_ray, run_here):
    return run_here


@pytest.fixture(params=["run_inline", pytest.param("run_ray", marks=pytest.mark.ray)])
def run_both(request):
    return request.getfixturevalue(request.param)
