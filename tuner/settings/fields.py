"""Every setting of an experiment: the one source of `run()`'s keywords, the YAML keys and the manifest."""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from tuner.common.validators import Validator, checked, flag, list_of, mapping, one_of, seconds, text, whole
from tuner.errors import InputError, UnknownArgumentError, closest
from tuner.execution.command.command import Command, checked_patterns, split
from tuner.execution.optuna_objective import from_optuna, reference_to_objective
from tuner.execution.trainable import ResourceSpec, registered
from tuner.model.hooks import Callback, Stopper
from tuner.model.trial import Trial
from tuner.schedulers import TrialScheduler
from tuner.search import Searcher
from tuner.settings import validators
from tuner.settings.ray_tune_keywords import ALTERNATIVES, translated

Spec = str | Mapping[str, Any]


def _about(check: Validator, doc: str, none_is_off: bool = False) -> dict[str, Any]:
    """`None` means the default, unless it switches the setting off."""
    return {"check": check, "doc": doc, "none_is_off": none_is_off}


@dataclass(frozen=True)
class Settings:
    # fmt: off
    trainable: Callable[..., Any] | str | None = field(default=None, metadata=_about(
        validators.anything, "A function or `Trainable` class, or its name as `file.py:name` or `module:name`."))
    _: KW_ONLY
    command: str | Sequence[str] | None = field(default=None, metadata=_about(
        split, "A program to tune instead of a `trainable`, with `{name}` for each value. No shell is used."))
    optuna_objective: Callable[..., Any] | str | None = field(default=None, metadata=_about(
        validators.code, "An Optuna `objective(trial)` to tune instead of a `trainable`, as `from_optuna` would."))
    metric_patterns: Mapping[str, str] | None = field(default=None, metadata=_about(
        checked_patterns, "For each metric, a regular expression that finds it in the `command`'s output."))
    config: Mapping[str, Any] = field(default_factory=dict, metadata=_about(
        validators.config, "Constants and domains, nested in dicts and lists."))
    metric: str | Sequence[str] | None = field(default=None, metadata=_about(
        validators.metrics, "What to optimise; a list for several objectives. `a/b` finds a flat or a nested key."))
    mode: str | Sequence[str] | None = field(default=None, metadata=_about(
        validators.modes, "`min` or `max`; a list for several objectives."))
    scope: Literal["last", "all"] = field(default="last", metadata=_about(
        one_of("last", "all"), "A trial counts by its `last` value of the metric, or by the best of `all` its values."))
    num_samples: int = field(default=1, metadata=_about(
        whole(1, unlimited=True),
        "Configs for each grid cell. -1 goes on until `time_budget_s` or a stopper ends the experiment."))
    search_alg: Searcher | Spec = field(default="auto", metadata=_about(
        validators.anything, "A name, `{type: name, **arguments}`, `module:Class`, or an instance."))
    scheduler: TrialScheduler | Spec = field(default="fifo", metadata=_about(
        validators.anything, "A name, `{type: name, **arguments}`, `module:Class`, or an instance."))
    stop: Mapping[str, float] | Callable[[str, dict[str, Any]], bool] | Stopper | str | None = field(
        default=None, metadata=_about(
            validators.stop,
            "Ends a trial: a dict (when any `result[key] >= value`), a function `(trial_id, result)` or a `Stopper`.",
            none_is_off=True))
    time_budget_s: float | datetime.timedelta | None = field(default=None, metadata=_about(
        seconds, "Seconds for the whole experiment, summed over resumes.", none_is_off=True))
    cost: str | Literal[False] | None = field(default=None, metadata=_about(
        validators.name_or_false,
        "A reported value that adds up over a trial, which `auto` and `gp` spend sparingly. By default, "
        "`time_total_s` if there is a `time_budget_s`; `False` for none.",
        none_is_off=True))
    trial_timeout_s: float | datetime.timedelta | None = field(default=None, metadata=_about(
        seconds, "Seconds that one trial may run before it is ended as an error.", none_is_off=True))
    resources_per_trial: ResourceSpec | None = field(default=None, metadata=_about(
        validators.resources,
        "`cpu` (1 unless given), `gpu`, `memory` in bytes and `custom_resources`; or a list of such bundles."))
    max_concurrent_trials: int | None = field(default=None, metadata=_about(
        validators.concurrency, "The most trials at once; by default, all that fit.", none_is_off=True))
    name: str | None = field(default=None, metadata=_about(
        validators.folder_name, "The experiment's folder within `storage_path`; by default, made from the time."))
    storage_path: str | os.PathLike[str] | None = field(default=None, metadata=_about(
        validators.folder, "The folder or bucket URI where experiments are kept; by default, `./tuner_results`."))
    local_dir: str | os.PathLike[str] | None = field(default=None, metadata=_about(
        validators.folder, "Another name for `storage_path`."))
    resume: bool | Literal["auto"] = field(default=False, metadata=_about(
        validators.flag_or_auto, "Go on with the experiment of this name; `auto` starts it if it is not there."))
    allow_changes: bool = field(default=False, metadata=_about(
        flag, "Let a resume change `config`, `search_alg` and `scheduler`."))
    resume_errored: bool = field(default=False, metadata=_about(
        flag, "On a resume, also retry the trials that failed."))
    restart_errored: bool = field(default=False, metadata=_about(
        flag, "Likewise, but from the start and not from their checkpoints."))
    seed: int | None = field(default=None, metadata=_about(
        whole(0), "The source of all randomness; by default, drawn and recorded."))
    max_failures: int = field(default=0, metadata=_about(
        whole(0, unlimited=True), "Retries for each trial, from its last checkpoint; -1 has no limit."))
    fail_fast: bool = field(default=False, metadata=_about(
        flag, "Stop, resumably, at the first trial that fails for good."))
    max_initial_failures: int | None = field(default=5, metadata=_about(
        whole(1),
        "Stop, resumably, if this many trials fail before any result, or end with `metric` or its pattern wrong.",
        none_is_off=True))
    max_consecutive_failures: int | None = field(default=None, metadata=_about(
        whole(1), "Stop, resumably, once this many trials in a row have failed for good.", none_is_off=True))
    raise_on_failed_trial: bool | None = field(default=None, metadata=_about(
        flag, "Raise `TunerError` if any trial failed, or never; by default, if none succeeded.",
        none_is_off=True))
    checkpoint_freq: int = field(default=0, metadata=_about(
        whole(0), "Save a class trainable every so many steps."))
    checkpoint_at_end: bool = field(default=False, metadata=_about(
        flag, "Save a class trainable when its trial ends."))
    keep_checkpoints_num: int | None = field(default=None, metadata=_about(
        whole(1), "Keep only this many of each trial's best checkpoints.", none_is_off=True))
    keep_best_checkpoints: int | None = field(default=None, metadata=_about(
        whole(1), "Keep only this many of the experiment's best checkpoints.", none_is_off=True))
    checkpoint_score_attr: str | None = field(default=None, metadata=_about(
        text,
        "Ranks checkpoints; by default, `metric`. For another metric higher is better, unless written `min-name`.",
        none_is_off=True))
    points_to_evaluate: Sequence[Mapping[str, Any]] | None = field(default=None, metadata=_about(
        list_of(mapping), "Configs to try first, within `num_samples`; partial ones are filled in."))
    warm_start: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = field(default=None, metadata=_about(
        validators.folders, "The folders of earlier experiments, for the searcher to learn from.", none_is_off=True))
    constraint: Callable[[dict[str, Any]], bool] | str | None = field(default=None, metadata=_about(
        validators.code, "A function of the config. A config that it refuses costs no trial.", none_is_off=True))
    repeats: int = field(default=1, metadata=_about(
        whole(1), "Trials for each config, under different seeds. Search and ranking use their mean."))
    reuse_actors: bool | Literal["auto"] = field(default="auto", metadata=_about(
        validators.flag_or_auto,
        "`auto` isolates each trial; `True` lets trials share a process; `False` starts an actor for each."))
    executor: Literal["ray", "inline"] = field(default="ray", metadata=_about(
        one_of("ray", "inline"), "`inline` runs trials one by one in this process, for debugging."))
    address: str | None = field(default=None, metadata=_about(
        text, "The Ray cluster to join; by default `RAY_ADDRESS`, or else an embedded Ray.",
        none_is_off=True))
    trial_name_creator: Callable[[Trial], str] | str | None = field(default=None, metadata=_about(
        validators.code,
        "A function of the trial that gives the name to show for it. Ids and folders stay as they are.",
        none_is_off=True))
    callbacks: Sequence[Callback | Spec] | None = field(default=None, metadata=_about(
        list_of(validators.anything),
        "`Callback` objects, or `tensorboard`, `mlflow`, `wandb` or `module:Class`, written like a scheduler.",
        none_is_off=True))
    verbose: int = field(default=1, metadata=_about(
        lambda value: whole(0)(int(value) if isinstance(value, bool) else value),
        "0: only warnings and what trials print. 1: progress. 2: also a line for every result."))
    trial_output: bool = field(default=True, metadata=_about(
        flag, "Show what trials print. It is kept in their `output.log` either way."))
    progress_reporter: Any = field(default=None, metadata=_about(
        validators.anything, "An object whose `report(trials, done)` replaces the progress display.",
        none_is_off=True))
    # fmt: on

    def __post_init__(self) -> None:
        for name, setting in FIELDS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked(name, setting.metadata["check"], value))
        if self.local_dir and self.storage_path not in (None, self.local_dir):
            raise InputError("is another name for storage_path, and the two differ. Give one.", ("local_dir",))

    @property
    def retries_errored(self) -> bool:
        return self.resume_errored or self.restart_errored


FIELDS = {setting.name: setting for setting in dataclasses.fields(Settings)}


def given_settings(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords as settings, without each None that means the default. An unknown keyword is refused."""
    keywords = translated(keywords)
    check_names(keywords)
    if (objective := keywords.pop("optuna_objective", None)) is not None:
        if keywords.get("trainable") is not None or keywords.get("command"):
            raise InputError("is an alternative to trainable and command. Give only one.", ("optuna_objective",))
        wrap = reference_to_objective if isinstance(objective, str) else from_optuna
        keywords["trainable"] = checked("optuna_objective", wrap, objective)
    if isinstance(name := keywords.get("trainable"), str) and ":" not in name:
        keywords["trainable"] = checked("trainable", registered, name)
    if isinstance(command := keywords.get("trainable"), Command) and not keywords.get("command"):
        # In this form the folder can name it.
        patterns = keywords.get("metric_patterns") or command.metric_patterns
        keywords = {**keywords, "trainable": None, "command": command.args, "metric_patterns": patterns}
    return {k: v for k, v in keywords.items() if v is not None or FIELDS[k].metadata["none_is_off"]}


def check_names(names: Iterable[Any]) -> None:
    for name in names:
        if name not in FIELDS:
            guess = closest(name, FIELDS)
            hint = f"Did you mean {guess!r}?" if guess else "If it is a hyperparameter, put it under config."
            raise UnknownArgumentError(f"there is no such setting. {ALTERNATIVES.get(name, hint)}", (str(name),))
