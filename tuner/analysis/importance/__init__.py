"""How much each parameter matters: its total effect on a model of the metric at full length, interactions included.

Total effects are estimated as in Jansen (1999), "Analysis of variance designs for model output".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.analysis.importance.inputs import Input, inputs_of
from tuner.analysis.importance.model import Observations, RungProcess
from tuner.analysis.importance.rungs import MIN_TRIALS, rungs_of
from tuner.analysis.parameters import parameters_of
from tuner.analysis.results import Results
from tuner.errors import TunerError, warn
from tuner.model.objective import Objective
from tuner.search.surrogates.blas import single_threaded
from tuner.search.surrogates.cube import Array
from tuner.text import counted

_BATCHES, _BATCH_SIZE = 8, 250  # of pairs of configs; batches bound the memory
_TRIALS_PER_INPUT = 3
_LEAST_EXPLAINED = 0.25


class Importance(NamedTuple):
    shares: dict[str, float]  # largest first; empty where there are too few trials
    notes: list[str]  # which trials and which length of training it rests on, and what was left out
    doubt: str | None  # why there is too little evidence, if so


def importance_of(results: Results, metric: str | None = None) -> Importance:
    """With too little data it does not raise, but says so in `doubt`."""
    if not metric and not results.manifest.metric:
        return Importance({}, [], "This experiment has no metric. Importance needs the name of one.")
    objective = _objective(results, metric)
    name, rungs = objective.metrics[0], rungs_of(results, objective)
    if len(rungs.trials) < MIN_TRIALS:
        too_few = f"Importance needs at least {MIN_TRIALS} trials with a finite {name!r} that can be compared"
        return Importance({}, rungs.notes, f"{too_few}, and there are {len(rungs.trials)}. Run more.")
    parameters = parameters_of(results.manifest, rungs.trials, rungs.configs)
    inputs, notes = inputs_of(parameters, [trial.number for trial in rungs.trials])
    shares, notes = {each.name: 0.0 for each in parameters}, [*rungs.notes, *notes]
    if not inputs:
        return Importance(shares, notes, None)
    seen = _observations(rungs.scores)
    if not seen.value.any():
        return Importance(shares, notes, f"Trials of the same length all have the same {name}, so no parameter shows.")
    if wild := len(set(seen.config[seen.is_wild])):
        notes.append(f"Values far beyond the rest, in {counted(wild, 'trial')}, count as the nearest of the rest.")
    with single_threaded(), np.errstate(over="ignore", invalid="ignore"):
        model = RungProcess([each.features(each.column) for each in inputs], [each.degrees for each in inputs], seen)
        effects, errors = _total_effects(model, inputs), model.errors()
    for each, effect in zip(inputs, effects / (effects.sum() or 1), strict=True):
        shares[each.parameter.name] = float(effect)
    shares = dict(sorted(shares.items(), key=lambda item: -item[1]))
    return Importance(shares, notes, _doubt(seen, errors, len(inputs), name))


def checked_importance(results: Results, metric: str | None) -> Importance:
    """For the public methods: too few trials are an error, and any other doubt is a warning."""
    found = importance_of(results, metric)
    if found.doubt and not found.shares:
        results.parameter_data(metric)  # its errors say why no trial has a value, and suggest a metric's name
        raise TunerError(found.doubt)
    if found.doubt:
        warn(found.doubt)
    return found


def _objective(results: Results, metric: str | None) -> Objective:
    metric = metric or results.manifest.metric[0]
    return results.objective_for(metric, None if metric in results.manifest.metric else "min")


def _observations(scores: Array) -> Observations:
    """Clipped, since one wild value would otherwise be all of the variation, and standardised."""
    scores = scores[:, ~np.isnan(scores).all(axis=0)] / 64  # so that what follows cannot overflow
    rung, config = np.nonzero(~np.isnan(scores.T))
    raw, value, spread = scores[config, rung], np.empty(len(rung)), 0.0
    is_wild = np.zeros(len(rung), bool)
    for own in (rung == each for each in range(scores.shape[1])):
        low, high = np.quantile(raw[own], 0.1, method="higher"), np.quantile(raw[own], 0.9, method="lower")
        # An adaptive searcher's later trials are all good, and so are those at a high rung, so neither sets the range.
        high = max(high, np.quantile(raw[own][:20], 0.75, method="lower"))
        spread = max(spread, high - low)
        if spread and own.sum() >= MIN_TRIALS:
            is_wild[own] = (raw[own] < low - 3 * spread) | (raw[own] > high + 3 * spread)
        clipped = np.clip(raw[own], raw[own & ~is_wild].min(), raw[own & ~is_wild].max())
        value[own] = clipped - np.median(clipped)
    value /= np.abs(value).max() or 1
    return Observations(config, rung, value / (value[rung == 0].std() or value.std() or 1), is_wild)


def _total_effects(model: RungProcess, inputs: Sequence[Input]) -> Array:
    """The mean squared change in the prediction when one input of a random config is drawn again."""
    rng, effects = np.random.default_rng(0), np.zeros(len(inputs))
    for _ in range(_BATCHES):
        first, second = ({each: rng.choice(each.draws, _BATCH_SIZE) for each in inputs} for _ in range(2))
        before, swaps = _with_conditions(first), []
        for each in inputs:
            after = _with_conditions({**first, each: second[each]})
            moved = [(i, o) for i, o in enumerate(inputs) if not np.array_equal(before[o], after[o], equal_nan=True)]
            swaps.append({index: other.features(after[other]) for index, other in moved})
        changes = model.changes([each.features(before[each]) for each in inputs], swaps)
        effects += [np.mean(change**2) for change in changes]
    return effects


def _with_conditions(drawn: dict[Input, Array]) -> dict[Input, Array]:
    """NaN where an input is switched off."""
    values: dict[Input, Array] = {}
    for each, own in drawn.items():
        values[each] = each.where_on(own, values[each.parent]) if each.parent else own
    return values


def _doubt(seen: Observations, errors: Array, inputs: int, metric: str) -> str | None:
    configs, at_top = len(set(seen.config)), int(np.count_nonzero(seen.rung == seen.rung.max()))
    advice = "The shares may be far off. Run more trials."
    if configs < _TRIALS_PER_INPUT * (inputs + 1):
        return f"There is too little evidence: {configs} trials for {counted(inputs, 'parameter')}. {advice}"
    # The lowest rung is the only one that is not a selected sample, whose variance would be too small.
    judged = (seen.rung == 0) & ~seen.is_wild
    explained = 1 - np.mean(errors[judged] ** 2) / (seen.value[judged].var() or 1)
    # The kernel was fitted to these same trials, so some is explained by chance: more with more inputs.
    by_chance = 1 - math.exp(-(16 + 5 * inputs) / judged.sum())
    if explained < max(_LEAST_EXPLAINED, by_chance):
        return (
            f"There is too little evidence: the parameters predict only {max(explained, 0):.0%} of the variation in "
            f"{metric} among trials that are held out. {advice}"
        )
    # Noise hides how an effect changes between rungs, so it takes more trials to see that.
    if seen.rung.any() and at_top < (MIN_TRIALS if explained > 0.9 else 2 * MIN_TRIALS):
        return f"There is too little evidence: only {counted(at_top, 'trial')} had the full training. {advice}"
    return None
