"""Bayesian optimisation with a Gaussian process and expected improvement.

Jones et al. (1998), "Efficient Global Optimization of Expensive Black-Box Functions".
Kriging believer: Ginsbourger et al. (2010), "Kriging Is Well-Suited to Parallelize Optimization".
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.search.model_based import ModelBasedSearcher
from tuner.search.surrogates.acquisition import CandidateFilter, log_expected_improvement, log_noise_discount, maximise
from tuner.search.surrogates.cost import CostModel
from tuner.search.surrogates.cube import Array
from tuner.search.surrogates.observations import Observations, TrainingData
from tuner.search.surrogates.targets import GOOD_SHARE, has_converged, single_target, standardised, training_rows
from tuner.search.surrogates.transfer import Transfer

MAX_TRAINING_SIZE = 200  # a cost cap
_MAX_PENDING = 100  # a cost cap
_MAX_STOPPED = 60  # a cost cap
_BEST_POINTS = 5  # the observations around which the acquisition is first searched
_SURVEY_INTERVAL = 3
_GOOD_SHARE_PER_NOISE_SD = 4  # empirical: developed against benchmarks/search_quality.py, with other seeds


class GPSearch(ModelBasedSearcher):
    """Bayesian optimisation fits a Gaussian process, and picks the config with the highest expected improvement.

    The first `n_initial_points` trials follow a Sobol sequence. The model trains on at most 200 trials: the best, the
    latest and a random sample of the rest.
    """

    _can_transfer = _uses_cost = True

    def _candidates(self, data: TrainingData, rng: Generator) -> tuple[Array, Any]:
        return gp_candidates(
            self.observations, data, self.note, self._usable, rng, self._transfer, self._cost_model(data)
        )


def gp_candidates(
    observations: Observations,
    data: TrainingData,
    note: Any,
    usable: CandidateFilter,
    rng: Generator,
    transfer: Transfer | None,
    costs: CostModel | None,
) -> tuple[Array, Any]:
    """If trials were stopped early, the model is fitted to learning curves and predicts the score at full length."""
    from tuner.search.surrogates.gaussian_process import GaussianProcess, GuidedProcess  # scipy is slow to import

    cube, curves = observations.cube, observations.curves(data)
    start = note if isinstance(note, list) else None  # the last fit's parameters

    def at_full_length(coordinates: Array) -> Array:
        return np.column_stack([coordinates[:, : len(cube)], np.ones(len(coordinates))]) if curves else coordinates

    # The warp draws the search to the best scores. Once those agree, every third trial looks at the whole space again.
    is_survey = not curves and len(observations) % _SURVEY_INTERVAL == 0 and has_converged(data.scores)
    if is_survey:
        start = None
    # The warp also magnifies noise among the best scores, so warp less if the last fit found more noise.
    noise = math.exp(start[-1] / 2) if start and not curves else 0
    seen, share = curves or data, 1 if is_survey else min(GOOD_SHARE + _GOOD_SHARE_PER_NOISE_SD * noise, 1)
    targets = single_target(seen.scores, rng, share)
    kept = training_rows(targets, MAX_TRAINING_SIZE, rng)
    x, y = seen.x[kept], standardised(targets[kept])
    ordered = np.append(cube.ordered, True) if curves else cube.ordered
    model = GaussianProcess(ordered)
    if transfer:
        model = GuidedProcess(ordered, transfer.predict, transfer.prior, transfer.lengthscale_shifts)
    model.fit(x, y, start, curves.errors[kept] if curves else None)
    fitted = model.mean(at_full_length(x))
    incumbent = (model.mean(at_full_length(data.x[~curves.is_early])) if curves else fitted).min()
    # Kriging believer: treat running trials as observed at the predicted mean, so that suggestions spread out. Do the
    # same for stopped trials, which will never give a result at full length. Otherwise expected improvement would stay
    # high there, and send trial after trial to be stopped.
    stopped = data.x[curves.is_early][-_MAX_STOPPED:] if curves else data.x[:0]
    if len(believed := at_full_length(np.concatenate([data.pending[-_MAX_PENDING:], stopped]))):
        incumbent = min(incumbent, model.mean(believed).min())
        model.believe(np.concatenate([x, believed]))

    def acquisition(coordinates: Array) -> Array:
        mean, sd = model.predict(at_full_length(coordinates))
        log_ei = log_expected_improvement(incumbent - mean, sd) + log_noise_discount(sd, model.noise_sd)
        return log_ei - costs.log_penalty(coordinates) if costs else log_ei

    if curves:  # twice as many, since several of these points can belong to one trial
        best = np.argsort(fitted, kind="stable")[: 2 * _BEST_POINTS]
    else:
        best = np.argsort(fitted + y, kind="stable")[:_BEST_POINTS]
    more = transfer.candidates(rng) if transfer else None
    note = None if is_survey else np.round(model.parameters, 3).tolist()
    return maximise(acquisition, cube, usable, x[best, : len(cube)], rng, more), note
