"""How much each parameter matters: its total effect on a Gaussian process of the metric, interactions included."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tuner.analysis.parameters import Parameter, ParameterData
from tuner.analysis.results import Results
from tuner.errors import TunerError
from tuner.search.surrogates.blas import single_threaded
from tuner.search.surrogates.cube import Array
from tuner.search.surrogates.gaussian_process import GaussianProcess

MIN_TRIALS = 5
_MAX_TRIALS = 400
_PAIRS = 2_000


class Importance(NamedTuple):
    shares: dict[str, float]  # largest first; empty where there are too few trials
    notes: list[str]  # which trials and which length of training it rests on, and what was left out
    doubt: str | None  # why there is too little evidence, if so


def importance_of(results: Results, metric: str | None = None) -> Importance:
    try:
        data = results.parameter_data(metric)
        return Importance(importance(data), [f"It rests on {len(data.ranking)} trials."], None)
    except TunerError as error:
        return Importance({}, [], str(error))


def importance(data: ParameterData) -> dict[str, float]:
    if len(data.ranking) < MIN_TRIALS:
        raise TunerError(
            f"Importance needs at least {MIN_TRIALS} trials with a finite {data.metric!r}, and there are "
            f"{len(data.ranking)}. Run more."
        )
    parameters, rng = data.parameters, np.random.default_rng(0)
    if not parameters:
        return {}
    ranking = [data.ranking[index] for index in rng.permutation(len(data.ranking))[:_MAX_TRIALS]]
    x = np.array([[each.units.get(entry.trial.number, np.nan) for each in parameters] for entry in ranking])
    model = GaussianProcess(np.array([each.is_numeric for each in parameters]))
    rows, donors = np.resize(np.arange(len(x)), _PAIRS), x[rng.integers(len(x), size=_PAIRS)]
    with single_threaded():
        model.fit(x, _clipped(np.array([entry.scores[0] for entry in ranking])))
        before, effects = model.predict(x)[0][rows], {}
        for index, parameter in enumerate(parameters):
            after = model.predict(_with_another_value(x[rows], donors, index, parameters, rng))[0]
            effects[parameter.name] = float(np.mean((after - before) ** 2))
    total = sum(effects.values()) if max(effects.values()) > 1e-12 else np.inf
    return {name: effects[name] / total for name in sorted(effects, key=lambda name: -effects[name])}


def _with_another_value(
    x: Array, donors: Array, index: int, parameters: list[Parameter], rng: np.random.Generator
) -> Array:
    """Only where the parameter is switched on. Another option of a choice brings its own parameters along."""
    changed, is_on, branch = x.copy(), ~np.isnan(x[:, index]), parameters[index].branch
    donors = donors[~np.isnan(donors[:, index])]
    if len(donors):
        donors = donors[rng.integers(len(donors), size=len(x))]
        moves = [each is parameters[index] or each.path[: len(branch)] == branch != () for each in parameters]
        cells = np.ix_(is_on & (donors[:, index] != x[:, index]), moves)
        changed[cells] = donors[cells]
    return changed


def _clipped(scores: Array) -> Array:
    """Standardised and clipped: one diverged trial would otherwise be all of the variation."""
    scores = scores / 8  # so that what follows cannot overflow
    best, high = scores.min(), np.quantile(scores, 0.9, method="lower")
    scores = np.minimum(scores, scores[scores <= high + 2 * (high - best)].max()) if high > best else scores
    scores = (scores - best) / (scores.max() - best or 1)
    return (scores - scores.mean()) / (scores.std() or 1)
