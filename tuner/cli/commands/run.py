"""`tuner run`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tuner import text
from tuner.cli.experiment_file import FileExperiment, experiments_in
from tuner.cli.launching import exit_code, given_flags, import_from
from tuner.cli.output import say, say_warning
from tuner.cli.wandb_sweep.sweep import UNTIL_STOPPED
from tuner.diagnostics import sweeps
from tuner.errors import InputError, did_you_mean
from tuner.execution.command.command import Command, words_to_run
from tuner.launch import check, dry_run, launch

_SAMPLES_SHOWN = 5


class _StandIn(str):
    """For what only a real trial has. It takes any format, as the value would."""

    def __format__(self, spec: str) -> str:
        return str(self)


_EXAMPLE_TRIAL = tuple(map(_StandIn, ("TRIAL_DIR", "TRIAL_ID", "TRIAL_SEED")))


def run_file(path: str, overrides: Sequence[str], is_dry_run: bool, flags: Mapping[str, Any]) -> int:
    import_from(os.getcwd())
    flags = given_flags(flags)
    experiments = _chosen(experiments_in(path), flags.get("name"))
    has_several = len(experiments) > 1
    if has_several and flags.get("resume"):
        flags["resume"] = "auto"  # the interrupted run may not have reached them all
    planned = []
    for experiment in experiments:
        with experiment.errors_located():
            planned.append((experiment, settings := experiment.settings(overrides, flags)))
            say_warnings(experiment, settings)
            if is_dry_run:
                _show_dry_run(f"{path}: {experiment.name}" if has_several else path, settings)
            elif has_several:  # so that a mistake in the last is found before the first runs
                check(settings, os.getcwd())
    worst = 0
    for experiment, settings in () if is_dry_run else planned:
        with experiment.errors_located():
            outcome = launch(settings, os.getcwd())
        if has_several and outcome.signal:
            outcome = outcome._replace(resume_hint="run the same command again, with --resume")
        worst = max(worst, exit_code(outcome))
        if outcome.signal:
            break
    return worst


def say_warnings(experiment: FileExperiment, settings: dict[str, Any]) -> None:
    warnings, search = list(experiment.warnings), settings.get("search_alg")
    has_limit = settings.get("num_samples") != -1 or settings.get("time_budget_s")
    if settings.get("stop") == UNTIL_STOPPED and not has_limit:
        warnings.append(sweeps.until_stopped(isinstance(search, dict) and search.get("target") is not None))
    for warning in warnings:
        say_warning(warning)


def _chosen(experiments: list[FileExperiment], name: str | None) -> list[FileExperiment]:
    if name is None or len(experiments) == 1:
        return experiments
    if named := [each for each in experiments if each.name == name]:
        return named
    hint = did_you_mean(name, [each.name for each in experiments])
    raise InputError(f"--name picks one of the experiments in {experiments[0].path}, and none is {name!r}. {hint}")


def _show_dry_run(title: str, settings: dict[str, Any]) -> None:
    total, configs, warnings = dry_run(settings, _SAMPLES_SHOWN)
    for warning in warnings:
        say_warning(warning)
    trials = text.planned_trials(total)
    if settings.get("optuna_objective") and not any(configs):
        say(f"{title} is valid: {trials}. The objective gives its space only as it runs.")
        return
    say(f"{title} is valid: {trials}. Sample configs:")
    for config in configs:
        say(f"  {text.pairs(config, 1000)}")
        if command := settings.get("command"):
            words = words_to_run(Command(command), config, _EXAMPLE_TRIAL, "CONFIG_FILE")
            say(f"    {shlex.join(words)}")
