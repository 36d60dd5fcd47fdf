"""The environment variables of the processes that tuner starts through Ray."""

from __future__ import annotations

import os

import psutil

from tuner.execution.processes import MARKER_VARIABLE
from tuner.execution.ray.thread_count import USERS_THREADS_VARIABLE, users_thread_count
from tuner.model.resources import Bundle

_PER_PROCESS = ("RAY_", "CUDA_VISIBLE_DEVICES", MARKER_VARIABLE)
_SET_FOR_WORKERS = ("OMP_NUM_THREADS", "PYTHONPATH", "TMPDIR", "ONEAPI_DEVICE_SELECTOR")


def inherited_variables() -> dict[str, str]:
    """Ray's workers have the environment only as it was when Ray started."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_PER_PROCESS)}


def changed_variables() -> frozenset[str]:
    """Those that the script has set, except any that Ray or tuner gives each worker its own value of."""
    at_launch = psutil.Process().environ()
    changed = (name for name, value in inherited_variables().items() if at_launch.get(name) != value)
    return frozenset(name for name in changed if name not in _SET_FOR_WORKERS and "_VISIBLE_" not in name)


def variables_for(bundle: Bundle) -> dict[str, str]:
    variables = {"OMP_NUM_THREADS": str(max(int(bundle.get("CPU", 0)), 1))}
    if users := users_thread_count():
        variables = {"OMP_NUM_THREADS": users, USERS_THREADS_VARIABLE: users}
    if "GPU" not in bundle:  # Ray would let it see, and take memory on, the other trials' GPUs
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return variables
