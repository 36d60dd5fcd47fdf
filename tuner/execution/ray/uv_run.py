"""Joining a cluster under `uv run`.

Ray then uploads the working directory, and starts each worker with `uv run` in a copy of it. That fails if the
directory is over 512 MiB, or is a subfolder of the project.
"""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from tuner.errors import warn
from tuner.execution.ray import internals
from tuner.execution.ray.local_cluster import cluster_pythons

_MAX_BYTES = 450 * 2**20


class UvPlan(NamedTuple):
    uses_uv: bool  # whether Ray may start the workers with `uv run`
    runtime_env: dict[str, Any] | None = None


def plan_for_cluster() -> UvPlan:
    words = internals.uv_command()
    if not words or internals.job_runtime_env().get("working_dir"):  # a job's directory is uploaded already
        return UvPlan(uses_uv=True)
    if {os.path.dirname(python) for python in cluster_pythons()} == {os.path.dirname(sys.executable)}:
        return UvPlan(uses_uv=False)  # the cluster was started in this very environment

    from tuner.execution.project_files import is_inside, project_root, select, too_large

    here = os.getcwd()
    root = here if "--no-project" in words else project_root(here, ["pyproject.toml"])
    if path := next((path for path in _paths_in(words) if root != here or not is_inside(path, root)), None):
        warn(
            f"Other nodes cannot repeat this `uv run`, which refers to {path}, so trials use the cluster's own Python. "
            "To give them uv's environment, launch from the folder that holds the project and that file."
        )
        return UvPlan(uses_uv=False)
    selection = select([root], _MAX_BYTES)
    if selection.over_limit:
        warn(f"The copy of {root} for `uv run` leaves out {too_large(selection.over_limit, _MAX_BYTES)}")
    left_out = {*selection.skipped, *selection.over_limit}.difference(_paths_in(words))
    excludes = ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", os.path.relpath(path, root)) for path in sorted(left_out)]
    return UvPlan(uses_uv=True, runtime_env={"working_dir": root, "excludes": excludes})


def _paths_in(words: list[str]) -> list[str]:
    """Those among uv's options, which Ray passes on as they are written."""
    pairs = zip(words, [*words[1:], ""], strict=True)
    options = (word.partition("=")[::2] if "=" in word else (word, following) for word, following in pairs)
    takes_path = ("--project", "--with-requirements", "--with-editable", "--env-file")
    return [os.path.abspath(value) for option, value in options if option in takes_path]
