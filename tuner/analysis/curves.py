"""Each trial's values of each metric, by iteration."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from tuner.common.keys import flatten
from tuner.model.events import Event, TrialReported, TrialRewound
from tuner.model.state import ExperimentState


class Curve:
    """The values that one trial reported for one metric. A `None` is a gap, and is left out."""

    __slots__ = ("iterations", "values")

    def __init__(self) -> None:
        self.iterations = array("q")
        self.values: list[Any] = []

    def count_up_to(self, iteration: int) -> int:
        return bisect_right(self.iterations, iteration)


class Curves:
    def __init__(self) -> None:
        self.by_trial: dict[int, dict[str, Curve]] = defaultdict(lambda: defaultdict(Curve))

    def observe(self, event: Event, state: ExperimentState) -> None:
        if type(event) is TrialReported:
            curves = self.by_trial[event.trial]
            for name, value in flatten(event.metrics).items():
                if value is not None:
                    curve = curves[name]
                    curve.iterations.append(event.iteration)
                    curve.values.append(value)
        elif type(event) is TrialRewound:
            for curve in self.by_trial[event.trial].values():
                kept = curve.count_up_to(event.iteration)
                del curve.iterations[kept:], curve.values[kept:]

    def values_at(self, trial: int, iteration: int) -> dict[str, Any]:
        """The last value of each metric up to that iteration."""
        counts = ((name, curve, curve.count_up_to(iteration)) for name, curve in self.by_trial[trial].items())
        return {name: curve.values[count - 1] for name, curve, count in counts if count}
