"""The seconds that trials really ran, including what failed or was taken back by a restart."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import NamedTuple

from tuner.model.events import Event, RunStarted, TrialEvent, TrialReported, TrialStarted
from tuner.model.state import ExperimentState
from tuner.model.trial import Status


class Moment(NamedTuple):
    """When a result was reported, in seconds."""

    elapsed_s: float  # that the experiment had run
    trained_s: float  # that its trial had trained
    compute_s: float  # that all trials had run


_WIDTH = len(Moment._fields)


class Compute:
    """Counts each step as the trial timed it, and by the driver's clock what an attempt spent after its last result."""

    def __init__(self) -> None:
        self._counted_s = self._now = 0.0
        self._since: dict[int, float] = {}  # by running trial: the time up to which it has been counted
        self._moments: dict[int, array[float]] = defaultdict(lambda: array("d"))  # by trial, laid end to end

    def observe(self, event: Event, state: ExperimentState) -> None:
        if type(event) is RunStarted:  # those that were running ended with the last driver
            self._counted_s = self.total_s
            self._since.clear()
        now = self._now = state.elapsed_s()
        if not isinstance(event, TrialEvent):
            return
        since = self._since.pop(event.trial, now)
        if type(event) is TrialReported:
            self._counted_s += event.step_s
            moments = self._moments[event.trial]
            del moments[(event.iteration - 1) * _WIDTH :]
            moments.extend((now, event.total_s, self._counted_s))
        else:
            self._counted_s += max(now - since, 0)
        if type(event) in (TrialStarted, TrialReported) and state.trials[event.trial].status is Status.RUNNING:
            self._since[event.trial] = now

    @property
    def total_s(self) -> float:
        return self._counted_s + sum(max(self._now - start, 0) for start in self._since.values())

    def moment_of(self, trial: int, iteration: int) -> Moment:
        return Moment(*self._moments[trial][(iteration - 1) * _WIDTH : iteration * _WIDTH])
