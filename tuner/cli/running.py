"""`tuner run` and `tuner resume`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from tuner.cli.experiment_file import ExperimentFile, apply_overrides, settings_from
from tuner.engine.recording import relocated
from tuner.launch import Outcome, launch, rehearse
from tuner.progress import text
from tuner.storage.folder import local_path, read_record

_SAMPLES_SHOWN = 5


def run_file(path: str, overrides: Sequence[str], dry_run: bool, flags: Mapping[str, Any]) -> int:
    _import_from(os.getcwd())
    file = ExperimentFile(path)
    with file.errors_located():
        settings = file.settings(overrides, _given(flags))
        if not dry_run:
            return _exit_code(launch(settings, os.getcwd()))
        total, configs = rehearse(settings, _SAMPLES_SHOWN)
    trials = "trials without a set number" if total is None else f"{total} trial{'s' * (total != 1)}"
    click.echo(text.printable(f"{path} is valid: {trials}. Sample configs:"))
    for config in configs:
        click.echo(text.printable(f"  {text.pairs(config, 1000)}"))
    return 0


def resume_folder(directory: str, overrides: Sequence[str], flags: Mapping[str, Any]) -> int:
    folder = local_path(directory)
    record = read_record(folder)
    launch_dir = record.launch_dir
    source = str(record.settings.get("trainable")).rpartition(":")[0]
    has_code_moved = source.endswith(".py") and relocated(source, record, folder) != source
    if has_code_moved or not os.path.isdir(launch_dir):
        launch_dir = relocated(launch_dir, record, folder)
    changes: dict[str, Any] = {}
    apply_overrides(changes, overrides)
    settings = {**settings_from(changes, os.getcwd()), **_given(flags)}
    settings.update(storage_path=os.path.dirname(folder), name=os.path.basename(folder), resume=True)
    if os.path.isdir(launch_dir):
        os.chdir(launch_dir)  # the user's code may open files as it is imported
    _import_from(os.getcwd())
    return _exit_code(launch(settings, os.getcwd()))


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _import_from(folder: str) -> None:
    """So that `tuner` finds the same modules as `python -m tuner`."""
    if folder not in sys.path:
        sys.path.append(folder)


def _exit_code(outcome: Outcome) -> int:
    click.echo(outcome.summary())
    if outcome.signal:
        click.echo(f"Interrupted. To go on: {outcome.resume_hint}", err=True)
        return 128 + outcome.signal
    problem = outcome.failure() or (
        outcome.halted and f"Stopped because {outcome.halted}. To go on: {outcome.resume_hint}"
    )
    if problem:
        click.echo(text.printable(problem), err=True)
    state = outcome.analysis._state
    return int(bool(problem) or (bool(state.objective) and not state.has_scores))
