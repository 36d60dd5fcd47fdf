"""Rays for tests, started as quietly as the embedded one."""

import logging
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import ray

from tuner.execution.ray import internals

ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


@contextmanager
def quiet_ray(**options):
    with internals.private_environment():
        try:
            with internals.starting(embedded=True):
                ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR, **options)
            yield
        finally:
            ray.shutdown()


@contextmanager
def script(folder, source, environment=None):
    """A driver in a process of its own. It can import the tests' helpers, and prints to `folder / "log"`."""
    (folder / "driver.py").write_text(textwrap.dedent(source))
    environment = {**(environment or os.environ), "PYTHONPATH": ROOT}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen([sys.executable, "driver.py"], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print((folder / "log").read_text())
