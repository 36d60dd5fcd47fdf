"""What looks wrong with an experiment, each in a sentence or two with its numbers and what to do."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.analysis.interventions import first_since_change
from tuner.analysis.parameters import Parameter, ParameterData
from tuner.analysis.results import Results
from tuner.common.values import is_number
from tuner.diagnostics.bounds import POPULATIONS, at_bounds
from tuner.diagnostics.early_results import judged_too_early
from tuner.diagnostics.scope import better_before_the_end
from tuner.diagnostics.widening import how_to_widen
from tuner.model.decision import Action
from tuner.model.events import TrialExploited, TrialReported
from tuner.model.length import is_verdict, was_stopped_early
from tuner.model.objective import show_value
from tuner.model.trial import FINISHED, Status, TrialState
from tuner.space.domains import Choice, Grid

_LEVEL_FROM_TRIALS = 20
_NEGLIGIBLE = 0.01  # of the way from the median trial to the best
_SMALL = 0.02  # of what is left to gain


def findings_of(results: Results) -> list[str]:
    state = results.state
    findings = [*_shared_failure(results), *_diverged(state.trials, state.objective.scope)]
    if results.design:  # a rerun searches nothing, and stops nothing early
        return findings
    findings += _idle_scheduler(results)
    kind = results.scheduler.get("type")
    if kind in ("asha", "hyperband", "median"):
        findings += judged_too_early(results)
    if results.ranking:
        findings += better_before_the_end(results)
        if len(state.objective) == 1 and kind not in POPULATIONS:
            data = results.parameter_data()
            findings += [*_at_bounds(results), *_outside_the_space(results, data)]
            findings += _levelled_off(results, data)
    elif state.objective and state.count(Status.TERMINATED):
        findings.append(results.why_no_best(state.objective))
    return findings


def _shared_failure(results: Results) -> Iterator[str]:
    failed = results.state.by_status[Status.ERROR].values()
    alike: dict[str, list[TrialState]] = defaultdict(list)
    for trial in sorted(failed, key=lambda trial: trial.number):
        alike[re.sub(r"0x[0-9a-f]+|\d[\d.e+-]*", "#", trial.stop_detail or "")].append(trial)
    group = max(alike.values(), key=len, default=[])
    if len(group) > 1 and 2 * len(group) > len(failed):
        is_all = len(group) == len(failed)
        share = f"All {len(group)} failures" if is_all else f"Most failures, {len(group)} of {len(failed)},"
        survivors = list(results.state.by_status[Status.TERMINATED])
        regions = (_region_of(each, [trial.number for trial in group], survivors) for each in results.parameters)
        region = next(filter(None, regions), None) if len(group) > 2 and len(survivors) > 2 else None
        where = f" They all have {region}, and no trial that finished does." if region else ""
        yield f"{share} share one error: {str(group[0].stop_detail).rstrip('.')}.{where} See {group[0]}'s traceback."
    elif failed:
        first = next(iter(alike.values()))[0]
        yield f"{len(failed)} of {len(results.state.trials)} trials failed. See {first}'s traceback."


def _region_of(parameter: Parameter, inside: Sequence[int], outside: Sequence[int]) -> str | None:
    """A condition on one parameter that holds for all of some trials, and for none of the others."""
    if not all(trial in parameter.values for trial in inside):
        return None
    labels = {parameter.labels[trial] for trial in inside}
    others = [trial for trial in outside if trial in parameter.values]
    if len(labels) == 1 and not labels & {parameter.labels[trial] for trial in others}:
        return f"{parameter.name} = {labels.pop()}"
    if parameter.is_numeric and others:
        theirs, rest = ([parameter.values[trial] for trial in group] for group in (inside, others))
        if min(theirs) > max(rest):
            return f"{parameter.name} of {show_value(min(theirs))} or more"
        if max(theirs) < min(rest):
            return f"{parameter.name} of {show_value(max(theirs))} or less"
    return None


def _diverged(trials: Sequence[TrialState], scope: str) -> Iterator[str]:
    if diverged := [trial for trial in trials if trial.has_diverged]:
        yield (
            f"{len(diverged)} of {len(trials)} trials ended on NaN or infinity, {diverged[0]} first. "
            f"{'They count by their best before that' if scope == 'all' else 'They rank last'}; "
            "narrow the range that makes them diverge."
        )


def _idle_scheduler(results: Results) -> Iterator[str]:
    spec, state = results.scheduler, results.state
    first = first_since_change(state)  # earlier trials may have had another scheduler
    finished = [trial for trial in state.by_status[Status.TERMINATED].values() if trial.number >= first]
    if spec.get("type", "fifo") == "fifo" or not finished or (len(finished) < 10 and not state.is_complete):
        return
    longest = state.longest
    if not longest:  # another finding says that nothing was reported
        return
    if longest > 1 and any(
        is_verdict(trial.stop_reason, trial.stop_detail) or trial.extension for trial in state.trials
    ):
        return
    if spec["type"] not in POPULATIONS and any(trial.last and trial.last.pauses for trial in state.trials):
        return  # it has held trials back, though it has not ended them
    for event in results.events():
        decision = event.decision if isinstance(event, TrialReported | TrialExploited) else None
        if decision and decision.action is Action.EXPLOIT:
            return
    waits = {name: spec[name] for name in ("grace_period", "burn_in_period", "perturbation_interval") if name in spec}
    late = [name for name, wait in waits.items() if is_number(wait) and wait >= longest]
    if said := next((notice for notice in state.notices if " never acted: " in notice), None):
        why = said.partition(": ")[2]
    elif longest <= 1:
        why = "each trial reported only once, so no stop could save anything. Report after every epoch."
    elif spec["type"] == "auto":
        why = "it stops no trial until three have finished, and then only as far as early results predict final ones."
    elif spec.get("time_attr") != "training_iteration" and not _was_reported(spec.get("time_attr"), state.trials):
        why = f"no trial reported its time_attr, {spec['time_attr']!r}."
    elif late and spec.get("time_attr") == "training_iteration":
        why = f"its {late[0]} is {waits[late[0]]:g}, and no trial went past iteration {longest}. Lower it."
    else:
        why = f"none of the {len(state.trials) - first} trials fell behind at a point where it could be stopped."
    yield f"The scheduler, {spec['type']}, never acted: {why}"


def _was_reported(name: Any, trials: Sequence[TrialState]) -> bool:
    return name is None or "/" in str(name) or any(name in trial.view.last_result for trial in trials)


def _at_bounds(results: Results) -> Iterator[str]:
    for each in at_bounds(results):
        advice = how_to_widen(results, each)
        lead = "To go on in a wider one" + (", once it has ended" if results.writer else "")
        yield (
            f"The best {each.parameter.name}, {show_value(each.best)}, sits at the {each.side} bound of its range, "
            f"{show_value(each.bound)}. Better values may lie beyond: widen it if you can."
            + ("" if not advice else f" {lead}: {advice}" if advice.command else f" {advice}")
        )


def _outside_the_space(results: Results, data: ParameterData) -> Iterator[str]:
    best = data.ranking[0].trial
    for parameter in data.parameters if best.number < first_since_change(results.state) and not best.extension else ():
        value, domains = parameter.values.get(best.number), parameter.domains
        if value is not None and domains and not parameter.branch and not any(_may_give(d, value) for d in domains):
            yield (
                f"The best trial, {best}, is from before the search changed. Its {parameter.name}, "
                f"{show_value(value)}, is outside today's {domains[0]!r}, so no new trial will have it."
            )


def _may_give(domain: Any, value: Any) -> bool:
    if isinstance(domain, Choice | Grid):
        return any(not isinstance(each, int | float | str | None) or each == value for each in domain.options)
    return value in domain


def _levelled_off(results: Results, data: ParameterData) -> Iterator[str]:
    """Of the trials of today's search. One that was extended owes its value to that, and not to the search."""
    first = first_since_change(results.state)
    drawn = (each for each in data.ranking if each.trial.number >= first and not each.trial.extension)
    ranking = sorted((each for each in drawn if each.trial.status in FINISHED), key=lambda each: each.trial.number)
    if len(ranking) < _LEVEL_FROM_TRIALS:
        return
    scores = [each.scores[0] for each in ranking]
    best = min(scores)
    # A loss may still fall by decades, and an accuracy's error too, when the first trials dwarf the gain.
    left = min(abs(best - limit) for limit in ((0,) if data.objective.modes[0] == "min" else (0, -1, -100)))
    margin = min(_NEGLIGIBLE * (statistics.median(scores[: _LEVEL_FROM_TRIALS // 2]) - best), _SMALL * left)
    reached = next(index for index, score in enumerate(scores) if score <= best + margin)
    since, show = len(scores) - reached - 1, data.objective.show
    if 2 * since < len(scores):
        return
    longest = results.standings.longest
    stops = [each.trial.iteration for each in ranking if was_stopped_early(each.trial, longest)]
    early = [iteration for iteration in stops if 2 * iteration <= longest]
    if 2 * len(early) > len(ranking):
        grace = results.scheduler.get("grace_period")
        fix = f"Raise the scheduler's grace_period, now {grace:g}" if is_number(grace) else "Give them a grace period"
        yield (
            f"No trial has clearly beaten {ranking[reached].trial}, but {len(early)} of {len(ranking)} were stopped by "
            f"iteration {max(early)} of {longest}, so configs that start slowly had no chance. {fix}, to find out."
        )
    else:
        yield (
            f"The search has levelled off: {data.metric} was {show(scores[reached])} by {ranking[reached].trial}, "
            f"and the {since} trials since have reached {show(best)}. More of the same is unlikely to pay; "
            "change the space or the model."
        )
