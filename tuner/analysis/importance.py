"""How much each parameter matters: its total effect on a model of the metric, interactions included."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import GradientBoostingRegressor

from tuner.analysis.parameters import Parameter, Survey
from tuner.errors import TunerError

MIN_TRIALS = 5
_MAX_ROWS = 2_000
_MAX_CATEGORIES = 30
_SHUFFLED_ROWS = 4_000


def importance(survey: Survey) -> dict[str, float]:
    if len(survey.standings) < MIN_TRIALS:
        raise TunerError(
            f"Importance needs at least {MIN_TRIALS} trials with a finite {survey.metric!r}, and there are "
            f"{len(survey.standings)}. Run more."
        )
    if not survey.parameters:
        return {}
    rng = np.random.default_rng(0)
    standings = [survey.standings[index] for index in rng.permutation(len(survey.standings))[:_MAX_ROWS]]
    trials = [standing.trial.number for standing in standings]
    y = _tamed(np.array([standing.scores[0] for standing in standings]))
    columns = np.array([[each.positions.get(trial, np.nan) for trial in trials] for each in survey.parameters])
    # A parameter that is switched off gets random values. Otherwise its absence would stand in for its parent.
    copies = min(4, _MAX_ROWS // len(trials)) if np.isnan(columns).any() else 1
    columns, y = np.tile(columns, copies), np.tile(y, copies)
    blocks = [_encoded(_filled(column, rng), each) for column, each in zip(columns, survey.parameters, strict=True)]
    model = GradientBoostingRegressor(
        n_estimators=120, max_depth=4, subsample=0.6, min_samples_leaf=copies * (1 + (len(trials) > 20)), random_state=0
    ).fit(np.hstack(blocks), y)

    rows = np.resize(np.arange(len(y)), _SHUFFLED_ROWS)
    blocks_at_rows = [block[rows] for block in blocks]
    before, effects = model.predict(np.hstack(blocks_at_rows)), {}
    for index, parameter in enumerate(survey.parameters):
        changed = [*blocks_at_rows[:index], rng.choice(blocks[index], len(rows)), *blocks_at_rows[index + 1 :]]
        is_on = ~np.isnan(columns[index][rows])
        effects[parameter.name] = float(np.mean(is_on * (model.predict(np.hstack(changed)) - before) ** 2))
    total = sum(effects.values()) or 1.0
    return {name: effects[name] / total for name in sorted(effects, key=lambda name: -effects[name])}


def _tamed(scores: NDArray[Any]) -> NDArray[Any]:
    """One diverged trial would otherwise be all of the variation."""
    scores = scores / (np.abs(scores).max() or 1)
    best, high = scores.min(), np.quantile(scores, 0.9, method="lower")
    scores = np.minimum(scores, high + 2 * (high - best)) if high > best else scores
    scores = (scores - best) / (scores.max() - best or 1)
    return (scores - scores.mean()) / (scores.std() or 1)


def _filled(column: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    known = column[~np.isnan(column)]
    return np.where(np.isnan(column), rng.choice(known, len(column)) if len(known) else 0, column)


def _encoded(column: NDArray[Any], parameter: Parameter) -> NDArray[Any]:
    distinct, ranks, counts = np.unique(column, return_inverse=True, return_counts=True)
    if parameter.is_numeric:  # trees need only the order, and ranks cannot overflow
        return ranks[:, None].astype(float)
    return (column[:, None] == distinct[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]).astype(float)
