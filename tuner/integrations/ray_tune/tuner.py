"""Ray Tune's two other ways to launch: `Tuner` and `run_experiments`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tuner.analysis import load
from tuner.errors import InputError, TunerError, brief
from tuner.execution import import_by_name
from tuner.execution.trainable import bound, registered
from tuner.integrations.ray_tune.configs import RunConfig, TuneConfig
from tuner.integrations.ray_tune.results import ResultGrid
from tuner.launch import check, run
from tuner.model.trial import Trial
from tuner.storage.locations import store_at

# Ray Tune runs every sample, even of a space that has fewer configs.
_DEFAULT_SEARCHER = {"type": "auto", "run_all_samples": True}


class Tuner:
    """Runs an experiment with the arguments of Ray Tune's `Tuner`. `param_space` is the `config` of `run()`."""

    def __init__(
        self,
        trainable: Any = None,
        *,
        param_space: Mapping[str, Any] | None = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        settings = {**_fields("tune_config", tune_config), **_fields("run_config", run_config)}
        settings.update(_fields("failure_config", settings.pop("failure_config", None)))
        settings.setdefault("search_alg", _DEFAULT_SEARCHER)
        if getattr(settings.get("checkpoint_config"), "checkpoint_at_end", None) is None:
            settings["checkpoint_at_end"] = _can_save(trainable)
        self._settings = {"trainable": trainable, "config": param_space, **settings}
        self._results: ResultGrid | None = None

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        trainable: Any = None,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: Mapping[str, Any] | None = None,
        storage_filesystem: Any = None,
        **settings: Any,
    ) -> Tuner:
        """Return a `Tuner` whose `fit` resumes the experiment at `path`.

        No code is pickled in the folder. So give the trainable again, and any other code of the experiment as `run()`
        takes it, such as `stop=`, `scheduler=` or `callbacks=`.
        """
        store = store_at(path)
        store.read_manifest()
        folder = store.location
        if not resume_unfinished:
            raise InputError(
                "must be true. To read the results as they are, use get_results().", ("resume_unfinished",)
            )
        tuner = cls.__new__(cls)
        tuner._results = None
        tuner._settings = {
            "trainable": trainable, "config": param_space, "storage_filesystem": storage_filesystem,
            "storage_path": os.path.dirname(folder), "name": os.path.basename(folder), "resume": True,
            "resume_errored": resume_errored, "restart_errored": restart_errored, **settings,
        }  # fmt: skip
        return tuner

    @classmethod
    def can_restore(cls, path: str | os.PathLike[str], storage_filesystem: Any = None) -> bool:
        """Return whether the folder holds an experiment.

        A damaged experiment counts, so that the damage is reported and the experiment is not replaced.
        """
        if storage_filesystem is not None:
            raise InputError("is not supported. Give a folder, or a URI such as s3://...", ("storage_filesystem",))
        return store_at(path).exists()

    def fit(self) -> ResultGrid:
        """Run the experiment, and return its results. Failed trials raise nothing, but are listed in `errors`."""
        settings: dict[str, Any] = {"raise_on_failed_trial": False, **self._settings}
        self._results = ResultGrid(run(**settings))
        return self._results

    def get_results(self) -> ResultGrid:
        """Return the results of `fit`. After `restore`, return the results that the folder holds."""
        if self._results is not None:
            return self._results
        if not self._settings.get("resume"):
            raise TunerError("There are no results yet. Call fit() first, or use Tuner.restore(path).")
        return ResultGrid(load(os.path.join(self._settings["storage_path"], self._settings["name"])))


def _can_save(trainable: Any) -> bool:
    if isinstance(trainable, str) and ":" not in trainable:
        trainable = registered(trainable)
    loaded = import_by_name.load(trainable) if isinstance(trainable, str) else trainable
    return callable(loaded) and bound(loaded).can_save


def _fields(name: str, config: Any) -> dict[str, Any]:
    if config is not None and not hasattr(config, "__dataclass_fields__"):
        raise InputError(f"must be a {name.title().replace('_', '')}, got {brief(config)}.", (name,))
    return {key: value for key, value in (vars(config) if config else {}).items() if value is not None}


def run_experiments(experiments: Mapping[str, Mapping[str, Any]], **shared: Any) -> list[Trial]:
    """Run several experiments, one after another, and return the trials of all of them.

    `experiments` has the form `{name: {"run": trainable, **settings}}`. Further keywords are settings for every
    experiment. All experiments are checked before the first one starts.
    """
    if not isinstance(experiments, Mapping) or not all(isinstance(each, Mapping) for each in experiments.values()):
        raise InputError(f'must be like {{"name": {{"run": train, ...}}}}, got {brief(experiments)}.', ("experiments",))
    if shared.pop("concurrent", False) and len(experiments) > 1:
        raise InputError("must be false. To run experiments side by side, launch each in a process.", ("concurrent",))
    plans = [_settings_of(name, {**shared, **spec}) for name, spec in experiments.items()]
    for settings in plans:
        check(settings, os.getcwd())
    return [trial for settings in plans for trial in run(**settings).trials]


def _settings_of(name: str, spec: dict[str, Any]) -> dict[str, Any]:
    if "env" in spec:
        spec["config"] = {"env": spec.pop("env"), **(spec.get("config") or {})}
    return {"name": name, "trainable": spec.pop("run", None), "search_alg": _DEFAULT_SEARCHER, **spec}
