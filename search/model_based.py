"""What the model-based searchers share: the initial design, the training data, and never repeating a config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.common.validators import checked, whole
from tuner.model.events import TrialCreated, TrialEvent
from tuner.search.base import Answer, Searcher, Suggestion
from tuner.search.sobol import SobolSequence
from tuner.search.surrogates.blas import single_threaded
from tuner.search.surrogates.cost import CostModel
from tuner.search.surrogates.cube import Array, Cube
from tuner.search.surrogates.observations import Observations, TrainingData
from tuner.search.surrogates.transfer import Transfer
from tuner.space.space import Space, point_key

_DESIGN_TRIES = 200  # a cost cap on random draws in place of an unusable Sobol point
_MAX_AVOIDED = 200  # a cost cap
_MIN_GAP = 0.1  # of the cube's side
_CHEAP_POOL = 16  # a larger one would put the whole initial design in one corner
_WORTHWHILE_SAVING = 0.3  # in the log cost


class ModelBasedSearcher(Searcher):
    """The first `n_initial_points` trials, given points among them, follow a Sobol sequence.

    After a warm start, every second one follows the sources instead. The Sobol points then test the sources' advice.
    """

    needs_metric = True
    allow_repeats = False
    _can_transfer = False  # whether `_candidates` makes use of `_transfer`
    _transfer: Transfer | None = None

    def __init__(
        self,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        n_initial_points: int = 5,
        seed: int | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, seed)
        self.n_initial_points = checked("n_initial_points", whole(1), n_initial_points)

    def setup(self, space: Space, seed: int) -> None:
        self.cube = Cube(space)
        self.note: Any = None  # from the latest suggestion that had one
        self.observations = Observations(self.cube, self.objective)
        self._design = SobolSequence(len(space), seed)

    def observe(self, event: TrialEvent) -> None:
        self.observations.observe(event)
        if type(event) is TrialCreated and event.note is not None:
            self.note = event.note

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        data = self.observations.data(pending)
        count, has_signal = len(self.observations), _has_signal(data)
        if (count < self.n_initial_points or not has_signal) and (not self._transfer or count % 2):
            return self._cheap_point(data, rng) or self._design_point(rng)
        with single_threaded():
            candidates, note = self._candidates(data, rng) if has_signal else (self._from_sources(data, rng), None)
        best = next(self._usable(candidates), None)
        return Suggestion(self._design_point(rng) if best is None else self.cube.point(best), note)

    def _candidates(self, data: TrainingData, rng: Generator) -> tuple[Array, Any]:
        """Coordinates to try, best first, and a note for the next suggestion."""
        raise NotImplementedError

    def _learn_from(self, transfer: Transfer) -> bool:
        self._transfer = transfer if self._can_transfer else None
        return self._can_transfer

    def _from_sources(self, data: TrainingData, rng: Generator) -> Array:
        """With no results to go by: what a random mix of the sources predicts to be best, away from other trials."""
        assert self._transfer
        pool = self._transfer.candidates(rng)
        predicted = self._transfer.predict(pool) @ rng.dirichlet(np.ones(len(self._transfer)))
        is_near = np.zeros(len(pool), dtype=bool)
        for other in np.concatenate([data.x, data.pending])[-_MAX_AVOIDED:]:
            is_near |= np.nan_to_num(np.abs(pool - other)).max(axis=1) < _MIN_GAP
        return pool[np.lexsort((predicted, is_near))]

    def _usable(self, candidates: Array) -> Iterator[Array]:
        """The distinct candidates that have not been tried and that the constraint allows."""
        seen = set()
        for coordinates in candidates:
            if (key := coordinates.tobytes()) not in seen:
                seen.add(key)
                if self._is_usable(self.cube.point(coordinates)):
                    yield coordinates

    def _is_usable(self, point: list[float]) -> bool:
        return (self.allow_repeats or point_key(point) not in self.observations.keys) and self.space.allows(point)

    def _cost_model(self, data: TrainingData) -> CostModel | None:
        """None if cost does not count, or all configs seem to cost the same."""
        if not self._uses_cost or not self._spending.counts:
            return None
        model = CostModel(self.cube, self._spending, *self.observations.costs(data, self._spending))
        return None if model.is_flat else model

    def _cheap_point(self, data: TrainingData, rng: Generator) -> list[float] | None:
        """The cheapest of a few random points, if it is much cheaper than that of the initial design."""
        if not (costs := self._cost_model(data)):
            return None
        planned = self.cube.coordinates([self.space.snap(self._design[len(self.observations)])])
        pool = self.cube.snap(rng.random((_CHEAP_POOL, len(self.cube))))
        log_costs = costs.log_cost(pool)
        order = np.argsort(log_costs, kind="stable")
        cheaper = pool[order[log_costs[order] < costs.log_cost(planned)[0] - _WORTHWHILE_SAVING]]
        return next(map(self.cube.point, self._usable(cheaper)), None)

    def _design_point(self, rng: Generator) -> list[float]:
        point = self._design[len(self.observations)]
        for _ in range(_DESIGN_TRIES):
            if self._is_usable(self.space.snap(point)):
                break
            point = self.space.sample(rng)
        return point


def _has_signal(data: TrainingData) -> bool:
    """A model can learn nothing until two trials differ."""
    return len(data.scores) > 1 and bool((data.scores != data.scores[0]).any())
