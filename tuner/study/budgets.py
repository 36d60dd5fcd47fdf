"""How much of `num_samples` each grid cell has used."""

from __future__ import annotations

from collections import Counter

from tuner.settings.experiment import Experiment


class CellBudgets:
    """Counts each cell's configs, and works out `max_trials`.

    Given configs and those of an earlier search may overfill a cell, or fit no cell. `max_trials` then grows by as
    many, so that the other cells still get their `num_samples`.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.counts: Counter[int] = Counter()  # configs, by cell
        self._not_drawn: Counter[int] = Counter()
        self._outside = 0
        self.recount()

    def spend(self, cell: int | None, is_drawn: bool) -> None:
        if cell is None:
            self._outside += 1
            self._allow(1)
            return
        before = self._excess(cell)
        self.counts[cell] += 1
        if not is_drawn:
            self._not_drawn[cell] += 1
        self._allow(self._excess(cell) - before)

    def recount(self) -> None:
        self.rounds = self._experiment.samples or float("inf")
        self.max_trials = self._experiment.max_trials
        self._allow(self._outside + sum(map(self._excess, self._not_drawn)))

    def _excess(self, cell: int) -> int:
        if cell not in self._not_drawn or self._experiment.grid.size == 1:
            return 0
        return int(min(self._not_drawn[cell], max(self.counts[cell] - self.rounds, 0)))

    def _allow(self, configs: int) -> None:
        if self.max_trials is not None:
            self.max_trials += configs * self._experiment.settings.repeats
