"""A pytest plug-in that shortens the suite: it orders the files, and lets neighbours among them share one Ray."""

import gc
from contextlib import ExitStack

import pytest

from tests.execution.rays import quiet_ray

# These go first, so that no core is left with a long file while the other has nothing to do.
SLOWEST = (
    "test_front.py", "test_core.py", "test_others.py", "test_rl.py",
    "test_clusters.py", "test_blame.py", "test_examples.py", "test_interrupts.py", "test_report.py",
    "test_ray_tune.py", "test_embedded.py", "test_chaos.py", "test_packaging.py", "test_algorithms.py",
    "test_data_parallel.py", "test_isolation.py", "test_workers.py",
)  # fmt: skip


class SharedRay:
    """Starting Ray takes seconds, so it stays up after one file in case the next wants it too."""

    def __init__(self):
        self.files = set()  # those that use it
        self.is_claimed = self._is_running = False
        self._stack = ExitStack()

    def start(self):
        if not self._is_running:
            self._stack.enter_context(quiet_ray(num_cpus=2, num_gpus=2, resources={"licence": 1}))
            self._is_running = True

    def stop(self):
        self._is_running = False
        self._stack.close()


shared = SharedRay()


def _uses_shared_ray(item):
    return not {"shared_ray", "run_both"}.isdisjoint(item.fixturenames)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would put the files with the most tests first


def pytest_collection_modifyitems(items):
    shared.files = {item.path for item in items if _uses_shared_ray(item)}
    places = {name: place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: (places.get(item.path.name, len(places)), item.path not in shared.files))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all that the test files have imported


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    may_start_its_own = item.get_closest_marker("ray") and not _uses_shared_ray(item)
    if not shared.is_claimed and (may_start_its_own or item.path not in shared.files):
        shared.stop()


def pytest_sessionfinish():
    shared.stop()
