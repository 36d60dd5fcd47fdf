"""Tells the user's own `OMP_NUM_THREADS` from one that Ray has set for the process that the driver runs in."""

from __future__ import annotations

import functools
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import ray

from tuner.execution.processes import MARKER_VARIABLE
from tuner.execution.ray import internals

USERS_THREADS_VARIABLE = "TUNER_OMP_NUM_THREADS"  # in a trial: the user's value, for the trial's own workers
_NAME = "OMP_NUM_THREADS"
# `ray up`, `ray exec` and `ray submit` put this before each command.
_LAUNCHERS_PREFIX = "export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore &&"
_ASSIGNMENT = re.compile(rb"environ(\[.OMP_NUM_THREADS.\]\s*=[^=]|\.(setdefault|update)\(.*OMP_NUM_THREADS)")


def users_thread_count() -> str | None:
    if MARKER_VARIABLE in os.environ:  # here the variable is tuner's own doing
        return os.environ.get(USERS_THREADS_VARIABLE)
    runtime_env = ray.get_runtime_context().runtime_env if ray.is_initialized() else {}
    for source in (runtime_env, internals.job_runtime_env()):
        if value := (source.get("env_vars") or {}).get(_NAME):
            return value
    value = os.environ.get(_NAME)
    return None if not value or (value == _set_by_ray() and not _script_sets_it()) else value


@functools.cache
def _set_by_ray() -> str | None:
    """The value that Ray gives this process if the user gives none."""
    if not internals.is_in_job() and not internals.is_in_worker():
        return "1" if any(_LAUNCHERS_PREFIX in word for command, _ in _ancestors() for word in command) else None
    for command, variables in _ancestors():
        if internals.raylet_of(command) and _NAME in variables:  # so Ray has set none
            return "1" if (variables[_NAME], variables.get("PYTHONWARNINGS")) == ("1", "ignore") else None
    if internals.is_in_worker():
        entry_point, cpus = "", ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
    else:
        entry_point, cpus = internals.job_request()
    return None if f"{_NAME}=" in entry_point else str(max(int(cpus), 1))


def _ancestors() -> list[tuple[list[str], dict[str, str]]]:
    """The command line and environment of each."""
    found = []
    for process in psutil.Process().parents():
        with suppress(psutil.Error):
            command = process.cmdline()
            found.append((command, process.environ() if internals.raylet_of(command) else {}))
    return found


def _script_sets_it() -> bool:
    """The environment does not show that a script has assigned the value that was there already."""
    with suppress(OSError, AttributeError, TypeError):
        source = Path(sys.modules["__main__"].__file__).read_bytes()  # type: ignore[arg-type]
        return bool(_ASSIGNMENT.search(re.sub(rb"#.*", b"", source)))
    return False
