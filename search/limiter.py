"""A limit on how many of a searcher's trials run at once."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.random import Generator

from tuner.common.validators import checked, flag, whole
from tuner.errors import InputError, brief
from tuner.model.events import TrialCreated, TrialEvent
from tuner.model.plugin import fresh_instance
from tuner.search.base import Answer, Searcher
from tuner.search.surrogates.transfer import Transfer
from tuner.space.space import Space

_FROM_SEARCHER = (
    "needs_metric",
    "multi_objective",
    "allow_repeats",
    "is_instant",
    "constant_grid_search",
    "run_all_samples",
    "_uses_cost",
)
_TO_SEARCHER = ("space", "objective", "budget", "allow_repeats", "_spending")


class ConcurrencyLimiter(Searcher):
    """Wraps a searcher so that at most `max_concurrent` trials run at once.

    With `batch`, a new batch starts only when every trial of the last batch has ended.
    """

    def __init__(self, searcher: Searcher, max_concurrent: int, batch: bool = False) -> None:
        if not isinstance(searcher, Searcher):
            raise InputError(f"must be a Searcher, such as TPESearch(), got {brief(searcher)}.", ("searcher",))
        super().__init__(searcher.metric, searcher.mode, searcher.points_to_evaluate, searcher.seed)
        self.searcher, self.batch = searcher, checked("batch", flag, batch)
        limit = checked("max_concurrent", whole(1), max_concurrent)
        self._limit: int = min(limit, searcher.max_concurrent or limit)
        self.max_concurrent = self._limit
        self._copy_flags()

    def setup(self, space: Space, seed: int) -> None:
        self.searcher = fresh_instance(self.searcher)
        for name in _TO_SEARCHER:
            setattr(self.searcher, name, getattr(self, name))
        self.searcher.setup(space, seed)
        self._copy_flags()
        self._created = 0

    def observe(self, event: TrialEvent) -> None:
        if type(event) is TrialCreated:
            self._created += 1
        self.searcher.observe(event)

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        return None if self._must_wait(pending) else self.searcher.suggest(pending, rng)

    def _learn_from(self, transfer: Transfer) -> bool:
        learns = self.searcher._learn_from(transfer)
        self._copy_flags()
        return learns

    def _set_budget(self, budget: int | None) -> None:
        super()._set_budget(budget)
        self.searcher._set_budget(budget)
        self._copy_flags()

    def _must_wait(self, pending: Sequence[TrialCreated]) -> bool:
        return bool(self.batch and pending and self._created % self._limit == 0) or self.searcher._must_wait(pending)

    def _copy_flags(self) -> None:
        for name in _FROM_SEARCHER:
            setattr(self, name, getattr(self.searcher, name))
