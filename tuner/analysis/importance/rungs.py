"""The trials' values side by side at a few lengths of training, so that unlike lengths are never compared."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.analysis.interventions import trained_longer
from tuner.analysis.ranking import scores_of
from tuner.analysis.results import Results
from tuner.model.history import Row
from tuner.model.length import is_at_full_length
from tuner.model.objective import WORST, Objective
from tuner.model.trial import Status, TrialState
from tuner.search.surrogates.cube import Array
from tuner.text import counted

MIN_TRIALS = 5
_MAX_RESULTS = 300  # a cost cap, as is the next
_MAX_EARLY_RUNGS = 4
_RUNG_RATIO = 1.5  # lengths that are closer than this say much the same


class _Curve(NamedTuple):
    """What a trial reported with its first config."""

    trial: TrialState
    config: dict[str, Any]
    iterations: list[int]
    scores: list[float]  # what it would count by if it had ended there
    is_full: bool

    def at(self, length: float) -> float:
        """NaN if it has no value there. An infinite length stands for its own full length."""
        if length == math.inf:
            return self.scores[-1] if self.is_full else math.nan
        if not self.iterations[0] <= length <= self.iterations[-1]:
            return math.nan
        return self.scores[bisect.bisect_right(self.iterations, length) - 1]


class Rungs(NamedTuple):
    """A row for each config that is used, and a column for each length. The shares are about the last column."""

    trials: list[TrialState]
    configs: list[dict[str, Any]]
    scores: Array  # lower is better; NaN where a config has none
    notes: list[str]


def rungs_of(results: Results, objective: Objective) -> Rungs:
    curves, notes = _curves_of(results, objective)
    if not curves:
        return Rungs([], [], np.empty((0, 1)), notes)
    lengths = _lengths(curves)
    groups: dict[int, list[_Curve]] = defaultdict(list)
    for curve in curves:
        groups[curve.trial.number // results.repeats].append(curve)
    table = np.array([[_mean([each.at(length) for each in group]) for length in lengths] for group in groups.values()])
    table[np.isinf(table)] = np.nan  # a trial that was not finite for a while, and recovered
    rows = _sample(table)
    firsts = [group[0] for group in groups.values()]
    used = [firsts[row] for row in rows]
    noun = "trial" if results.repeats == 1 else "config"
    notes = [*_basis(curves, lengths, table, rows, noun), *notes]
    if results.repeats > 1:
        notes.append("A config counts once, by the mean of its repeats at each length.")
    if objective.scope == "all":
        notes.append("A trial counts by its best value up to each length.")
    return Rungs([each.trial for each in used], [each.config for each in used], table[rows], notes)


def _curves_of(results: Results, objective: Objective) -> tuple[list[_Curve], list[str]]:
    rows = results.rows_by_trial()
    longer, usual = trained_longer(results.state)
    is_own, curves, diverged, switched = objective == results.state.objective, [], set(), 0
    for trial in results.state.trials:
        if trial.status is Status.ERROR or trial.number not in rows:
            continue
        own = _with_first_config(trial, rows[trial.number])
        is_whole = len(own) == len(rows[trial.number])
        switched += not is_whole and not trial.extension
        is_full = is_whole and _ended_in_full(trial)
        if trial.extension and usual:
            own = own[:usual]
            is_full = len(own) == usual
        scored = [
            (row.result.iteration, scores[0])
            for row in own
            if (scores := row.result.scores if is_own else scores_of(row.result, objective))
        ]
        if scored:
            iterations, values = map(list, zip(*scored, strict=True))
            values = np.minimum.accumulate(values).tolist() if objective.scope == "all" else values
            curves.append(_Curve(trial, own[0].config, iterations, values, is_full))
            if values[-1] == WORST:
                diverged.add(trial.number // results.repeats)
    finite = [curve for curve in curves if curve.trial.number // results.repeats not in diverged]
    left_out = {"that failed": results.state.count(Status.ERROR), "that diverged": len(curves) - len(finite)}
    notes = [f"It leaves out {counted(count, 'trial')} {why}." for why, count in left_out.items() if count]
    if longer:
        notes.append(f"Extended trials count by their values up to iteration {usual}, where the others ended.")
    if switched:
        notes.append(
            f"The scheduler gave {counted(switched, 'trial')} another's weights and a new config. Later values are due "
            "to no one config and are left out, so the shares are about fixed configs, and not about schedules."
        )
    return finite, notes


def _ended_in_full(trial: TrialState) -> bool:
    """A stopper that ends the whole experiment cuts the running trials short."""
    is_cut = (trial.stop_detail or "").endswith("ended the experiment")
    return is_at_full_length(trial.stop_reason, trial.stop_detail) and not is_cut


def _with_first_config(trial: TrialState, rows: list[Row]) -> list[Row]:
    first = rows[0].config
    for index, row in enumerate(rows):
        # An extension has a copy of the config, where a new one under PBT may happen to equal the old.
        if row.config is not first and not (trial.extension and row.config == first):
            return rows[:index]
        if row.result.donated:
            return rows[: index + 1]
    return rows


def _lengths(curves: Sequence[_Curve]) -> list[float]:
    """Where most trials were cut short, and then full length; or, if none is at that, the longest that a few have."""
    ends = sorted(curve.iterations[-1] for curve in curves)
    full = [curve.iterations[-1] for curve in curves if curve.is_full]
    top = max(full) if full else ends[-min(MIN_TRIALS, len(ends))]
    cuts = Counter(curve.iterations[-1] for curve in curves if not curve.is_full and curve.iterations[-1] < top)
    early: list[int] = []
    while cuts and len(early) < _MAX_EARLY_RUNGS:
        near = {low: [end for end in cuts if low <= end < _RUNG_RATIO * low] for low in cuts}
        length = max(near, key=lambda low: (sum(cuts[end] for end in near[low]), -low))
        if sum(cuts.pop(end) for end in near[length]) < max(2, len(full) / 10):
            break
        early.append(length)
    return [*sorted(early), math.inf if full else top]


def _mean(scores: list[float]) -> float:
    known = [score for score in scores if not math.isnan(score)]
    return sum(score / len(known) for score in known) if known else math.nan


def _sample(table: Array) -> Array:
    """Rows that hold at most `_MAX_RESULTS` values, shared evenly among the rungs that trials ended at.

    Half are the earliest trials, since an adaptive searcher's later ones lie close together.
    """
    known, rng = ~np.isnan(table), np.random.default_rng(0)
    last = np.where(known, np.arange(table.shape[1]), -1).max(axis=1)
    strata = sorted((np.flatnonzero(last == rung) for rung in range(table.shape[1])), key=lambda s: known[s].sum())
    rows, budget = [], _MAX_RESULTS
    for index, stratum in enumerate(strata):
        allowance = budget // (len(strata) - index)
        early = np.count_nonzero(known[stratum].sum(axis=1).cumsum() <= allowance // 2)
        order = np.append(stratum[:early], rng.permutation(stratum[early:]))
        rows.append(order[known[order].sum(axis=1).cumsum() <= allowance])
        budget -= known[rows[-1]].sum()
    return np.sort(np.concatenate(rows))


def _basis(curves: Sequence[_Curve], lengths: list[float], table: Array, rows: Array, noun: str) -> Iterator[str]:
    at_top, usable = (int(np.count_nonzero(~np.isnan(each).all(axis=1))) for each in (table[:, -1:], table))
    ends = sorted({curve.iterations[-1] for curve in curves if curve.is_full})
    if not ends:
        yield f"No trial has reached full length, so it is about iteration {lengths[-1]}, from {counted(at_top, noun)}."
    elif ends == [1] and len(lengths) == 1:
        yield f"It rests on {counted(at_top, noun)}."
    else:
        span = f"{ends[0]} to {ends[-1]} iterations" if len(ends) > 1 else counted(ends[0], "iteration")
        yield f"It is about the value at full length ({span}), which {counted(at_top, noun)} reached."
    if len(lengths) > 1:
        yield (
            f"It also uses {counted(usable - at_top, noun)} with less training, compared only at equal lengths "
            f"(iteration {', '.join(map(str, lengths[:-1]))})."
        )
    if usable < len(table):
        yield f"It leaves out {counted(len(table) - usable, noun)} with too little training to compare."
    if len(rows) < usable:
        yield f"The model is fitted to a sample of {len(rows)} of the {usable:,} {noun}s."
