"""Limits the retries that cost a trial nothing, since it may be what takes its worker or its node down."""

from __future__ import annotations

from collections import Counter

from tuner.model.executor import Failure, FailureSource
from tuner.model.trial import TrialState

_LIMITS = {FailureSource.NODE: 4, FailureSource.WORKER: 12}  # the failure that reaches its limit is the trial's


class FreeRetries:
    """A trial's count starts again whenever it has a later checkpoint to go on from, or has got further."""

    def __init__(self) -> None:
        self._counts: dict[int, Counter[FailureSource]] = {}
        self._furthest: dict[int, tuple[int, int]] = {}

    def judge(self, trial: TrialState, failure: Failure) -> Failure:
        """The failure as the study is to hear of it: the trial's, its worker's, or its checkpoint's."""
        source = failure.source
        if source not in _LIMITS:
            return failure._replace(source=FailureSource.TRIAL) if source is FailureSource.MEMORY else failure
        progress = (trial.restart.iteration if trial.restart else 0, trial.iteration)
        if progress > self._furthest.get(trial.number, (-1, -1)):
            self._furthest[trial.number], self._counts[trial.number] = progress, Counter()
        counts = self._counts[trial.number]
        counts[source] += 1
        if counts[source] < _LIMITS[source]:
            return failure._replace(source=FailureSource.WORKER)
        summary = f"{failure.summary}, {counts[source]} times with no progress between, so the trial may be the cause"
        return Failure(summary, f"{summary}\n\n{failure.details}")
