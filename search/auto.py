"""The default searcher."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.random import Generator

from tuner.common.validators import checked, flag
from tuner.model.events import TrialCreated, TrialEvent
from tuner.search.base import Answer
from tuner.search.gp import gp_candidates
from tuner.search.model_based import ModelBasedSearcher
from tuner.search.surrogates.cube import Array
from tuner.search.surrogates.observations import TrainingData
from tuner.search.surrogates.transfer import Transfer
from tuner.search.tpe import tpe_candidates
from tuner.space.space import Space

# The limits beyond which TPE takes over. They are practical choices, not from a paper.
_GP_MAX_TRIALS = 400
_GP_MAX_DIMENSIONS = 60
_GP_MAX_OBJECTIVES = 4


class AutoSearch(ModelBasedSearcher):
    """The default searcher uses a Gaussian process where that is fast enough, and TPE otherwise.

    It changes to TPE beyond 400 trials, 60 dimensions or 4 objectives. It is random search if there is no metric, or if
    `num_samples` is at most `n_initial_points` and there is no warm start. With `run_all_samples`, it repeats configs
    once a finite space is used up, instead of ending the search.
    """

    needs_metric = False
    _can_transfer = _uses_cost = True

    def __init__(
        self,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        n_initial_points: int = 5,
        seed: int | None = None,
        run_all_samples: bool = False,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, n_initial_points, seed)
        self.run_all_samples = checked("run_all_samples", flag, run_all_samples)

    def setup(self, space: Space, seed: int) -> None:
        super().setup(space, seed)
        self.allow_repeats |= not self.objective
        self._choose_method()

    def observe(self, event: TrialEvent) -> None:
        if self.objective:
            super().observe(event)

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        return self.space.sample(rng) if self.is_instant else super().suggest(pending, rng)

    def _learn_from(self, transfer: Transfer) -> bool:
        learns = bool(self.objective) and super()._learn_from(transfer)
        self._choose_method()
        return learns

    def _set_budget(self, budget: int | None) -> None:
        super()._set_budget(budget)
        self._choose_method()

    def _choose_method(self) -> None:
        is_too_small = self.budget is not None and self.budget <= self.n_initial_points and not self._transfer
        self.is_instant = not self.objective or is_too_small

    def _candidates(self, data: TrainingData, rng: Generator) -> tuple[Array, Any]:
        suits_gp = len(self.space) <= _GP_MAX_DIMENSIONS and len(self.objective) <= _GP_MAX_OBJECTIVES
        costs = self._cost_model(data)
        if suits_gp and len(data.scores) <= _GP_MAX_TRIALS:
            return gp_candidates(self.observations, data, self.note, self._usable, rng, self._transfer, costs)
        return tpe_candidates(self.cube, data, rng, self._transfer, costs), None
