"""Quasi-random search.

Sobol' (1967), "On the Distribution of Points in a Cube and the Approximate Evaluation of Integrals".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.random import Generator

from tuner.model.events import TrialCreated, TrialEvent
from tuner.search.base import Searcher, Suggestion
from tuner.space.space import Space

_MAX_SKIPPED = 2_000  # a cost cap on points that break the constraint, for one suggestion


class SobolSequence:
    """Scrambled Sobol points, by their index."""

    def __init__(self, dimensions: int, seed: int) -> None:
        self._dimensions, self._seed = dimensions, seed
        self._engine: Any = None
        self._points: list[list[float]] = []

    def __getitem__(self, index: int) -> list[float]:
        if self._engine is None:
            from scipy.stats import qmc  # slow to import

            self._engine = qmc.Sobol(self._dimensions, seed=self._seed)
        while index >= len(self._points):  # in powers of two, which keeps the sequence balanced
            self._points += self._engine.random(len(self._points) or 16).tolist()
        return self._points[index]


class SobolSearch(Searcher):
    """A Sobol sequence covers the space more evenly than random search does. It needs no metric."""

    is_instant = True

    def __init__(self, points_to_evaluate: Sequence[Mapping[str, Any]] | None = None, seed: int | None = None) -> None:
        super().__init__(points_to_evaluate=points_to_evaluate, seed=seed)

    def setup(self, space: Space, seed: int) -> None:
        self._sequence = SobolSequence(len(space), seed)
        self._next = 0

    def observe(self, event: TrialEvent) -> None:
        if type(event) is TrialCreated and event.given is None:
            self._next = (self._next if event.note is None else event.note) + 1

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Suggestion:
        for index in range(self._next, self._next + _MAX_SKIPPED):
            if self.space.allows(self._sequence[index]):
                break
        return Suggestion(self._sequence[index], note=index)
