"""Turns what a program gives `wandb` into the trial's results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

Values = dict[str, Any]
_SUMMARIES: dict[str, Callable[[float, float, int], float]] = {  # from the one so far, a new value and the count
    "min": lambda so_far, value, count: min(so_far, value),
    "max": lambda so_far, value, count: max(so_far, value),
    "mean": lambda so_far, value, count: so_far + (value - so_far) / count,
    "first": lambda so_far, value, count: so_far,
    "last": lambda so_far, value, count: value,
}


class LoggedValues:
    """Each step that logs the metric is one result, since those are what W&B counts when it stops a run early.

    A result also has the latest of whatever else was logged since the one before. With no metric, each step is one.
    """

    def __init__(self, metrics: Sequence[str], report: Callable[[Values], None]) -> None:
        self._metrics, self._report = metrics, report
        self._step = 0
        self._open: Values = {}  # of the step that is not committed yet
        self._unreported: Values = {}
        self._reported: Values = {}  # each metric's last value
        self._assigned: Values = {}  # what was set in the summary, and not logged since
        self._summaries: dict[str, dict[str, float]] = {}  # by logged name
        self._counts: dict[str, int] = {}
        self._defined: dict[str, str] = {}  # by metric, the summary that stands for it
        self.has_heard = False

    def log(self, values: Values, step: int | None = None, commit: bool | None = None) -> None:
        if step is not None and step != self._step:
            self.commit()
            self._step = step
        values = self._renamed(values)
        self._open.update(values)
        self._assigned = {name: value for name, value in self._assigned.items() if name not in values}
        if commit or (commit is None and step is None):
            self.commit()
            self._step += 1

    def set_summary(self, values: Values) -> None:
        self._assigned.update(values := self._renamed(values))
        if not self._open:  # so that a trial that is stopped has them too
            self._unreported.update({name: value for name, value in values.items() if name not in self._metrics})

    def define_metric(self, pattern: str, summaries: list[str]) -> None:
        for metric in self._metrics:
            is_meant = metric.startswith(pattern[:-1]) if pattern.endswith("*") else metric == pattern
            if is_meant and len(summaries) == 1 and summaries[0] in _SUMMARIES:
                self._defined[metric] = summaries[0]

    def commit(self) -> None:
        step, self._open = self._open, {}
        self._summarise(step)
        self._unreported.update(step)
        if step and all(name in self._unreported for name in self._metrics):
            result, self._unreported = self._unreported, {}
            self._reported = {name: result[name] for name in self._metrics}
            self._report(result)

    def closing_result(self) -> Values:
        """What no result has had yet, with the metric as the run's summary has it. Empty if that is nothing new."""
        defined = {name: self._summaries[name][kind] for name, kind in self._defined.items() if name in self._summaries}
        final = {**self._reported, **defined, **self._assigned}
        return {**self._unreported, **final} if self._unreported or final != self._reported else {}

    def _renamed(self, values: Values) -> Values:
        """A nested metric may be named with `/`. And to tuner, `done` would mean that the trial is."""
        self.has_heard = True
        names = {"done": "logged_done", **{name.replace("/", "."): name for name in self._metrics}}
        return {name if names.get(name) in values else names.get(name, name): value for name, value in values.items()}

    def _summarise(self, step: Values) -> None:
        """A metric such as `accuracy.max` is W&B's name for a summary of `accuracy`."""
        derived = {name: name.rpartition(".") for name in self._metrics if name.rpartition(".")[2] in _SUMMARIES}
        for name in {*self._metrics, *(base for base, _, _ in derived.values())}:
            value = step.get(name)
            if isinstance(value, int) or (isinstance(value, float) and not math.isnan(value)):
                count = self._counts[name] = self._counts.get(name, 0) + 1
                so_far = self._summaries.get(name) or dict.fromkeys(_SUMMARIES, value)
                self._summaries[name] = {kind: add(so_far[kind], value, count) for kind, add in _SUMMARIES.items()}
        for name, (base, _, kind) in derived.items():
            if base in step and base in self._summaries:
                step.setdefault(name, self._summaries[base][kind])
