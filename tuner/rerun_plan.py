"""Which configs a rerun trains, under which seeds, and for how long."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.analysis.rerun_design import BASELINE, Candidate, Design
from tuner.analysis.results import Results
from tuner.common.seeds import derived_seed
from tuner.common.values import same
from tuner.errors import InputError, KeyPath, dotted
from tuner.model.events import Extension, StopReason, TrialsExtended
from tuner.model.objective import WORST
from tuner.model.trial import Trial, TrialState
from tuner.rerun_configs import ABSENT, Config, Configs, value_at, with_values
from tuner.schedulers.listed import ListedSchedules
from tuner.search.listed import ListedConfigs
from tuner.space.tree import restore
from tuner.study.stop_rules import COUNTS_STEPS

Schedule = list[tuple[int, Config]]  # each config, with the iterations done when it takes over


class Plan(NamedTuple):
    settings: dict[str, Any]
    seeds: list[int]  # by trial
    design: Design


def plan_rerun(
    old: Results,
    named: Sequence[Trial | str | int],
    top: int | None,
    seeds: int | None,
    baseline: Mapping[str, Any] | None,
    given: Mapping[str, Any],
) -> Plan:
    configs = Configs(old, given.get("config"))
    _forget_idle_extensions(old)
    trials = _chosen(old, named, top, configs if seeds else None)
    own = [[(start, configs.with_objects(config)) for start, config in _schedule_of(old, each)] for each in trials]
    schedules = _with_given(_as_long_as_extended(trials, own, configs), configs.given)
    candidates = [_candidate(old, *each) for each in zip(trials, own, schedules, strict=True)]
    if baseline is not None:
        schedules.append(_edited(schedules[0], configs.baseline_values(baseline, schedules[0][0][1])))
        candidates.append(Candidate(BASELINE))
    is_define_by_run = any(trial.asked for trial in trials)
    if not is_define_by_run:
        _require_same_keys(candidates, schedules)
    configs.require_objects(schedules)
    notes = list(_notes(candidates, schedules))
    repeats = seeds or 1
    if seeds:
        fresh = _fresh_seeds(old, given["seed"], seeds)
        trial_seeds = fresh * len(schedules)
        if places := {dotted(path) for each in schedules for path in configs.seeds_in(each[0][1])}:
            notes.append(f"The config's {' and '.join(sorted(places))} took each fresh seed.")
            schedules = [
                _edited(each, dict.fromkeys(configs.seeds_in(each[0][1]), seed)) for each in schedules for seed in fresh
            ]
            repeats = 1  # repeats share a config
    else:
        trial_seeds = [trial.view.seed for trial in (*trials, trials[0])][: len(schedules)]
    firsts = [each[0][1] for each in schedules]
    settings: dict[str, Any] = {"num_samples": len(firsts), "repeats": repeats}
    if is_define_by_run:
        settings.update(config={}, search_alg="random", points_to_evaluate=firsts)
    else:
        space, rows = configs.space_of(firsts)
        settings.update(config=space, search_alg=ListedConfigs(rows))
    settings["stop"] = _full_length(old, trials)
    if any(len(each) > 1 for each in schedules):
        settings["scheduler"] = ListedSchedules([_changes_in(each) for each in schedules for _ in range(repeats)])
    if any(trial.extension for trial in trials):
        settings["trial_timeout_s"] = None  # it was meant for shorter trials
    return Plan(settings, trial_seeds, Design(old.location, candidates, seeds, notes))


def _forget_idle_extensions(old: Results) -> None:
    """An extension that failed or returned before its first step has no part in the trial's value."""
    trained: dict[int, Extension] = {}
    for _, event in old.state.interventions:
        for extension in event.extensions if type(event) is TrialsExtended else ():
            if extension.iteration < old.state.trials[extension.trial].iteration:
                trained[extension.trial] = extension
    for trial in old.state.trials:
        trial.extension = trained.get(trial.number)


def _chosen(
    old: Results, named: Sequence[Trial | str | int], top: int | None, reseeded: Configs | None
) -> list[TrialState]:
    """The winner first."""
    trials = [old.find(each) if isinstance(each, Trial) else old.trial_named(str(each)) for each in named]
    if trials and not top:
        return list(dict.fromkeys(trials))
    objective = old.state.objective
    if len(objective) != 1:
        why = "several objectives" if objective else "no metric"
        raise InputError(f"{old.location} has {why}, so no one trial is best. Name the trials to rerun.")
    if not old.ranking:
        raise InputError(f"{old.why_no_best(objective)} Name the trials to rerun.")
    leaders: list[tuple[TrialState, Config]] = []
    for entry in old.ranking:
        # Under fresh seeds, trials that differed only in their seed are one config.
        config = with_values(entry.row.config, dict.fromkeys(reseeded.seeds_in(entry.row.config) if reseeded else ()))
        if not (reseeded and not _was_cloned(old, entry.trial) and any(same(config, each) for _, each in leaders)):
            leaders.append((entry.trial, config))
        if len(leaders) == (top or 1):
            break
    return list(dict.fromkeys([*trials, *(trial for trial, _ in leaders)]))


def _was_cloned(old: Results, trial: TrialState) -> bool:
    """Whether a scheduler gave it other weights, or another config."""
    stints = old.ancestry(trial.view)
    before = [each for each in stints if not trial.extension or each.start < trial.extension.iteration]
    return any(each.trial_id != trial.trial_id or not same(each.config, trial.created.config) for each in before)


def _schedule_of(old: Results, trial: TrialState) -> Schedule:
    if not _was_cloned(old, trial):
        return [(0, trial.extension.config if trial.extension else trial.created.config)]
    return [(stint.start, stint.config) for stint in old.ancestry(trial.view)]


def _as_long_as_extended(trials: list[TrialState], schedules: list[Schedule], configs: Configs) -> list[Schedule]:
    """Where an extension raised a count such as `epochs`, those that had the old count get the new one too."""
    longest = max(trials, key=lambda trial: (bool(trial.extension), trial.iteration))
    for path, new in configs.leaves(longest.extension.config) if longest.extension else ():
        was = value_at(longest.created.config, path)
        if type(was) is type(new) is int and new > was and "batch" not in str(path[-1]):
            schedules = [
                [(start, with_values(c, {path: new}) if same(value_at(c, path), was) else c) for start, c in each]
                for each in schedules
            ]
    return schedules


def _with_given(schedules: list[Schedule], given: Mapping[KeyPath, Any]) -> list[Schedule]:
    """A value for a key that only some of them have fills the gaps. Any other replaces theirs."""
    for path, value in given.items():
        lacks = [path[0] not in each[0][1] for each in schedules]
        schedules = [
            _edited(each, {path: value}) if is_gap or not any(lacks) else each
            for each, is_gap in zip(schedules, lacks, strict=True)
        ]
    return schedules


def _edited(schedule: Schedule, values: Mapping[KeyPath, Any]) -> Schedule:
    steps = [(start, with_values(config, values)) for start, config in schedule]
    return [step for index, step in enumerate(steps) if not index or not same(step[1], steps[index - 1][1])]


def _changes_in(schedule: Schedule) -> Schedule:
    """Only the keys that vary, since the rest is in the trial's config already."""
    first = schedule[0][1]
    varying = {key for _, config in schedule for key in config if not same(config[key], first.get(key, ABSENT))}
    return [(start, {key: value for key, value in config.items() if key in varying}) for start, config in schedule]


def _require_same_keys(candidates: list[Candidate], schedules: list[Schedule]) -> None:
    for (has, theirs), (lacks, own) in itertools.permutations(zip(candidates, schedules, strict=True), 2):
        for key in theirs[0][1]:
            if key not in own[0][1]:
                raise InputError(
                    f"{lacks.name} has no {key}, which {has.name} has, since the search changed between them. "
                    f"Give the value that it trained with: --set config.{key}=VALUE, or config={{{key!r}: ...}}."
                )


def _candidate(old: Results, trial: TrialState, own: Schedule, planned: Schedule) -> Candidate:
    if (
        not trial.scored
        or not trial.scores
        or WORST in trial.scores
        or not same(_edited(own, {}), _edited(planned, {}))
    ):
        return Candidate(trial.trial_id)
    values = old.state.objective.values(trial.scores)
    iteration, caveat = trial.scored.iteration, ""
    if _was_cloned(old, trial):
        end = iteration if old.state.objective.scope == "all" else trial.iteration
        iteration += old.ancestry(trial.view)[-1].end - end
        caveat = "Its weights were trained by several trials, each under a seed of its own."
    elif trial.extension:
        caveat = "It had been extended, and the rerun trained in one go with the extension's config."
    elif trial.attempts > 1:
        caveat = "It had gone on from a checkpoint, which seeds the random generators anew."
    return Candidate(trial.trial_id, values, iteration, caveat)


def _notes(candidates: list[Candidate], schedules: list[Schedule]) -> Iterator[str]:
    if replayed := [each.name for each, schedule in zip(candidates, schedules, strict=True) if len(schedule) > 1]:
        yield f"The schedule of configs that PBT found was replayed for {', '.join(replayed)}."
    if candidates[-1].name == BASELINE and same(schedules[0], schedules[-1]):
        yield f"The baseline has the same config as {candidates[0].name}."


def _fresh_seeds(old: Results, seed: int, count: int) -> list[int]:
    used, fresh = {trial.view.seed for trial in old.state.trials}, dict[int, None]()
    draws = (derived_seed(seed, "rerun", index) for index in itertools.count())
    while len(fresh) < count:
        if (drawn := next(draws)) not in used:
            fresh[drawn] = None
    return list(fresh)


def _full_length(old: Results, trials: list[TrialState]) -> dict[str, float] | None:
    """The limits that end a trial where the winner's training ended, or would have without early stopping."""
    extended = max((each for each in trials if each.extension), key=lambda each: each.iteration, default=None)
    model = extended or trials[0]
    stop = model.extension.stop if model.extension else restore(old.manifest.settings.get("stop"), [])
    limits = dict(stop) if isinstance(stop, dict) else {}
    scheduler = old.scheduler
    if not extended and scheduler.get("max_t") and scheduler.get("stop_last_trials", True):
        name = scheduler.get("time_attr", "training_iteration")
        limits[name] = min(limits.get(name, scheduler["max_t"]), scheduler["max_t"])
    has_finished = model.stop_reason is StopReason.COMPLETED
    if _was_cloned(old, model) and not has_finished:  # its weights may be older or younger than the trial
        length = old.ancestry(model.view)[-1].end
        if old.state.objective.scope == "last":
            return {**limits, "training_iteration": length - model.iteration + _steps_of(old, model)}
        return {**limits, "training_iteration": max(length, _steps_of(old, model))}
    if has_finished or any(map(COUNTS_STEPS.search, limits)):
        return limits or None
    # What ended it is not there in a rerun: a stopper, the time budget, a scheduler's verdict or the user.
    is_own_end = model.stop_reason is StopReason.STOP_CONDITION and not isinstance(stop, dict)
    if not extended and not is_own_end:
        if any(trial.stop_reason is StopReason.COMPLETED for trial in old.state.trials):
            return limits or None
        model = max(old.state.trials, key=lambda trial: (not trial.extension, trial.iteration))
    return {**limits, "training_iteration": _steps_of(old, model)} if model.iteration else limits or None


def _steps_of(old: Results, trial: TrialState) -> int:
    """Its iterations, without the closing reports that came after its loop."""
    left_to_return = {r.iteration for r, _ in old.rows if r.trial == trial.number and r.call_site is not None}
    steps = trial.iteration
    while steps - 1 in left_to_return:
        steps -= 1
    return steps
