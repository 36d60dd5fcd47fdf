"""How far an experiment has come, and who leads, without looking at every trial."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable

from tuner import text
from tuner.analysis.noise import unpaired_gap
from tuner.analysis.ranking import RankedTrial, order_of, own_entry, ranked
from tuner.analysis.standings import Standings
from tuner.model.events import Clock
from tuner.model.length import is_verdict
from tuner.model.state import ExperimentState
from tuner.model.trial import FINISHED, Status, TrialState

_LEADERS = 5
_MAX_UNFINISHED = 2_000


class ProgressStats:
    """Owns the list of the best finished configs, which it updates as each trial ends."""

    def __init__(
        self,
        state: ExperimentState,
        total: int | None,
        budget_s: float | None,
        clock: Clock,
        repeats: int = 1,
        is_rerun: bool = False,
    ) -> None:
        self._state, self.total, self._budget_s, self._clock = state, total, budget_s, clock
        self._done_before, self._began = self.done, self._clock()
        self._is_rerun = is_rerun
        self.standings = Standings(state, repeats, state.longest)
        self._best: list[TrialState] = []  # one trial of each config
        self._verdicts: Counter[int] = Counter()  # by the iteration at which they ended a trial
        for trial in state.by_status[Status.TERMINATED].values():
            self.note_finished(trial)

    @property
    def done(self) -> int:
        return self._state.count(*FINISHED)

    @property
    def elapsed_s(self) -> float:
        return self._state.elapsed_s(self._clock())

    @property
    def fraction(self) -> float | None:
        known = [part / whole for part, whole in ((self.done, self.total), (self.elapsed_s, self._budget_s)) if whole]
        return min(max(known), 1.0) if known else None

    @property
    def left_s(self) -> float | None:
        estimates = [self._budget_s - self.elapsed_s] if self._budget_s else []
        if self.total and (done_now := self.done - self._done_before) > 0:
            estimates.append((self._clock() - self._began) / done_now * (self.total - self.done))
        return max(min(estimates), 0) if estimates else None

    def set_limits(self, total: int | None, budget_s: float | None) -> None:
        self.total, self._budget_s = total, budget_s

    def note_result(self, iteration: int) -> None:
        self.standings.longest = max(self.standings.longest, iteration)

    def note_finished(self, trial: TrialState) -> None:
        if is_verdict(trial.stop_reason, trial.stop_detail) and not trial.has_diverged:
            self._verdicts[trial.iteration] += 1
        repeats = self.standings.repeats_of(trial)
        # A mean that may yet get worse must not push out one that is final.
        if len(repeats) == self.standings.repeats and all(each.status in FINISHED for each in repeats):
            self._best = [each.trial for each in self._leaders_among([*self._best, trial])]

    def counts(self) -> str:
        stopped_early = self._verdicts.total() - self._verdicts[self.standings.longest]
        return text.counts(self._state, {"stopped early": stopped_early})

    def leaders(self) -> list[RankedTrial]:
        by_status, repeats = self._state.by_status, self.standings.repeats
        unfinished = itertools.chain(
            *(by_status[status].values() for status in (Status.RUNNING, Status.PAUSED, Status.PENDING))
        )
        contenders = list(itertools.islice(unfinished, _MAX_UNFINISHED // repeats + 1))
        if repeats == 1:  # ranking thousands of paused trials at each redraw would hold up the runner
            contenders = [
                each.trial for each in heapq.nsmallest(_LEADERS, filter(None, map(own_entry, contenders)), order_of)
            ]
        # The last config may have repeats that are not created yet.
        return self._leaders_among([*self._best, *contenders, *self._state.trials[-1:]])

    def best_so_far(self) -> str:
        if not (leaders := self.leaders()):
            return ""
        first, *others = leaders
        line = f"best so far {self.standings.values(first, self._state.objective)} ({first.trial})"
        # A rerun has a better test, of pairs under one seed, and ends with that.
        if self._is_rerun or len(self._state.objective) > 1 or len(first.samples) < 2:
            return line
        rivals = math.ceil(len(self._state.trials) / self.standings.repeats) - 1
        measured = (each for each in others if len(each.samples) > 1)
        tied = [str(each.trial) for each in measured if unpaired_gap(first.samples, each.samples, rivals).is_tied]
        return f"{line}, tied with {', '.join(tied)}" if tied else line

    def trials_to_show(self) -> list[TrialState]:
        """The leaders, and a few of the others that are running."""
        leaders = [each.trial for each in self.leaders()]
        running = itertools.islice(
            self._state.by_status[Status.RUNNING].values(), 2 * _LEADERS * self.standings.repeats
        )
        return self.standings.one_for_each_config([*leaders, *running])[: len(leaders) + _LEADERS]

    def _leaders_among(self, trials: Iterable[TrialState]) -> list[RankedTrial]:
        firsts = self.standings.one_for_each_config(trials)
        entries = (own_entry(each) for trial in firsts for each in self.standings.repeats_of(trial))
        return ranked(entries, self.standings.repeats)[:_LEADERS]
