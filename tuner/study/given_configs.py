"""The configs that the user has chosen: `points_to_evaluate`, and those that are added while the study runs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tuner.errors import InputError, brief, warn
from tuner.model.events import TrialCreated
from tuner.model.state import ExperimentState
from tuner.settings.experiment import Experiment
from tuner.space.space import Fixed
from tuner.space.tree import plain_config
from tuner.study.cell_search import NoProposal
from tuner.study.cells import CellSearches

MAX_CELLS_SCANNED = 100_000
_CELLS_TRIED = 20  # for an added config, until the constraint allows it in one


class GivenConfigs:
    """Owns the queues of these configs. Each is placed in a grid cell, which draws the values that it leaves out."""

    def __init__(
        self, experiment: Experiment, state: ExperimentState, cells: CellSearches, counts: Counter[int]
    ) -> None:
        """`counts` has the number of configs in each cell, and is kept up to date by the caller."""
        self._experiment, self._state, self._cells, self._counts = experiment, state, cells, counts
        self._added: list[dict[str, Any]] = []
        self._points_used = self._added_used = 0

    @property
    def has_points(self) -> bool:
        return self._points_used < len(self._experiment.points)

    @property
    def num_added(self) -> int:
        """How many added configs are waiting."""
        return max(len(self._added) - self._added_used, 0)

    def add(self, config: dict[str, Any]) -> None:
        self._added.append(config)

    def mark_used(self, given: int | None, added: int | None) -> None:
        """A trial was created from the point, or the added config, at this index."""
        self._points_used = max(self._points_used, 0 if given is None else given + 1)
        self._added_used = max(self._added_used, 0 if added is None else added + 1)

    def next_trial(self) -> TrialCreated | None:
        return self._added_config() or self._given_point()

    def check_points(self) -> None:
        """Refuse an untried point that is outside the space. A tried one may be, if the space has changed since."""
        for index in range(self._points_used, len(self._experiment.points)):
            try:
                self._check_fit(self._experiment.points[index])
            except InputError as error:
                raise error.under("points_to_evaluate", index) from None

    def check_points_allowed(self) -> None:
        """Refuse an untried point that breaks the constraint, or for which a `sample_from` fails."""
        for index in range(self._points_used, len(self._experiment.points)):
            self._fill_point(index)

    def check_config(self, config: dict[str, Any]) -> TrialCreated:
        """Refuse a config that cannot be added, or else give the trial that it would become."""
        self._check_fit(config)
        for cell, fixed in itertools.islice(self._fits(config), _CELLS_TRIED):
            for may_repeat in (False, True):
                outcome = self._cells[cell].fill_in(fixed, len(self._state.trials), may_repeat)
                if isinstance(outcome, TrialCreated):
                    return self._with_undeclared(outcome, config)
        raise InputError("the constraint refuses it.")

    def _added_config(self) -> TrialCreated | None:
        while self.num_added:
            try:
                return replace(self.check_config(self._added[self._added_used]), added=self._added_used)
            except InputError as error:  # the search has changed since
                warn(f"The config {brief(self._added[self._added_used])} was added, but is not tried: {error}")
                self._added_used += 1
        return None

    def _given_point(self) -> TrialCreated | None:
        while self.has_points:
            if proposal := self._fill_point(self._points_used):
                return proposal
            self._points_used += 1
        return None

    def _fill_point(self, index: int) -> TrialCreated | None:
        """None if it has been tried already."""
        tries = len(self._experiment.points)  # enough for each point to have a cell of its own
        for cell, fixed in itertools.islice(self._fits(self._experiment.points[index]), tries):
            outcome = self._cells[cell].fill_in(fixed, len(self._state.trials))
            if isinstance(outcome, TrialCreated):
                return replace(self._with_undeclared(outcome, self._experiment.points[index]), given=index)
        if outcome is NoProposal.CONSTRAINED:
            raise InputError(
                "the constraint refuses it. Remove the point, or relax the constraint.",
                ("points_to_evaluate", index),
            )
        return None

    def _check_fit(self, point: Mapping[str, Any]) -> None:
        if next(self._fits(point), None) is None:
            try:
                self._experiment.space_of(0).match(self._declared(point))
            except InputError as error:
                if self._experiment.grid.size == 1:
                    raise
                raise InputError(f"it fits no cell of the grid. In the first, {error}") from None

    def _fits(self, point: Mapping[str, Any]) -> Iterator[tuple[int, Fixed]]:
        """The grid cells that a given point fits, least used first, with the dimensions that it fixes in each."""
        cells = itertools.islice(self._experiment.grid.cells_for(point), MAX_CELLS_SCANNED)
        for cell in self._least_used_first(cells):
            try:
                yield cell, self._experiment.space_of(cell).match(self._declared(point))
            except InputError:
                continue

    def _declared(self, point: Mapping[str, Any]) -> Mapping[str, Any]:
        """A given point of a define-by-run objective may also have names that are yet to be asked for."""
        tree = self._experiment.tree
        return {key: point[key] for key in point if key in tree} if self._experiment.is_define_by_run else point

    def _with_undeclared(self, created: TrialCreated, point: Mapping[str, Any]) -> TrialCreated:
        others = {key: value for key, value in point.items() if key not in self._declared(point)}
        return replace(created, config={**created.config, **plain_config(others, self._experiment.objects)})

    def _least_used_first(self, cells: Iterator[int]) -> Iterator[int]:
        used = []
        for cell in cells:
            if cell in self._counts:
                used.append(cell)
            else:
                yield cell
        yield from sorted(used, key=self._counts.__getitem__)
