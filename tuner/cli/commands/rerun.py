"""`tuner rerun`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

from tuner.analysis.results import Results
from tuner.analysis.verdict import verdict_of
from tuner.cli.assignments import apply_overrides, baseline_of
from tuner.cli.experiment_file import settings_from
from tuner.cli.launching import enter_launch_dir, exit_code
from tuner.cli.output import print_json
from tuner.rerunning import launch_rerun
from tuner.storage.locations import store_at


def rerun_trials(
    directory: str,
    trials: Sequence[str],
    top: int | None,
    seeds: int | None,
    baseline: Sequence[str],
    overrides: Sequence[str],
    as_json: bool,
) -> int:
    old = Results.load(directory)
    data: dict[str, Any] = {}
    apply_overrides(data, overrides)
    settings = settings_from(data, os.getcwd())
    for name in settings.keys() & {"storage_path", "local_dir"}:
        settings[name] = store_at(str(settings[name])).location  # before the directory changes
    values = baseline_of(baseline)
    enter_launch_dir(old.manifest, old.location)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        outcome = launch_rerun(old, trials, top, seeds, values or None, settings, os.getcwd())
        code = exit_code(outcome)
    if as_json and (verdict := verdict_of(outcome.results)):
        print_json(path=outcome.results.location, verdict=verdict.fields())
    return code
