"""The class that every searcher extends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from numpy.random import Generator

from tuner.common.validators import checked, whole
from tuner.model.events import TrialCreated
from tuner.model.plugin import Plugin
from tuner.search.surrogates.cost import Spending
from tuner.search.surrogates.transfer import Transfer
from tuner.space.space import Point, Space


@dataclass(frozen=True)
class Suggestion:
    """A searcher returns this to attach a note to a point or a config.

    The note is a small JSON value. It is recorded with the trial, and reaches `observe` as `TrialCreated.note`.
    """

    point: Point | Mapping[str, Any]
    note: Any = None


Answer = Point | Mapping[str, Any] | Suggestion | str | None


class Searcher(Plugin):
    """A searcher chooses the configs to try. To write one, extend this class and define `suggest`.

    Create its state in `setup`, and change that state only in `observe`. A resume then rebuilds the state by replaying
    the events. Each grid cell has a searcher of its own, made with the same arguments.
    """

    FINISHED: Final = "FINISHED"  #: `suggest` returns this when there is nothing more to try.

    space: Space  #: This is the space to search. Like `objective` and `budget`, it is set before `setup`.
    allow_repeats = True  #: If this is false, a config that was already tried is replaced by one that was not.
    run_all_samples = False  #: If this is true, random repeats follow once a finite space is used up.
    is_instant = False  #: Unless this is true, `run()` calls `suggest` on a background thread.
    max_concurrent: int | None = None  #: At most this many trials run at once.
    points_to_evaluate: Sequence[Mapping[str, Any]] | None = None  #: These configs are tried first.
    constant_grid_search = False  #: If this is true, every grid cell gets the same random numbers.
    seed: int | None = None  #: This is the experiment's seed, unless the experiment is given one.

    _uses_cost = False  # whether it makes use of `_spending`
    _spending = Spending()  # set before `setup`

    def __init__(
        self,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(metric, mode)
        self.points_to_evaluate = points_to_evaluate
        self.seed = None if seed is None else checked("seed", whole(0), seed)

    def setup(self, space: Space, seed: int) -> None:
        """Prepare to search this space. This is called once, before any event.

        Raise a `ValueError` here if the searcher cannot search the space.
        """

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        """Return a point of the unit cube or a config to try next. What a config leaves out is drawn at random.

        `pending` has the trials that are running or about to start. Draw random numbers only from `rng`. Return None to
        be asked again after the next event, or `FINISHED` when there is nothing more to try.
        """
        raise NotImplementedError(f"{type(self).__name__} must define suggest(pending, rng).")

    def _learn_from(self, transfer: Transfer) -> bool:
        """Called whenever sources of a warm start have joined, with all of them. Whether it makes use of them."""
        return False

    def _set_budget(self, budget: int | None) -> None:
        """Called when `num_samples` changes after `setup`."""
        self.budget = budget

    def _must_wait(self, pending: Sequence[TrialCreated]) -> bool:
        """Whether no trial may start now, not even with a config that this searcher did not choose."""
        return False
