"""Plans an extension, or refuses it: which finished trials continue, from which checkpoint, and how far."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tuner.analysis.results import Results
from tuner.common.keys import flatten
from tuner.common.validators import checked, mapping, whole
from tuner.common.values import is_number, placeholder_in, same
from tuner.diagnostics.commands import Commands
from tuner.errors import InputError, KeyPath, TunerError, closest
from tuner.model.events import Extension, StopReason
from tuner.model.length import is_verdict
from tuner.model.objective import number_in
from tuner.model.repeats import repeats_of
from tuner.model.trial import FINISHED, RestartPoint, Trial, TrialState
from tuner.settings.stored import FROM_SCRIPT, name_code
from tuner.space.grid import GridIndex
from tuner.space.space import Space
from tuner.space.tree import normalise
from tuner.study.core import StudyCore
from tuner.study.stop_rules import COUNTS_STEPS

Trials = Trial | str | Sequence[Trial | str] | None
_FULL_LENGTH = (StopReason.COMPLETED, StopReason.STOP_CONDITION, StopReason.SCHEDULER)


class ExtensionRequest(NamedTuple):
    trials: Trials
    top: int | None
    config: Mapping[str, Any] | None
    objects: Mapping[str, Any] = {}  # those of the search's config, by the journal's names


def plan_extensions(study: StudyCore, request: ExtensionRequest) -> list[Extension]:
    overrides, stop = _overrides(study, request.config), study.experiment.settings.stop
    extensions = []
    for trial in _chosen(study, request):
        point = _starting_point(study, trial)
        before = trial.extension.config if trial.extension else point.config
        config = _merged(before, overrides, ("config",))
        if missing := placeholder_in(config):
            raise InputError(
                f"The config of trial {trial} holds {missing!r}, which its folder cannot name. Give the search's "
                "config again, with the new values, from Python: tuner.extend(path, config={**space, 'epochs': 27})."
            )
        if stop is None:
            limits = _default_limits(study, trial, [] if same(before, config) else list(flatten(overrides)))
        else:
            limits = dict(stop) if isinstance(stop, Mapping) else name_code(stop, study.manifest.launch_dir)
        _refuse_if_reached(trial, limits)
        extensions.append(Extension(trial.number, point.key, point.iteration, config, limits))
    return extensions


def _chosen(study: StudyCore, request: ExtensionRequest) -> list[TrialState]:
    results = Results(study.manifest, study.store.read_journal(), study.store.files, study.state)
    named = [request.trials] if isinstance(request.trials, Trial | str | int) else list(request.trials or ())
    if named and request.top is not None:
        raise InputError("Give trials or top, and not both.")
    if named:
        trials = list({results.find(t) if isinstance(t, Trial) else results.trial_named(str(t)): None for t in named})
    else:
        count = 1 if request.top is None else checked("top", whole(1), request.top)
        if len(study.state.objective) != 1:
            raise InputError("This experiment has no one metric by which a trial is best. Name the trials.")
        if not results.ranking:
            raise TunerError(results.why_no_best(study.state.objective))
        groups = (repeats_of(e.trial, study.state.trials, results.repeats) for e in results.ranking[:count])
        trials = [trial for trial in itertools.chain(*groups) if trial.error is None]
    if waiting := [trial for trial in trials if trial.status not in FINISHED and not trial.extension]:
        raise InputError(f"Trial {waiting[0]} has not finished. Resume the experiment first, or name other trials.")
    return trials


def _starting_point(study: StudyCore, trial: TrialState) -> RestartPoint:
    """Its latest checkpoint; but not one from after its loop, which may hold only the finished model."""
    points = [point for point in trial.checkpoints.values() if study.store.files.exists(point.key)]
    if not points:
        had_one = trial.checkpoints or any(
            getattr(event, "checkpoint", None) and getattr(event, "trial", None) == trial.number
            for event in study.store.read_journal().events(study.state.info.objects)
        )
        advice = Commands(study.manifest, study.store.location).retrain(trial.trial_id)
        why = "its checkpoints are missing from the folder" if trial.checkpoints else "retention has removed them"
        raise InputError(
            f"Trial {trial} has no checkpoint to go on from: {why if had_one else 'it never gave one'}. Nothing was "
            f"run. To train its config from the start: {advice}"
        )
    before = points[-2] if len(points) > 1 else None
    if before and before.last and before.last.call_site is not None and before.iteration > _extended_at(trial):
        return before
    return points[-1]


def _extended_at(trial: TrialState) -> int:
    return trial.extension.iteration if trial.extension else 0


def _overrides(study: StudyCore, config: Mapping[str, Any] | None) -> dict[str, Any]:
    place = f"extension{len(study.state.interventions)}"
    tree = normalise(dict(checked("config", mapping, config or {})), study.experiment.objects, (place,))
    if GridIndex(tree).size > 1 or len(space := Space(GridIndex(tree).tree_of(0))) or space.is_computed:
        raise InputError("must hold plain values for the trials to go on with, and no domain.", ("config",))
    return space.decode([])


def _merged(config: Any, overrides: Any, path: KeyPath) -> Any:
    if type(config) is not dict or type(overrides) is not dict:
        return overrides
    for key in overrides:
        if key not in config and (guess := closest(key, config, 0.75)):
            raise InputError(f"is not in the trial's config. Did you mean {guess!r}?", (*path, key))
    return {**config, **{key: _merged(config.get(key), item, (*path, key)) for key, item in overrides.items()}}


def _default_limits(study: StudyCore, trial: TrialState, changed: list[str]) -> Any:
    """The limits that the trial had. A changed config may set a new length, so then the limits on length go."""
    stop, scheduler = (study.manifest.settings.get(name) for name in ("stop", "scheduler"))
    if trial.extension:
        stop = trial.extension.stop
    elif isinstance(scheduler, dict) and is_number(scheduler.get("max_t")) and not isinstance(stop, str):
        stop = {scheduler.get("time_attr", "training_iteration"): scheduler["max_t"], **(stop or {})}
    is_class = bool(study.experiment.trainable and study.experiment.trainable.is_class)
    if any(not is_class or COUNTS_STEPS.search(str(name)) for name in changed):
        kept = stop.items() if isinstance(stop, dict) else ()
        return {name: limit for name, limit in kept if not COUNTS_STEPS.search(name) and name != "time_total_s"}
    was_cut_short = is_verdict(trial.stop_reason, trial.stop_detail) or trial.stop_reason not in _FULL_LENGTH
    if not was_cut_short or (isinstance(stop, str) and stop.startswith(FROM_SCRIPT)):
        raise InputError(
            f"Nothing says how far trial {trial} should go beyond iteration {trial.iteration}. Give a config value "
            "that its loop reads, as in config.epochs=27, or a limit, as in stop.training_iteration=27."
        )
    return stop


def _refuse_if_reached(trial: TrialState, limits: Any) -> None:
    if not isinstance(limits, dict) or not trial.last:
        return
    for name, limit in limits.items():
        if (value := number_in(trial.last, name)) is not None and value >= limit:
            raise InputError(
                f"Trial {trial} has {name} {value:g} already, so the limit of {limit:g} would end it at once. "
                "Give a higher one as stop; iterations go on counting."
            )


def missing_code(study: StudyCore, trial: TrialState) -> str | None:
    """What an unfinished trial needs and this run lacks, after a changed space or an extension by a script."""
    if not trial.extension and not study.manifest.change:
        return None
    stop = trial.extension.stop if trial.extension else None
    if isinstance(stop, str) and stop.startswith(FROM_SCRIPT):
        return f"its stop, {stop.removeprefix(FROM_SCRIPT)}"
    missing = placeholder_in(trial.extension.config if trial.extension else trial.current_config)
    return repr(missing) if missing else None
