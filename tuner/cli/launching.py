"""What the commands that run trials share: their flags, their working directory and their exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from tuner import text
from tuner.launch import Outcome
from tuner.settings.stored import relocated
from tuner.storage.manifest import Manifest


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def import_from(folder: str) -> None:
    """So that `tuner` finds the same modules as `python -m tuner`."""
    if folder not in sys.path:
        sys.path.append(folder)


def enter_launch_dir(manifest: Manifest, folder: str) -> None:
    """Go to where the experiment was launched, or to where that has moved. The user's code may open files there."""
    launch_dir = manifest.launch_dir
    source = str(manifest.settings.get("trainable")).rpartition(":")[0]
    files = [word for word in (source, *(manifest.settings.get("command") or ())) if os.path.isabs(str(word))]
    has_code_moved = any(relocated(file, manifest, folder) != file for file in files)
    if has_code_moved or not os.path.isdir(launch_dir):
        launch_dir = relocated(launch_dir, manifest, folder)
    if os.path.isdir(launch_dir):
        os.chdir(launch_dir)
    import_from(os.getcwd())


def exit_code(outcome: Outcome) -> int:
    """Print how the run ended, and give the code to exit with."""
    click.echo(outcome.summary())
    if outcome.signal:
        click.echo(outcome.interruption(), err=True)
        return 128 + outcome.signal
    problem = outcome.failure() or (
        outcome.halted and f"Stopped because {outcome.halted}. To go on: {outcome.resume_hint}"
    )
    if problem:
        click.echo(text.printable(problem), err=True)
    state = outcome.results.state
    return int(bool(problem) or (bool(state.objective) and not state.has_scores))
