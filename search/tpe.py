"""The tree-structured Parzen estimator (TPE), here modelling all dimensions jointly.

Bergstra et al. (2011), "Algorithms for Hyper-Parameter Optimization".
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.common.pareto import fronts
from tuner.search.model_based import ModelBasedSearcher
from tuner.search.surrogates.cost import CostModel
from tuner.search.surrogates.cube import Array, Cube
from tuner.search.surrogates.observations import TrainingData
from tuner.search.surrogates.targets import single_target, training_set
from tuner.search.surrogates.transfer import Transfer

# Empirical: developed against benchmarks/search_quality.py.
_GOOD_SHARE = 0.12
_MAX_GOOD = 25
_CANDIDATES = 48
_EXTRA_VARIANCE = 0.4  # fades as trials come in; keeps a few close trials from ending the exploration
_MIN_WIDTH_IN_BINS = 0.4

# Empirical: developed against benchmarks/warm_start.py.
_SOURCE_STRENGTH = 4  # the log density ratio that one standard deviation of the sources' prediction is worth
_SOURCE_HALF_LIFE = 8  # after so many trials it is worth half that
_UNIFORM_CANDIDATES = 100  # so that the search can leave a place to which the sources misled it

_MAX_BAD = 500  # a cost cap
_MAX_COMPARED = 200  # a cost cap on the trials by which sources are weighted
_SPARE_CANDIDATES = 200  # unranked, in case the others have all been tried or break the constraint


class TPESearch(ModelBasedSearcher):
    """The tree-structured Parzen estimator picks configs where the best trials are dense and the others are not.

    The first `n_initial_points` trials follow a Sobol sequence. A suggestion takes a few milliseconds.
    """

    _can_transfer = True

    def _candidates(self, data: TrainingData, rng: Generator) -> tuple[Array, Any]:
        return tpe_candidates(self.cube, data, rng, self._transfer), None


def tpe_candidates(
    cube: Cube, data: TrainingData, rng: Generator, transfer: Transfer | None, costs: CostModel | None = None
) -> Array:
    finite = np.flatnonzero(np.isfinite(data.scores[:, 0]))
    wanted = min(math.ceil(_GOOD_SHARE * len(data.scores)), _MAX_GOOD)
    good = finite[_best(data.scores[finite], wanted)]
    bad = np.delete(np.arange(len(data.scores)), good)
    if len(bad) > _MAX_BAD:
        recent = _MAX_BAD // 2
        bad = np.concatenate([rng.choice(bad[:-recent], _MAX_BAD - recent, replace=False), bad[-recent:]])
    weights = np.arange(len(good), 0, -1.0) if data.scores.shape[1] == 1 else np.ones(len(good))
    good_density = _Mixture(cube, data.x[good], weights, len(data.scores))
    # Running trials count as bad, which steers the next one away from them.
    others = np.concatenate([data.x[bad], data.pending[-_MAX_BAD:]])
    bad_density = _Mixture(cube, others, np.ones(len(others)), len(data.scores))
    drawn = cube.snap(good_density.sample(_CANDIDATES, rng))
    if transfer:
        uniform = cube.snap(rng.random((_UNIFORM_CANDIDATES, len(cube))))
        drawn = np.concatenate([drawn, transfer.candidates(rng), uniform])
    losses = bad_density.log_density(drawn) - good_density.log_density(drawn)
    if transfer:
        trust = transfer.weights(*training_set(data.x, single_target(data.scores, rng), _MAX_COMPARED, rng))
        losses += _SOURCE_STRENGTH / (1 + len(data.scores) / _SOURCE_HALF_LIFE) * transfer.predict(drawn) @ trust
    if costs:
        losses += costs.log_penalty(drawn)
    ranked = drawn[np.argsort(losses, kind="stable")]
    return np.concatenate([ranked, cube.snap(good_density.sample(_SPARE_CANDIDATES, rng))])


def _best(scores: Array, count: int) -> Array:
    """With several objectives: whole Pareto fronts, and then the points of the next that lie farthest apart."""
    if scores.shape[1] == 1:
        return np.argsort(scores[:, 0], kind="stable")[:count]
    chosen: list[int] = []
    for front in fronts(scores):
        room = count - len(chosen)
        chosen.extend(front if len(front) <= room else front[_farthest_apart(scores[front], room)])
        if len(chosen) == count:
            break
    return np.array(chosen, dtype=int)


def _farthest_apart(scores: Array, count: int) -> list[int]:
    scaled = scores / np.maximum(np.ptp(scores, axis=0), 1e-300)
    chosen = [int(np.argmin(scaled.sum(axis=1)))]
    distance = np.full(len(scores), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.abs(scaled - scaled[chosen[-1]]).sum(axis=1))
        distance[chosen] = -1
        chosen.append(int(np.argmax(distance)))
    return chosen


class _Mixture:
    """A kernel at each trial, and one for the prior. A kernel is flat along its trial's unused dimensions."""

    def __init__(self, cube: Cube, points: Array, weights: Array, num_trials: int) -> None:
        self._cube = cube
        self._centres = np.concatenate([points, np.full((1, len(cube)), np.nan)])
        weights = np.append(weights, weights.mean() if len(weights) else 1)
        self._weights = weights / weights.sum()
        self._is_flat = np.isnan(self._centres)
        counts = np.maximum((~self._is_flat).sum(axis=0), 1)
        mean = np.nansum(self._centres, axis=0) / counts
        extra = _EXTRA_VARIANCE / math.sqrt(num_trials)
        spread = np.sqrt((np.nansum((self._centres - mean) ** 2, axis=0) + extra) / counts)
        min_width = np.divide(_MIN_WIDTH_IN_BINS, cube.sizes, out=np.zeros(len(cube)), where=cube.sizes > 0)
        self._width = np.maximum(spread * counts**-0.2, min_width)  # Scott's rule in one dimension
        self._smoothing = cube.sizes / (counts + cube.sizes) / 2  # the chance of drawing a category uniformly

    def sample(self, count: int, rng: Generator) -> Array:
        from scipy.special import ndtr, ndtri

        centres = self._centres[rng.choice(len(self._weights), size=count, p=self._weights)]
        uniform = rng.random(centres.shape)
        low, high = ndtr(-centres / self._width), ndtr((1 - centres) / self._width)
        nearby = centres + self._width * ndtri(low + uniform * (high - low))
        category = np.where(rng.random(centres.shape) < self._smoothing, uniform, centres)
        return np.where(np.isnan(centres), uniform, np.where(self._cube.ordered, nearby, category))

    def log_density(self, points: Array) -> Array:
        from scipy.special import ndtr

        logs = np.tile(np.log(self._weights), (len(points), 1))
        for column, (centres, width) in enumerate(zip(self._centres.T, self._width, strict=True)):
            gaps = points[:, column, None] - centres
            if self._cube.ordered[column]:
                mass = ndtr((1 - centres) / width) - ndtr(-centres / width)
                term = -0.5 * (gaps / width) ** 2 - np.log(mass * width * math.sqrt(2 * math.pi))
            else:
                smoothing, size = self._smoothing[column], self._cube.sizes[column]
                term = np.where(gaps == 0, math.log(smoothing + (1 - smoothing) * size), math.log(smoothing))
            logs += np.where(np.isnan(gaps), 0, term)
        peak = logs.max(axis=1)
        return peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1))
