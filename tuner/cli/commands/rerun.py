"""`tuner rerun`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

from tuner.analysis.results import Results
from tuner.analysis.verdict import verdict_of
from tuner.cli import yaml_reader
from tuner.cli.commands.resume import enter_launch_dir
from tuner.cli.commands.run import exit_code
from tuner.cli.experiment_file import apply_overrides, settings_from
from tuner.cli.output import print_json
from tuner.cli.yaml_space import with_domains
from tuner.errors import InputError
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
    values = dict(map(_assignment, baseline))
    enter_launch_dir(old.manifest, old.location)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        outcome = launch_rerun(old, trials, top, seeds, values or None, settings, os.getcwd())
        code = exit_code(outcome)
    if as_json and (verdict := verdict_of(outcome.results)):
        print_json(path=outcome.results.location, verdict=verdict.fields())
    return code


def _assignment(argument: str) -> tuple[str, Any]:
    key, equals, value = argument.partition("=")
    try:
        if not equals or not key.strip():
            raise InputError("write KEY=VALUE, as in --baseline lr=0.001.")
        return key.strip(), with_domains(yaml_reader.parse(value).value, ("baseline", key.strip()))
    except InputError as error:
        raise InputError(f"--baseline {argument}: {error}") from None
