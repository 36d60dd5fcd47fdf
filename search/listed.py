"""The searcher of a rerun. Stored reruns name this module."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.random import Generator

from tuner.model.events import TrialCreated, TrialEvent
from tuner.search.base import Searcher


class ListedConfigs(Searcher):
    """Goes through a list, in a space of choices. Each row has the index of an option for every choice."""

    is_instant = True
    allow_repeats = True  # a baseline may be the same as another config

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self._rows, self._created = rows, 0

    def observe(self, event: TrialEvent) -> None:
        self._created += type(event) is TrialCreated

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> list[float] | str:
        if self._created >= len(self._rows):
            return self.FINISHED
        choices = zip(self._rows[self._created], self.space.dimensions, strict=True)
        return [(index + 0.5) / len(dimension.branches) for index, dimension in choices]
