"""An experiment's settings as `experiment.json` has them, and the way back from there."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tuner.common.values import Objects, label_of
from tuner.errors import InputError, StorageError, warn
from tuner.execution import import_by_name
from tuner.execution.optuna_objective import OptunaObjective, reference_to_objective
from tuner.execution.trainable import BoundTrainable
from tuner.model.hooks import Callback
from tuner.settings import registry
from tuner.settings.experiment import Experiment
from tuner.settings.fields import FIELDS, Settings
from tuner.space.opening import as_recorded
from tuner.space.tree import describe, normalise, restore
from tuner.storage.locations import is_uri
from tuner.storage.manifest import MANIFEST_FILE, Manifest
from tuner.storage.store import Store
from tuner.version import __version__

# These say where and how to open the experiment, or have a field of their own in the manifest.
_NOT_AMONG_SETTINGS = {
    "name", "storage_path", "local_dir", "resume", "resume_errored", "restart_errored", "allow_changes",
    "optuna_objective", "progress_reporter", "config", "seed", "metric", "mode", "repeats",
}  # fmt: skip
_CODE = ("trainable", "stop", "constraint", "trial_name_creator")
_NAMING_CODE = (*_CODE, "search_alg", "scheduler", "callbacks")
# Stored experiments may name a logger by a module that has since moved.
_MOVED = {f"tuner.integrations.{name}": "tuner.integrations" for name in ("mlflow", "tensorboard")}
FROM_SCRIPT = "__main__:"  # marks code that only the script that made it can supply
# These choose configs or stop trials early, which a rerun does not do.
OF_THE_SEARCH = (
    "search_alg", "scheduler", "num_samples", "repeats", "points_to_evaluate", "warm_start", "constraint", "cost",
)  # fmt: skip
NOT_IN_A_RERUN = (*OF_THE_SEARCH, "stop", "time_budget_s", "fail_fast", "max_consecutive_failures", "verbose")
OPTIONAL_CODE = ("callbacks", "trial_name_creator")  # a resume from a script may leave these out
# An extension does not use these settings, so it runs with these values in their place.
NOT_IN_AN_EXTENSION = {
    "search_alg": "random", "scheduler": "fifo", "num_samples": 1, "stop": None, "time_budget_s": None,
    "points_to_evaluate": None, "warm_start": None, "constraint": None, "trial_name_creator": None, "cost": None,
}  # fmt: skip


class NeedsScriptError(InputError):
    """Some of the experiment's code has no name by which the folder could find it."""


def manifest_of(experiment: Experiment, folder: str, launch_dir: str) -> Manifest:
    settings = {name: getattr(experiment.settings, name) for name in FIELDS if name not in _NOT_AMONG_SETTINGS}
    for name in _CODE:
        if settings[name] is not None and not isinstance(settings[name], dict):
            settings[name] = name_code(settings[name], launch_dir)
    settings["callbacks"] = [_name_callback(each, launch_dir) for each in settings["callbacks"] or ()]
    settings["search_alg"] = registry.spec_of(experiment.searcher)
    settings["scheduler"] = registry.spec_of(experiment.scheduler)
    # A scheduler may put the objects among its arguments into configs; other settings' objects stay here.
    objects = {"scheduler": experiment.objects}
    return Manifest(
        tuner_version=__version__,
        seed=experiment.seed,
        metric=list(experiment.objective.metrics),
        mode=list(experiment.objective.modes),
        repeats=experiment.settings.repeats,
        grid_size=experiment.grid.size,
        max_trials=experiment.max_trials,
        settings={k: describe(normalise(v, objects.get(k, Objects()), (k,))) for k, v in settings.items()},
        space=describe(experiment.tree),
        folder=folder,
        launch_dir=launch_dir,
    )


def name_code(value: Any, launch_dir: str) -> str:
    if isinstance(value, str):
        return import_by_name.anchored(value, launch_dir)
    if isinstance(value, OptunaObjective) and not value.args and not value.keywords:
        return reference_to_objective(name_code(value.func, launch_dir))
    return import_by_name.reference_to(value) or FROM_SCRIPT + (
        value.name if isinstance(value, BoundTrainable) else label_of(value)
    )


def _name_callback(spec: Any, launch_dir: str) -> Any:
    if isinstance(spec, Callback):
        is_built_in = type(spec).__module__.startswith("tuner.")
        return (is_built_in and vars(spec).get("_spec")) or FROM_SCRIPT + type(spec).__name__
    if isinstance(spec, Mapping):
        return {**spec, "type": _name_callback(spec["type"], launch_dir)}
    return spec if isinstance(spec, str) and ":" not in spec else name_code(spec, launch_dir)


def stored_settings(manifest: Manifest, store: Store, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a resume: those given, and the recorded value of each that is left out."""
    folder = store.location
    stored = {**manifest.settings, "config": manifest.space, "seed": manifest.seed, "repeats": manifest.repeats}
    stored.update(metric=manifest.metric or None, mode=manifest.mode or None)
    if "trainable" in given:
        stored.update(command=None, metric_patterns=None)
    elif "command" in given:
        stored.update(trainable=None)
    settings, missing = dict(given), {}
    if "config" in given:
        opened = Settings(config=given["config"]).config
        settings["config"] = as_recorded(opened, given["config"], restore(manifest.space, []))
    for name, data in stored.items():
        if name in given or name not in FIELDS:
            continue
        labels: list[str] = []
        try:
            value = restore(data, labels)
            if not labels:
                Settings(**{name: value})
        except (KeyError, TypeError, ValueError) as error:
            raise StorageError(
                f"{store.files.path_of(MANIFEST_FILE)}: the setting {name} is damaged ({error}). "
                "Restore the file from a backup, or give the setting again."
            ) from None
        if name in _NAMING_CODE:
            value = _locate_code(value, manifest, folder, labels)
        elif name == "command" and value:
            value = [relocated(word, manifest, folder) if os.path.isabs(word) else word for word in value]
        if labels:
            missing[name] = labels[0]
        else:
            settings[name] = value
    if given.keys() & {"trainable", "command"}:  # a script that leaves these out can do without them
        if "callbacks" in missing:
            named = [each for each in stored["callbacks"] if not re.search(rf"{FROM_SCRIPT}|\$object", str(each))]
            settings["callbacks"] = _locate_code(restore(named, []), manifest, folder, [])
        for name in missing.keys() & OPTIONAL_CODE:
            warn(f"This run goes on without {missing.pop(name)}. Give {name} again to keep it.")
    if missing:
        listing = ", ".join(f"{name} ({label})" for name, label in missing.items())
        raise NeedsScriptError(
            f"The experiment in {folder} was started with code that its folder cannot name: {listing}. "
            "Rerun the script that started it, with those settings and resume=True; Tuner.restore takes them too."
        )
    return settings


def unnamed_settings(manifest: Manifest) -> list[str]:
    """The settings with code that the folder cannot name, which a resume must be given. This imports nothing."""
    names = []
    for name, data in {**manifest.settings, "config": manifest.space}.items():
        labels: list[str] = []
        with suppress(KeyError, TypeError, ValueError):  # a resume says what is damaged
            value = restore(data, labels)
            if name in _NAMING_CODE:
                _locate_code(value, manifest, manifest.folder, labels)
        if labels and name in FIELDS:
            names.append(name)
    return names


def _locate_code(value: Any, manifest: Manifest, folder: str, missing: list[str]) -> Any:
    if isinstance(value, list):
        return [_locate_code(item, manifest, folder, missing) for item in value]
    if isinstance(value, dict):
        return {
            key: _locate_code(item, manifest, folder, missing) if key == "type" or isinstance(item, dict) else item
            for key, item in value.items()
        }
    if not isinstance(value, str) or ":" not in value:
        return value
    if value.startswith(FROM_SCRIPT):
        missing.append(value.removeprefix(FROM_SCRIPT))
    source, _, attribute = value.rpartition(":")
    source = relocated(source, manifest, folder) if source.endswith(".py") else _MOVED.get(source, source)
    return f"{source}:{attribute}"


def relocated(path: str, manifest: Manifest, folder: str) -> str:
    """Where a recorded path is now: beside the experiment if the whole project has moved, or else unchanged."""
    old, new = manifest.folder, folder
    if is_uri(old) or is_uri(new):  # no code lies beside a bucket, so the project is taken to be where the user is
        here = os.path.normpath(os.path.join(os.getcwd(), os.path.relpath(path, manifest.launch_dir)))
        return here if not os.path.exists(path) and os.path.exists(here) else path
    while os.path.basename(old) == os.path.basename(new) and old != new:
        old, new = os.path.dirname(old), os.path.dirname(new)
    beside = os.path.normpath(os.path.join(new, os.path.relpath(path, old)))
    has_moved_along = os.path.commonpath([path, old]) == old or not os.path.exists(path)
    return beside if has_moved_along and os.path.exists(beside) else path
