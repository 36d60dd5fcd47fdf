"""The one place where metrics become scores: lower is better, and NaN and infinities are worst."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.common.keys import look_up
from tuner.errors import BadResultError, brief
from tuner.model.events import Scores, TrialReported

WORST = math.inf
_ADDED_FIELDS = {"time_total_s": "total_s", "time_this_iter_s": "step_s", "timestamp": "time"}


def is_finite(number: float) -> bool:
    """Unlike `math.isfinite`, this is false for an int that no float can hold, and does not raise."""
    return -1.797e308 < number < 1.797e308


def number_in(result: TrialReported, name: str) -> float | None:
    """A metric of a result, or a field that tuner adds; None where it is missing."""
    if name == "training_iteration":
        return result.iteration
    value = look_up(result.metrics, name)
    if value is None:
        return getattr(result, _ADDED_FIELDS[name]) if name in _ADDED_FIELDS else None
    if not isinstance(value, int | float):
        raise BadResultError(
            f"the metric {name!r} must be a number, got {brief(value)}. Report a float, or None for a gap."
        )
    return value


def cost_in(result: TrialReported, name: str) -> float | None:
    """None unless it is a finite number that is not negative."""
    try:
        cost = number_in(result, name)
    except BadResultError:
        return None
    return float(cost) if cost is not None and 0 <= cost < 1e300 else None


@dataclass(frozen=True)
class Objective:
    """What is optimised: no metric, one, or several, each with "min" or "max"."""

    metrics: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    scope: str = field(default="last", compare=False)  # a trial counts by its "last" value, or the best of "all"

    @classmethod
    def of(cls, metric: str | Sequence[str] | None, mode: str | Sequence[str] | None, scope: str = "last") -> Objective:
        metrics = (metric,) if isinstance(metric, str) else tuple(metric or ())
        return cls(metrics, (mode,) * len(metrics) if isinstance(mode, str) else tuple(mode or ()), scope)

    def __len__(self) -> int:
        return len(self.metrics)

    def scores(self, result: TrialReported) -> Scores | None:
        """None unless the result has every metric."""
        scores = []
        for index, name in enumerate(self.metrics):
            value = number_in(result, name)
            if value is None:
                return None
            if not is_finite(value):
                return (WORST,) * len(self.metrics)
            scores.append(float(value if self.modes[index] == "min" else -value))
        return tuple(scores) or None

    def value(self, score: float, index: int = 0) -> float:
        """A score as the user reported it."""
        return score if self.modes[index] == "min" else -score

    def values(self, scores: Scores) -> list[float]:
        return [self.value(score, index) for index, score in enumerate(scores)]

    def show(self, score: float) -> str:
        return "not finite" if score == WORST else f"{self.value(score):.6g}"

    def describe(self, result: TrialReported) -> str:
        """As in "loss 0.41 at iteration 3"."""
        values = ", ".join(f"{name} {show_value(number_in(result, name))}" for name in self.metrics)
        return f"{values} at iteration {result.iteration}"


def dominates(left: Scores, right: Scores) -> bool:
    return left != right and all(a <= b for a, b in zip(left, right, strict=True))


def mean_scores(scores: Sequence[Scores]) -> Scores:
    return tuple(sum(value / len(scores) for value in column) for column in zip(*scores, strict=True))


def show_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else brief(value)
