"""Random search. It runs in each cell of a grid, so it also does grid search.

Bergstra and Bengio (2012), "Random Search for Hyper-Parameter Optimization".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.random import Generator

from tuner.common.validators import checked, flag, whole
from tuner.model.events import TrialCreated
from tuner.search.base import Searcher


class BasicVariantGenerator(Searcher):
    """Random search draws each config independently from the domains.

    With `constant_grid_search`, every grid cell gets the same draws. A `max_concurrent` of 0 means no limit.
    """

    is_instant = True

    def __init__(
        self,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: int | None = None,
    ) -> None:
        super().__init__(points_to_evaluate=points_to_evaluate, seed=random_state)
        self.max_concurrent = checked("max_concurrent", whole(0), max_concurrent) or None
        self.constant_grid_search = checked("constant_grid_search", flag, constant_grid_search)

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> list[float]:
        return self.space.sample(rng)
