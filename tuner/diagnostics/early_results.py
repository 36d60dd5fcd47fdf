"""What an experiment's learning curves say about how far its early results could be trusted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuner.analysis.results import Results
from tuner.model.length import is_at_full_length, was_stopped_early
from tuner.model.objective import WORST
from tuner.search.surrogates.curves import RUNG_FACTOR
from tuner.search.surrogates.forecast import Forecast

_FINISHED_TO_TELL, _WENT_ON_TO_WARN = 3, 10  # trials
_CLOSE, _ROUGH = 0.75, 0.35  # correlations


class Rung(NamedTuple):
    iteration: int
    agreement: float  # the estimated correlation with the final results; of the objective that has the lowest
    reached: int
    went_on: int


class Evidence(NamedTuple):
    rungs: list[Rung]
    finished: int  # trials that were trained in full
    length: int  # their median


def what_was_learned(results: Results) -> Iterator[str]:
    """In the terms of the auto scheduler, whose model this is."""
    rungs, finished, length = _evidence(results, 1)
    if finished < _FINISHED_TO_TELL or not rungs:
        yield f"The scheduler has learned little: that takes {_FINISHED_TO_TELL} full trainings of several iterations."
        return
    yield f"What the scheduler has learned, with {finished} trials trained in full:"
    for rung in rungs:
        compared = _compared(rung, f"iteration {length}")
        yield f"- Results {compared}. Of {rung.reached} trials, {rung.went_on} went on from there."


def judged_too_early(results: Results) -> Iterator[str]:
    """At the iteration where a fixed scheduler left the most trials."""
    state, longest = results.state, results.state.longest
    left = (each for each in state.trials if was_stopped_early(each, longest) or (each.last and each.last.pauses))
    stops = Counter(trial.iteration for trial in left if trial.iteration and trial.scores and WORST not in trial.scores)
    for iteration, count in stops.most_common(1):
        rungs = _evidence(results, iteration).rungs
        if rungs and rungs[0].went_on >= _WENT_ON_TO_WARN and rungs[0].agreement < _ROUGH:
            trusted = (rung for rung in rungs if rung.agreement >= _CLOSE and rung.went_on >= _FINISHED_TO_TELL)
            safe = next((rung.iteration for rung in trusted), None)
            yield (
                f"The scheduler judges too early. It ended {count} trials at iteration {iteration}, but results "
                f"{_compared(rungs[0], 'later iterations')}, so it may have lost the best. Use the scheduler auto"
                + (f", or judge no sooner than iteration {safe}." if safe else ".")
            )


def _compared(rung: Rung, later: str) -> str:
    if rung.agreement >= _ROUGH:
        how = f"ranked configs {'' if rung.agreement >= _CLOSE else 'roughly '}as {later} did"
    elif rung.agreement > -_ROUGH:
        how = f"said little about those at {later}"
    else:
        how = f"favoured configs that did worse at {later}"
    return f"at iteration {rung.iteration} {how} (estimated correlation {rung.agreement:.2f})"


def _evidence(results: Results, first: int) -> Evidence:
    """For rungs from iteration `first` on."""
    trials = results.state.trials
    finished = [
        trial
        for trial in trials
        if is_at_full_length(trial.stop_reason, trial.stop_detail) and trial.scores and WORST not in trial.scores
    ]
    length = sorted(trial.iteration for trial in finished)[len(finished) // 2] if finished else 0
    iterations = [first * RUNG_FACTOR**power for power in range(length.bit_length())]
    iterations = [iteration for iteration in iterations if iteration < length]
    tables = np.full((len(results.state.objective), len(trials), len(iterations) + 1), math.nan)
    counts: Counter[int] = Counter()  # of the rungs that each trial has reached
    for result, _ in results.rows:
        while result.scores and WORST not in result.scores and (rung := counts[result.trial]) < len(iterations):
            if result.iteration < iterations[rung]:
                break
            tables[:, result.trial, rung] = result.scores
            counts[result.trial] += 1
    for trial in finished:
        tables[:, trial.number, -1] = trial.scores
    if not counts:
        return Evidence([], len(finished), length)
    forecasts = [Forecast(table) for table in tables]
    rungs = []
    for index, iteration in enumerate(iterations):
        reached = [trials[number] for number, count in counts.items() if count > index]
        went_on = sum(trial.iteration > iteration for trial in reached)
        if went_on:
            rungs.append(Rung(iteration, min(each.rungs[index].agreement for each in forecasts), len(reached), went_on))
    return Evidence(rungs, len(finished), length)
