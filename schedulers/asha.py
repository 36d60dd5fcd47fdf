"""Asynchronous successive halving."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from tuner.errors import InputError
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialEnded, TrialEvent, TrialReported, TrialRewound
from tuner.model.objective import WORST
from tuner.model.plugin import at_least
from tuner.model.trial import Trial
from tuner.schedulers.base import TimedScheduler
from tuner.schedulers.ranked import RankedScores

if TYPE_CHECKING:
    from numpy.random import Generator

_GOLDEN_RATIO = 0.6180339887498949


class _Visit(NamedTuple):
    iteration: int
    level: int
    score: float


class ASHAScheduler(TimedScheduler):
    """Stops a trial at a rung unless it is in the best `1 / reduction_factor` of those that came before.

    The rungs are at `grace_period` times each power of `reduction_factor`, below `max_t`, where every
    trial ends. Each further bracket starts one rung later.
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.grace_period = at_least("grace_period", grace_period, 1e-6)
        self.max_t = at_least("max_t", max_t, 1e-6)
        self.reduction_factor = at_least("reduction_factor", reduction_factor, 1.01)
        self.brackets = at_least("brackets", brackets, 1, whole=True)
        self.stop_last_trials = stop_last_trials
        if not self.grace_period <= self.max_t < 1e18:
            raise InputError(f"must be finite and at least grace_period ({grace_period}), got {max_t}.", ("max_t",))
        powers = (self.grace_period * self.reduction_factor**level for level in itertools.count())
        self._milestones = list(itertools.takewhile(lambda time: time < self.max_t, powers))
        # A bracket that starts later spends more on each trial, so it gets fewer of them.
        rungs = range(len(self._milestones), -1, -1)[: self.brackets]
        self._shares = list(itertools.accumulate(self.reduction_factor**n / (n + 1) for n in rungs))
        self._rungs: dict[tuple[int, int], RankedScores] = defaultdict(RankedScores)  # by bracket and level
        self._visits: dict[int, list[_Visit]] = defaultdict(list)  # by trial, while it may be rewound

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        time, score = self.time_of(result), result.score
        if time is not None and time >= self.max_t and self.stop_last_trials:
            return Decision(Action.STOP, f"reached max_t, {self.time_attr} {self.max_t:g}")
        if time is None or score is None:
            return CONTINUE
        if score == WORST:
            return self.stop_as_diverged(result) if time >= self.grace_period else CONTINUE
        level = self._new_level(trial.number, time)
        rung = None if level is None else self._rungs.get((self._bracket_of(trial.number), level))
        if not rung or score <= (cutoff := rung.quantile(1 / self.reduction_factor)):
            return CONTINUE
        reason = f"{self.objective.describe(result)}; the rung's cut-off was {self.objective.show(cutoff)}"
        return Decision(Action.STOP, reason)

    def observe(self, event: TrialEvent) -> None:
        if type(event) is TrialReported:
            time, score = self.time_of(event), event.score
            if time is None or score is None or score == WORST:
                return
            if (level := self._new_level(event.trial, time)) is not None:
                self._visits[event.trial].append(_Visit(event.iteration, level, score))
                self._rungs[self._bracket_of(event.trial), level].add(score)
        elif type(event) is TrialRewound:
            visits = self._visits[event.trial]
            while visits and visits[-1].iteration > event.iteration:
                visit = visits.pop()
                self._rungs[self._bracket_of(event.trial), visit.level].remove(visit.score)
        elif type(event) is TrialEnded and not event.failed:
            self._visits.pop(event.trial, None)

    def _new_level(self, trial: int, time: float) -> int | None:
        """The highest rung that the trial has reached, unless it has been judged there already."""
        level = bisect.bisect_right(self._milestones, time) - 1
        visits = self._visits.get(trial)
        lowest = visits[-1].level + 1 if visits else self._bracket_of(trial)
        return level if level >= lowest else None

    def _bracket_of(self, trial: int) -> int:
        # Multiples of the golden ratio spread evenly, so each bracket has its share at every point.
        return bisect.bisect_right(self._shares, trial * _GOLDEN_RATIO % 1 * self._shares[-1])
