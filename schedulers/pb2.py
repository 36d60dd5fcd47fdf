"""Population Based Bandits (PB2).

Parker-Holder et al. (2020), "Provably Efficient Online Hyperparameter Optimization with Population-Based Bandits".
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.errors import InputError, KeyPath, brief
from tuner.model.objective import WORST
from tuner.schedulers.mutations import Config, as_domains, domains_in, leaves, parent_of, with_missing_keys
from tuner.schedulers.population import PopulationScheduler, RoundResult
from tuner.search.surrogates.blas import single_threaded
from tuner.search.surrogates.cube import Array
from tuner.search.surrogates.targets import standardised
from tuner.space.constructors import loguniform, uniform
from tuner.space.domains import Choice, Searchable

_MAX_TRAINING_SIZE = 100  # a cost cap
_CANDIDATES = 500  # a cost cap
_LCB_KAPPA = 0.5  # standard deviations below the mean; a fixed, empirical value, not the paper's


class PB2(PopulationScheduler):
    """Runs Population Based Training in which a Gaussian process picks each copy's values from recent results.

    `hyperparam_bounds` has `[lower, upper]` or a domain for each key to change. Positive bounds that are a factor of
    100 or more apart are searched on a log scale. The other arguments are as for `PopulationBasedTraining`.
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 5,
        hyperparam_bounds: Mapping[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
        custom_explore_fn: Callable[[Config], Config] | None = None,
        burn_in_period: float = 0,
    ) -> None:
        super().__init__(
            time_attr, metric, mode, perturbation_interval, burn_in_period, quantile_fraction, custom_explore_fn, synch
        )
        self._bounds = as_domains(hyperparam_bounds or {}, ("hyperparam_bounds",), _to_domain)

    def extend_space(self, config: Config) -> Config:
        self._domains = dict(leaves(self._bounds or domains_in(config)))
        if not self._domains:
            raise InputError("PB2 has nothing to change. Give hyperparam_bounds, or put domains in config.")
        return with_missing_keys(config, self._bounds)

    def _explore(self, config: Config, round_: int, rng: Generator) -> Config:
        units = rng.random((_CANDIDATES, len(self._domains)))
        best = 0
        if results := self._recent_results(round_):
            with single_threaded():
                best = int(np.argmin(self._lower_confidence_bounds(units, results, round_)))
        for (path, domain), unit in zip(self._domains.items(), units[best].tolist(), strict=True):
            if (parent := parent_of(config, path)) is not None:
                value = domain.from_unit(unit)
                parent[path[-1]] = round(value) if _means_integers(domain, parent[path[-1]]) else value
        return config

    def _recent_results(self, round_: int) -> dict[int, list[RoundResult]]:
        """By round. A round with one result is left out, as there is nothing to rank it against."""
        rounds = range(round_, max(round_ - _MAX_TRAINING_SIZE, 0), -1)
        found = (self._result_in(trial, past_round) for past_round in rounds for trial in self.alive)
        by_round: dict[int, list[RoundResult]] = defaultdict(list)
        for result in itertools.islice(filter(None, found), _MAX_TRAINING_SIZE):
            by_round[result.round].append(result)
        return {past_round: group for past_round, group in by_round.items() if len(group) > 1}

    def _lower_confidence_bounds(self, units: Array, results: dict[int, list[RoundResult]], round_: int) -> Array:
        """The model's inputs are the round, the rank of the score at its start, and the hyperparameters.

        The round's fitted lengthscale makes old results count for less, in place of the paper's forgetting factor.
        """
        from tuner.search.surrogates.gaussian_process import GaussianProcess

        first, rows, targets = min(results), [], []
        for past_round, group in results.items():
            starts = np.array([result.start or 0 for result in group])
            ends = np.array([result.score for result in group])
            with np.errstate(invalid="ignore", over="ignore"):
                change = np.nan_to_num(ends - starts, nan=WORST, posinf=WORST, neginf=-WORST)
            # Ranks, because gains shrink by orders of magnitude as training goes on.
            targets += (_ranks(change) + _ranks(ends)).tolist()
            age = (past_round - first) / (round_ + 1 - first)
            for start, result in zip(_ranks(starts), group, strict=True):
                rows.append([age, start, *self._units_of(result.config)])
        x, y = np.array(rows), standardised(np.array(targets))
        model = GaussianProcess(np.array([True, True, *(domain.ordered for domain in self._domains.values())]))
        model.fit(x, y)
        # Kriging believer: treat this round's other copies as observed at the predicted mean, so that they spread out.
        copies = [m.state.config for m in self.alive.values() if m.state.has_copied and m.state.round == round_]
        if copies:
            planned = np.array([[1, 0, *self._units_of(config)] for config in copies])
            model.believe(np.concatenate([x, planned]))
        for column, domain in enumerate(self._domains.values()):
            if isinstance(domain, Choice):
                units[:, column] = (np.floor(units[:, column] * domain.size) + 0.5) / domain.size
        # Predict for the coming round (1), starting from the best-ranked weights (0).
        mean, sd = model.predict(np.column_stack([np.ones(len(units)), np.zeros(len(units)), units]))
        return mean - _LCB_KAPPA * sd

    def _units_of(self, config: Config) -> Iterator[float]:
        for path, domain in self._domains.items():
            parent = parent_of(config, path)
            try:
                yield np.nan if parent is None else domain.to_unit(parent[path[-1]])
            except (TypeError, ValueError, StopIteration):  # a starting value from outside the bounds
                yield np.nan


def _means_integers(domain: Searchable, current: Any) -> bool:
    """True for integer bounds such as [16, 128] on an integer value, but not for [0, 1], which is a fraction."""
    are_integers = all(type(each) is int for each in (current, *domain.arguments))
    return are_integers and domain.size is None and domain.arguments != (0, 1)


def _ranks(values: Array) -> Array:
    """From 0 for the lowest to 1 for the highest; ties share a rank."""
    lower, equal = (values[:, None] > values).sum(axis=1), (values[:, None] == values).sum(axis=1)
    return (lower + (equal - 1) / 2) / (len(values) - 1)


def _to_domain(bounds: Any, path: KeyPath) -> Searchable:
    if isinstance(bounds, Searchable):
        return bounds
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise InputError(f"must be [lower, upper] or a domain, got {brief(bounds)}.", path)
    try:
        domain = uniform(*bounds)
    except InputError as error:
        raise error.under(*path) from None
    return loguniform(*bounds) if 0 < 100 * domain.lower <= domain.upper else domain
