"""HyperBand: synchronous successive halving, in brackets that range from stopping very early to not at all.

Li et al. (2018), "Hyperband: A Novel Bandit-Based Approach to Hyperparameter Optimization".
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.random import Generator
from sortedcontainers import SortedList

from tuner.common.validators import checked, flag, real
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialEnded, TrialEvent, TrialExploited, TrialReported
from tuner.model.history import History
from tuner.model.objective import WORST
from tuner.model.trial import Trial
from tuner.schedulers.base import PausedTrials, TimedScheduler
from tuner.space.domains import exact


class _RungResult(NamedTuple):
    iteration: int
    score: float


class _Member(NamedTuple):
    scores: tuple[float, ...]  # at each rung that it has reached
    is_alive: bool
    is_paused: bool
    has_failed: bool


class _Bracket:
    """Its trials, kept in order as events come, so that a choice among them costs O(log n)."""

    def __init__(self, size: int, milestones: list[int]) -> None:
        self.size, self.milestones = size, milestones
        self.results = History[_RungResult]()
        self.members: dict[int, _Member] = {}
        self.rungs_reached = SortedList()  # by each live trial
        self.ranked: dict[int, SortedList] = defaultdict(SortedList)  # by rung: (score, trial), best first
        self.paused_ranked: dict[int, SortedList] = defaultdict(SortedList)  # likewise
        self.paused: dict[int, OrderedDict[int, None]] = defaultdict(OrderedDict)  # by rungs reached, oldest first

    def update(self, trial: int, member: _Member) -> None:
        if member == (old := self.members.get(trial)):
            return
        if old:
            for ranking, entry in self._entries(trial, old):
                ranking.remove(entry)
            self.paused[len(old.scores)].pop(trial, None)
        self.members[trial] = member
        for ranking, entry in self._entries(trial, member):
            ranking.add(entry)
        if member.is_paused:
            self.paused[len(member.scores)][trial] = None

    def _entries(self, trial: int, member: _Member) -> Iterator[tuple[SortedList, Any]]:
        if member.is_alive:
            yield self.rungs_reached, len(member.scores)
        for level, score in enumerate(member.scores):
            if score != WORST and not member.has_failed:
                yield self.ranked[level], (score, trial)
            if member.is_paused:
                yield self.paused_ranked[level], (score, trial)


class HyperBandScheduler(TimedScheduler):
    """Runs successive halving in brackets, which range from stopping trials very early to not stopping them at all.

    Trials fill the brackets in turn. Each trial pauses at a rung until the rest of its bracket has arrived, and then
    the best `1 / reduction_factor` continue. Every trial ends at `max_t`, unless `stop_last_trials` is false.
    """

    needs_checkpoints = True

    _ignores_rng = True

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 81,
        reduction_factor: float = 3,
        stop_last_trials: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.max_t = checked("max_t", real(1, 1e18), max_t)
        self.reduction_factor = checked("reduction_factor", real(1.1, 1e6), reduction_factor)
        self.stop_last_trials = checked("stop_last_trials", flag, stop_last_trials)
        # In exact arithmetic: in floats, log(243) / log(3) is just under 5.
        factor, longest = exact(self.reduction_factor), exact(self.max_t)
        count = next(rungs for rungs in itertools.count() if factor**rungs > longest)
        self.brackets = [
            (math.ceil(count * factor**rungs / (rungs + 1)), [round(longest / factor**k) for k in range(rungs, 0, -1)])
            for rungs in reversed(range(count))
        ]  # for each bracket, its number of trials and the times of its rungs
        self._ends = list(itertools.accumulate(size for size, _ in self.brackets))
        self._open: dict[int, _Bracket] = {}
        self._with_paused: set[int] = set()  # few, since each but the last waits for a running trial

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        time, bracket = self._time_of(result), self._bracket_of(trial.number)
        if time is not None and time >= self.max_t and self.stop_last_trials:
            return self._stop_at_max_t(self.max_t)
        if time is None or result.score is None:
            return CONTINUE
        reached = bisect.bisect_right(bracket.milestones, time)
        if result.score == WORST and reached:
            return self._stop_as_diverged(result)
        if reached > len(bracket.results.get(trial.number, ())):
            return Decision(
                Action.PAUSE, f"it waits for its bracket at {self.time_attr} {bracket.milestones[reached - 1]}"
            )
        return CONTINUE

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision] | None:
        for index in sorted(self._with_paused):
            bracket = self._open[index]
            is_filled = len(bracket.members) == bracket.size or not paused.can_create
            if is_filled and (choice := self._halve(bracket, paused)):
                return choice
        return None

    def _num_resumable(self, num_paused: int, can_create: bool) -> int:
        brackets = (self._open[index] for index in self._with_paused)
        filled = (bracket for bracket in brackets if len(bracket.members) == bracket.size or not can_create)
        return max(sum(len(bracket.paused[bracket.rungs_reached[0]]) for bracket in filled), 1)

    def observe(self, event: TrialEvent) -> None:
        bracket = self._bracket_of(event.trial)
        bracket.results.observe(event)
        results = bracket.results[event.trial]
        if type(event) is TrialReported and event.score is not None and (time := self._time_of(event)) is not None:
            new_rungs = bisect.bisect_right(bracket.milestones, time) - len(results)
            results += [_RungResult(event.iteration, event.score)] * new_rungs
        member = _Member(
            scores=tuple(result.score for result in results),
            is_alive=type(event) is not TrialEnded,
            is_paused=type(event) is TrialExploited or (type(event) is TrialReported and event.pauses),
            has_failed=type(event) is TrialEnded and event.failed,
        )
        bracket.update(event.trial, member)
        if any(bracket.paused.values()):
            self._with_paused.add(self._index_of(event.trial))
        else:
            self._with_paused.discard(self._index_of(event.trial))

    def _halve(self, bracket: _Bracket, paused: PausedTrials) -> Trial | tuple[Trial, Decision] | None:
        """Of the rungs that all live trials have reached: stop a trial that missed one, or resume one that passed."""
        complete = bracket.rungs_reached[0]
        for level in range(complete):
            ranked, (score, worst) = bracket.ranked[level], bracket.paused_ranked[level][-1]
            kept = max(round(len(ranked) / self.reduction_factor), 1)
            if ranked and (score, worst) > ranked[kept - 1]:
                show, iteration = self.objective.show, bracket.results[worst][level].iteration
                return paused.by_number[worst], Decision(
                    Action.STOP,
                    f"{self.objective.metrics[0]} {show(score)} at iteration {iteration}; its bracket kept the "
                    f"best {kept} of {len(ranked)}, and the cut-off was {show(ranked[kept - 1][0])}",
                )
        return next((paused.by_number[number] for number in bracket.paused[complete]), None)

    def _index_of(self, trial: int) -> int:
        cycle, place = divmod(trial, self._ends[-1])
        return cycle * len(self._ends) + bisect.bisect_right(self._ends, place)

    def _bracket_of(self, trial: int) -> _Bracket:
        index = self._index_of(trial)
        if index not in self._open:
            size, milestones = self.brackets[index % len(self.brackets)]
            self._open[index] = _Bracket(size, milestones)
        return self._open[index]
