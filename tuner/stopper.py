"""Ready-made values for `stop`, with Ray Tune's names and arguments."""

from __future__ import annotations

import bisect
import datetime
import math
import statistics
import time
from typing import Any, NamedTuple

from tuner.common.keys import look_up
from tuner.common.validators import checked, one_of, real, seconds, text, whole
from tuner.common.values import is_number
from tuner.errors import InputError, brief
from tuner.model.events import Clock
from tuner.model.history import History
from tuner.model.hooks import Stopper

__all__ = [
    "CombinedStopper",
    "ExperimentPlateauStopper",
    "MaximumIterationStopper",
    "Stopper",
    "TimeoutStopper",
    "TrialPlateauStopper",
]


class MaximumIterationStopper(Stopper):
    """Ends each trial after `max_iter` results."""

    def __init__(self, max_iter: int) -> None:
        self._max_iter = checked("max_iter", whole(1), max_iter)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return bool(result["training_iteration"] >= self._max_iter)


class TimeoutStopper(Stopper):
    """Ends the experiment `timeout` seconds after this run began.

    A resume starts the count again. To limit the total over all resumes, use `time_budget_s`.
    """

    def __init__(self, timeout: float | datetime.timedelta) -> None:
        self._timeout_s: float = checked("timeout", seconds, timeout)
        self._on_run(time.monotonic)

    def _on_run(self, clock: Clock) -> None:
        self._clock, self._deadline = clock, 0.0

    def stop_all(self) -> bool:
        self._deadline = self._deadline or self._clock() + self._timeout_s
        return self._clock() >= self._deadline


class _Value(NamedTuple):
    iteration: int
    value: float


class TrialPlateauStopper(Stopper):
    """Ends a trial once its last `num_results` values of `metric` have a standard deviation below `std`.

    The trial must have reported at least `grace_period` values. With `metric_threshold`, its latest value must also be
    at least that good, and `mode` says which direction is better.
    """

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        self._metric, self._std = checked("metric", text, metric), checked("std", real(0), std)
        self._window = checked("num_results", whole(1), num_results)
        self._needed = max(checked("grace_period", whole(0), grace_period), self._window)
        self._threshold = metric_threshold
        self._sign = 0 if metric_threshold is None else _sign_of(mode)
        self._history = History[_Value]()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        values, value = self._history[trial_id], look_up(result, self._metric)
        self._history.rewind(trial_id, result["training_iteration"] - 1)  # a stopper is not told of rewinds
        if not is_number(value):
            return False
        values.append(_Value(result["training_iteration"], value))
        recent = [each.value for each in values[-self._window :]]
        if len(values) < self._needed or not all(map(math.isfinite, recent)):
            return False
        is_good = self._threshold is None or self._sign * value <= self._sign * self._threshold
        return is_good and statistics.pstdev(recent) < self._std


class ExperimentPlateauStopper(Stopper):
    """Ends the experiment once the `top` best values of `metric` have levelled off.

    That is when their standard deviation has been at most `std` for `patience` results in a row.
    """

    def __init__(self, metric: str, std: float = 0.001, top: int = 10, mode: str = "min", patience: int = 0) -> None:
        self._metric, self._std = checked("metric", text, metric), checked("std", real(0), std)
        self._top, self._sign = checked("top", whole(2), top), _sign_of(mode)
        self._patience = checked("patience", whole(0), patience)
        self._best: list[float] = []
        self._level_for = 0  # results

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        value = look_up(result, self._metric)
        if is_number(value) and math.isfinite(value):
            bisect.insort(self._best, self._sign * value)
            del self._best[self._top :]
            is_level = len(self._best) == self._top and statistics.pstdev(self._best) <= self._std
            self._level_for = self._level_for + 1 if is_level else 0
        return self.stop_all()

    def stop_all(self) -> bool:
        return self._level_for >= max(self._patience, 1)


class CombinedStopper(Stopper):
    """Ends a trial, or the experiment, when any of its stoppers does. Each stopper sees every result."""

    def __init__(self, *stoppers: Stopper) -> None:
        if others := [each for each in stoppers if not isinstance(each, Stopper)]:
            raise InputError(f"CombinedStopper takes Stoppers, each as its own argument, got {brief(others[0])}.")
        self._stoppers = stoppers

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return sum(bool(stopper(trial_id, result)) for stopper in self._stoppers) > 0

    def stop_all(self) -> bool:
        return sum(bool(stopper.stop_all()) for stopper in self._stoppers) > 0

    def _on_run(self, clock: Clock) -> None:
        for stopper in self._stoppers:
            stopper._on_run(clock)


def _sign_of(mode: str | None) -> int:
    return 1 if checked("mode", one_of("min", "max"), mode) == "min" else -1
