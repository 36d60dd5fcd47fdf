"""`tuner extend`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.cli.assignments import apply_overrides, nested, values_of
from tuner.cli.experiment_file import settings_from
from tuner.cli.launching import enter_launch_dir, exit_code, given_flags
from tuner.extension import launch_extension
from tuner.storage.locations import store_at
from tuner.study.extensions import ExtensionRequest


def extend_trials(
    directory: str, trials: Sequence[str], top: int | None, overrides: Sequence[str], flags: Mapping[str, Any]
) -> int:
    store = store_at(directory)
    manifest = store.read_manifest()
    of_config = [each for each in overrides if each.lstrip().startswith("config.")]
    changes: dict[str, Any] = {}
    apply_overrides(changes, [each for each in overrides if each not in of_config])
    values = values_of([each.lstrip().removeprefix("config.") for each in of_config])
    settings = {**settings_from(changes, os.getcwd()), **given_flags(flags)}
    config = {**settings.pop("config", {}), **nested(values, manifest.space)}
    enter_launch_dir(manifest, store.location)
    return exit_code(launch_extension(store.location, ExtensionRequest(trials, top, config), settings))
