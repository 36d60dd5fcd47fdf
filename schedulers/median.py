"""The median stopping rule.

Golovin et al. (2017), "Google Vizier: A Service for Black-Box Optimization".
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from numpy.random import Generator

from tuner.common.validators import checked, flag, real, whole
from tuner.errors import InputError
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialEnded, TrialEvent, TrialReported
from tuner.model.history import History
from tuner.model.objective import WORST
from tuner.model.trial import Trial
from tuner.schedulers.base import TimedScheduler
from tuner.schedulers.ranked import RankedScores

# Cost caps: trials are compared at stages, which after this many iterations are spaced on a log scale.
_EXACT_ITERATIONS = 1024
_STAGES_PER_DOUBLING = 32


class _Step(NamedTuple):
    """A trial's running statistics after one result."""

    iteration: int
    stage: int
    results: int
    mean: float
    best: float


class MedianStoppingRule(TimedScheduler):
    """Stops a trial whose best value so far is worse than the median of the other trials' running means.

    A trial is compared with those that have come at least as far, once there are `min_samples_required` of them. Each
    mean runs from `grace_period` to the same point. With `hard_stop=False` the trial is paused instead, and continues
    when no new trial is left.
    """

    _ignores_rng = True

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        grace_period: float = 1,
        min_samples_required: int = 3,
        min_time_slice: float = 0,
        hard_stop: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.grace_period = checked("grace_period", real(0), grace_period)
        self.min_samples_required = checked("min_samples_required", whole(1), min_samples_required)
        if min_time_slice:
            raise InputError(
                "is not supported: a trial with too few others to compare with simply goes on. "
                "Leave it out, or use grace_period.",
                ("min_time_slice",),
            )
        self.hard_stop = checked("hard_stop", flag, hard_stop)
        self.needs_checkpoints = not hard_stop
        self._means: dict[int, RankedScores] = defaultdict(RankedScores)  # by stage
        self._steps = History[_Step]()  # by trial, while it may be rewound

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        stage, score = self._stage_of(result), result.score
        if stage is None or score is None:
            return CONTINUE
        if score == WORST:
            return self._stop_as_diverged(result)
        last, others = self._last_step(trial.number), self._means.get(stage, ())
        if (last and stage <= last.stage) or len(others) < self.min_samples_required:
            return CONTINUE
        best = min(score, last.best) if last else score
        median = self._means[stage].quantile(0.5)
        if best <= median:
            return CONTINUE
        show = self.objective.show
        reason = (
            f"{self.objective.describe(result)}; its best so far, {show(best)}, is worse than "
            f"{show(median)}, the median running mean of {len(others)} other trials"
        )
        return Decision(Action.STOP if self.hard_stop else Action.PAUSE, reason)

    def observe(self, event: TrialEvent) -> None:
        if retracted := self._steps.observe(event):
            for step, previous in zip(retracted, [*retracted[1:], self._last_step(event.trial)], strict=True):
                for stage, mean in _entries(previous, step):
                    self._means[stage].remove(mean)
        elif type(event) is TrialReported:
            self._add_step(event)
        elif type(event) is TrialEnded and not event.failed:
            self._steps.pop(event.trial, None)

    def _last_step(self, trial: int) -> _Step | None:
        steps = self._steps.get(trial)
        return steps[-1] if steps else None

    def _add_step(self, result: TrialReported) -> None:
        stage, score = self._stage_of(result), result.score
        if stage is None or score is None or score == WORST:
            return
        last = self._last_step(result.trial)
        if last is None:
            step = _Step(result.iteration, stage, 1, score, score)
        else:
            count = last.results + 1
            # In this form a constant score stays exactly its own mean.
            mean = last.mean + (score / count - last.mean / count)
            step = _Step(result.iteration, max(stage, last.stage), count, mean, min(score, last.best))
        self._steps[result.trial].append(step)
        for each_stage, mean in _entries(last, step):
            self._means[each_stage].add(mean)

    def _stage_of(self, result: TrialReported) -> int | None:
        """Times within about 2% of each other share a stage, so that trials timed in seconds can be compared."""
        time = self._time_of(result)
        if time is None or time < self.grace_period:
            return None
        if self.time_attr != "training_iteration":
            return math.ceil(_STAGES_PER_DOUBLING * math.log2(max(time, 1e-3)))
        if time <= _EXACT_ITERATIONS:
            return int(time)
        return _EXACT_ITERATIONS + math.ceil(_STAGES_PER_DOUBLING * math.log2(time / _EXACT_ITERATIONS))


def _entries(last: _Step | None, step: _Step) -> list[tuple[int, float]]:
    """The (stage, mean) pairs that a step adds. Stages that it skipped get the previous mean."""
    if last is None or step.stage == last.stage + 1:
        return [(step.stage, step.mean)]
    if step.stage == last.stage:
        return []
    return [*((stage, last.mean) for stage in range(last.stage + 1, step.stage)), (step.stage, step.mean)]
