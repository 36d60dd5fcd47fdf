"""Bayesian optimisation: a Gaussian process, and the point where it expects the most improvement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.search.acquisition import log_expected_improvement, maximise
from tuner.search.cube import Array
from tuner.search.model_based import ModelBasedSearcher
from tuner.search.observations import Data
from tuner.search.targets import single_target, training_set

if TYPE_CHECKING:
    from numpy.random import Generator

MAX_TRAINING_SIZE = 200
_MAX_PENDING = 100
_LEADERS = 5


class GPSearch(ModelBasedSearcher):
    """Needs the fewest trials. It trains on at most 200 of them: the best, the latest and a random rest."""

    def candidates(self, data: Data, rng: Generator) -> tuple[Array, Any]:
        return gp_candidates(self, data, rng)


def gp_candidates(searcher: ModelBasedSearcher, data: Data, rng: Generator) -> tuple[Array, Any]:
    from tuner.search.gaussian_process import GaussianProcess

    cube = searcher.cube
    x, y = training_set(data.x, single_target(data.scores, rng), MAX_TRAINING_SIZE, rng)
    model = GaussianProcess(cube.ordered)
    model.fit(x, y, searcher.note if isinstance(searcher.note, list) else None)
    fitted = model.predict(x)[0]
    incumbent = fitted.min()
    if len(data.pending):
        # Believing the model about the running trials takes away the reason to go where they are.
        pending = data.pending[-_MAX_PENDING:]
        believed = model.predict(pending)[0]
        model.condition(np.concatenate([x, pending]), np.concatenate([y, believed]))
        incumbent = min(incumbent, believed.min())

    def promise(coordinates: Array) -> Array:
        mean, sd = model.predict(coordinates)
        return log_expected_improvement(incumbent - mean, sd)

    leaders = x[np.argsort(fitted + y, kind="stable")[:_LEADERS]]
    return maximise(promise, searcher, leaders, rng), np.round(model.parameters, 3).tolist()
