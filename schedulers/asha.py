"""Asynchronous successive halving (ASHA).

Li et al. (2020), "A System for Massively Parallel Hyperparameter Tuning".
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import Generator
from sortedcontainers import SortedList

from tuner.common.validators import checked, flag, real, whole
from tuner.errors import InputError
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import Scores, TrialEnded, TrialEvent, TrialReported
from tuner.model.history import History
from tuner.model.objective import WORST
from tuner.model.trial import Trial
from tuner.schedulers.base import PausedTrials, TimedScheduler
from tuner.schedulers.ranked import ParetoScores, RankedScores

_INVERSE_GOLDEN_RATIO = 0.6180339887498949

Rung = tuple[int, int]  # bracket and level


class _RungResult(NamedTuple):
    iteration: int
    level: int  # which rung of its bracket, from the lowest
    score: float


class ASHAScheduler(TimedScheduler):
    """Stops a trial at a rung unless it is in the best `1 / reduction_factor` of the trials that came before it.

    This is asynchronous successive halving. The rungs are at `grace_period` times each power of `reduction_factor`, as
    measured by `time_attr`. Every trial ends at `max_t`, unless `stop_last_trials` is false. Each further bracket
    starts one rung later. With several objectives, trials are ranked by their Pareto front.

    With `promote`, a trial is paused instead of stopped, and resumed once later results put it in that best share.
    """

    _ignores_rng = True

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
        promote: bool = False,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.grace_period = checked("grace_period", real(1e-6), grace_period)
        self.max_t = checked("max_t", real(1e-6), max_t)
        self.reduction_factor = checked("reduction_factor", real(1.01), reduction_factor)
        self.brackets = checked("brackets", whole(1), brackets)
        self.stop_last_trials = checked("stop_last_trials", flag, stop_last_trials)
        self.promote = self.needs_checkpoints = checked("promote", flag, promote)
        self.multi_objective = not promote
        if not self.grace_period <= self.max_t < 1e18:
            raise InputError(f"must be finite and at least grace_period ({grace_period}), got {max_t}.", ("max_t",))
        powers = (self.grace_period * self.reduction_factor**level for level in itertools.count())
        self._milestones = list(itertools.takewhile(lambda time: time < self.max_t, powers))
        # A bracket that starts later spends more on each trial, so it gets fewer of them.
        rungs = range(len(self._milestones), -1, -1)[: self.brackets]
        self._shares = list(itertools.accumulate(self.reduction_factor**n / (n + 1) for n in rungs))
        self._rungs: dict[Rung, RankedScores] = defaultdict(RankedScores)
        self._fronts: dict[Rung, ParetoScores] = defaultdict(ParetoScores)
        self._results = History[_RungResult]()  # by trial, while it may be rewound
        self._paused: dict[Rung, SortedList] = defaultdict(SortedList)  # (score, trial number), best first

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        time, score = self._time_of(result), result.score
        if time is not None and time >= self.max_t and self.stop_last_trials:
            return self._stop_at_max_t(self.max_t)
        if time is None or score is None:
            return CONTINUE
        if score == WORST:
            return self._stop_as_diverged(result) if time >= self.grace_period else CONTINUE
        level = self._new_level(trial.number, time)
        if level is None or not result.scores:
            return CONTINUE
        rung = self._bracket_of(trial.number), level
        if self.promote:
            places = int((len(self._rungs[rung]) + 1) / self.reduction_factor)
            return CONTINUE if self._is_within(rung, score, places) else Decision(Action.PAUSE, "it awaits promotion")
        why = self._why_not_passed(rung, result.scores)
        return Decision(Action.STOP, f"{self.objective.describe(result)}; {why}") if why else CONTINUE

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision] | None:
        only_paused_remain = not paused.can_create and not paused.num_running
        rungs = sorted(self._paused, key=lambda rung: -rung[1])
        waiting = [(rung, self._paused[rung][0]) for rung in rungs if self._paused[rung]]
        # Once nothing else can run, each rung promotes at least one, so that some trial is trained in full.
        min_places = 1 if only_paused_remain else 0
        for rung, (score, number) in waiting:
            if self._is_within(rung, score, max(int(len(self._rungs[rung]) / self.reduction_factor), min_places)):
                return paused.by_number[number]
        if not only_paused_remain:
            return None
        if not waiting:  # another scheduler paused them, before any rung
            return next(iter(paused))
        rung, (score, number) = waiting[0]
        earlier, show = self._rungs[rung], self.objective.show
        cutoff = earlier.at(max(int(len(earlier) / self.reduction_factor), 1) - 1)
        reason = (
            f"{self.objective.metrics[0]} {show(score)} at iteration {self._results[number][-1].iteration}; "
            f"it was never promoted, as the rung's cut-off was {show(cutoff)}"
        )
        return paused.by_number[number], Decision(Action.STOP, reason)

    def observe(self, event: TrialEvent) -> None:
        if self.promote:
            self._mark_paused(event.trial, False)
        self._update_rungs(event)
        if self.promote and type(event) is TrialReported and event.pauses:
            self._mark_paused(event.trial, True)

    def _mark_paused(self, trial: int, is_paused: bool) -> None:
        if results := self._results.get(trial):
            paused = self._paused[self._bracket_of(trial), results[-1].level]
            if is_paused:
                paused.add((results[-1].score, trial))
            else:
                paused.discard((results[-1].score, trial))

    def _is_within(self, rung: Rung, score: float, places: int) -> bool:
        return places > 0 and score <= self._rungs[rung].at(places - 1)

    def _update_rungs(self, event: TrialEvent) -> None:
        for retracted in self._results.observe(event):
            rung = self._bracket_of(event.trial), retracted.level
            if len(self.objective) > 1:
                self._fronts[rung].remove(event.trial)
            else:
                self._rungs[rung].remove(retracted.score)
        if type(event) is TrialReported:
            time, score = self._time_of(event), event.score
            if time is None or score is None or score == WORST:
                return
            if (level := self._new_level(event.trial, time)) is not None:
                self._results[event.trial].append(_RungResult(event.iteration, level, score))
                rung = self._bracket_of(event.trial), level
                if len(self.objective) > 1 and event.scores:
                    self._fronts[rung].add(event.trial, event.scores)
                else:
                    self._rungs[rung].add(score)
        elif type(event) is TrialEnded and not event.failed:
            self._results.pop(event.trial, None)

    def _why_not_passed(self, rung: Rung, scores: Scores) -> str | None:
        """Why these scores do not pass the rung, if they do not."""
        if len(scores) > 1:
            better, others = self._fronts[rung].rank(scores)
            if better and better >= (others + 1) / self.reduction_factor:
                return f"{better} of {others} earlier trials at the rung were on better Pareto fronts"
        elif (earlier := self._rungs.get(rung)) and scores[0] > (cutoff := earlier.quantile(1 / self.reduction_factor)):
            return f"the rung's cut-off was {self.objective.show(cutoff)}"
        return None

    def _new_level(self, trial: int, time: float) -> int | None:
        """The highest rung that the trial has reached, unless it has been judged there already."""
        level = bisect.bisect_right(self._milestones, time) - 1
        results = self._results.get(trial)
        lowest = results[-1].level + 1 if results else self._bracket_of(trial)
        return level if level >= lowest else None

    def _bracket_of(self, trial: int) -> int:
        # Multiples of the golden ratio are evenly spread modulo 1, so even the first few trials split by the shares.
        return bisect.bisect_right(self._shares, trial * _INVERSE_GOLDEN_RATIO % 1 * self._shares[-1])
