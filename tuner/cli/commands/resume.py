"""`tuner resume`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.cli.assignments import apply_overrides
from tuner.cli.experiment_file import settings_from
from tuner.cli.launching import enter_launch_dir, exit_code, given_flags
from tuner.launch import launch
from tuner.space.tree import restore
from tuner.storage.locations import store_at
from tuner.storage.manifest import Manifest


def resume_folder(directory: str, overrides: Sequence[str], flags: Mapping[str, Any]) -> int:
    store = store_at(directory)
    folder, manifest = store.location, store.read_manifest()
    changes = _recorded_parts(manifest, overrides)
    apply_overrides(changes, overrides)
    settings = {"allow_changes": bool(overrides), **settings_from(changes, os.getcwd()), **given_flags(flags)}
    settings.update(storage_path=os.path.dirname(folder), name=os.path.basename(folder), resume=True)
    enter_launch_dir(manifest, folder)
    return exit_code(launch(settings, os.getcwd()))


def _recorded_parts(manifest: Manifest, overrides: Sequence[str]) -> dict[str, Any]:
    """The settings of which an override changes only a part, as in `stop.accuracy=0.9`."""
    names = {key.partition(".")[0] for override in overrides if "." in (key := override.partition("=")[0].strip())}
    stored = {**manifest.settings, "config": manifest.space}
    parts = {name: restore(stored[name], []) for name in names if stored.get(name) is not None}
    if isinstance(bundles := parts.get("resources_per_trial"), list) and len(bundles) == 1:
        parts["resources_per_trial"] = bundles[0]
    return parts
