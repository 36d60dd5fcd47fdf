"""Where trials stand at their highest rungs, by the forecasts, and how many may go on from each rung."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tuner.search.surrogates.cube import Array
from tuner.search.surrogates.curves import RUNG_FACTOR
from tuner.search.surrogates.forecast import Forecast

# Empirical: developed against benchmarks/budget.py.
_TRUSTED_NOISE, _USELESS_NOISE = 0.2, 0.55  # the share that goes on rises from a third to all between these
_OPTIMISM = 0.7  # standard deviations of a forecast, in a trial's favour


class Place(NamedTuple):
    trial: int
    ahead: int  # how many at the rung have a better forecast
    reached: int  # how many have reached it
    competing: int  # the same without the audits, which go on anyway
    share: float  # that goes on

    def passes(self, is_final: bool) -> bool:
        """The number that go on is rounded up if failing means a stop, and down if it means only a pause."""
        if is_final:
            return self.ahead < math.ceil(self.reached * self.share - 0.01)
        return self.ahead < math.floor(self.competing * self.share + 0.01)

    def why_not(self) -> str:
        if self.ahead < self.reached * self.share - 0.01:
            return "too few trials have come this far to judge it"
        return (
            f"by its forecast at full length it ranks {self.ahead + 1} of {self.reached} at this rung, "
            f"where the best {self.share:.0%} go on"
        )


class RungPlaces:
    """The places of `trials`, whose curves are the rows of `tables`. Each rung is worked out when it is asked for."""

    def __init__(self, trials: list[int], tables: Array, audits: Collection[int], earlier: RungPlaces | None) -> None:
        self._trials, self._tables = trials, tables
        self._is_competing = np.array([trial not in audits for trial in trials])
        self._forecasts: list[Forecast] = [
            Forecast(table, earlier._forecasts[index] if earlier else None) for index, table in enumerate(tables)
        ]
        self._rungs: dict[int, tuple[list[tuple[int, int]], int, int, float]] = {}

    @property
    def rungs(self) -> range:
        """From the highest down."""
        return range(self._tables.shape[2] - 2, -1, -1)

    def best(self, rung: int, among: Collection[int]) -> Place | None:
        """The first of these trials at the rung, of those that have gone no further."""
        if rung not in self._rungs:
            self._rungs[rung] = self._ranked(rung)
        waiting, reached, competing, share = self._rungs[rung]
        places = (Place(trial, ahead, reached, competing, share) for ahead, trial in waiting if trial in among)
        return next(places, None)

    def _ranked(self, rung: int) -> tuple[list[tuple[int, int]], int, int, float]:
        found = [forecast.rungs[rung] for forecast in self._forecasts]
        rows = np.flatnonzero(~np.isnan(self._tables[0, :, rung]))
        ahead = _count_ahead([each.mean - _OPTIMISM * each.sd for each in found])
        is_waiting = np.isnan(self._tables[0, rows, rung + 1])
        trials = [self._trials[row] for row in rows[is_waiting].tolist()]
        share = np.interp(max(each.noise for each in found), (_TRUSTED_NOISE, _USELESS_NOISE), (1 / RUNG_FACTOR, 1))
        waiting = sorted(zip(ahead[is_waiting].tolist(), trials, strict=True))
        return waiting, len(rows), int(self._is_competing[rows].sum()), float(share)


def _count_ahead(by_objective: list[Array]) -> Array:
    """With several objectives, a trial is ahead of another if fewer trials dominate it."""
    key = by_objective[0]
    if len(by_objective) > 1:
        values = np.array(by_objective)
        gaps = values[:, :, None] - values[:, None, :]
        key = ((gaps >= 0).all(axis=0) & (gaps > 0).any(axis=0)).sum(axis=1)
    return np.searchsorted(np.sort(key), key)
