"""Successive halving that measures how far each rung can be trusted, and halves only as hard as that allows.

Promotion is as in Li et al. (2020), "A System for Massively Parallel Hyperparameter Tuning". Asking whether rungs
agree is from Bohdal et al. (2023), "PASHA: Efficient HPO and NAS with Progressive Resource Allocation". Ranking
paused trials by a forecast is from Swersky et al. (2014), "Freeze-Thaw Bayesian Optimization".
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.random import Generator

from tuner.common.validators import checked, whole
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialCreated, TrialEnded, TrialEvent, TrialReported, TrialRewound
from tuner.model.objective import WORST
from tuner.model.trial import Trial
from tuner.schedulers.base import PausedTrials, TimedScheduler
from tuner.schedulers.rung_places import RungPlaces
from tuner.search.surrogates.curves import RUNG_FACTOR, Curves, rung_of

_WINDOW = 128  # a cost cap on the paused and ended trials that are remembered
_MAX_RUNNING = 16  # in a full sample; any more would fill it with the trials that run longest, which are the best
_AUDIT_SHARE = 0.1  # of all iterations; empirical
_FINISHED_BEFORE_STOPPING = 3  # a stop cannot be taken back, so it needs evidence
_EARLIEST = RUNG_FACTOR**-4  # of the full length; before that a pause costs more than the training
_LATEST = 2 / 3  # of the full length; after that there is little left to save
_STALE = object()


class AutoScheduler(TimedScheduler):
    """Pauses or stops trials by a forecast of their final score, as far as such forecasts have proved right.

    Trials are ranked at iterations 1, 3, 9 and so on. The best third continue where the forecasts have been reliable,
    and up to all of them where they have not. The others are paused, or stopped if they give no checkpoint.

    Some trials, the audits, are trained in full whatever they report. The first audit shows how long a training is.
    Every trial ends at `max_t`, if that is given.

    The forecasts are fitted to a sample of recent trials. With many workers, most trials are outside that sample. They
    are ranked against it, and stopped instead of paused.
    """

    multi_objective = _can_do_without_pausing = True
    _ignores_rng = True

    def __init__(
        self,
        max_t: int | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__("training_iteration", metric, mode)
        self.max_t = None if max_t is None else checked("max_t", whole(1), max_t)
        self._curves = Curves()
        self._outside: set[int] = set()  # running, and not in the sample
        self._running: set[int] = set()
        self._inactive: dict[int, None] = {}  # paused or ended, oldest first
        self._iterations: dict[int, int] = {}  # for each trial in the sample, that of its latest score
        self._audits: set[int] = set()  # those in the sample
        self._total_iterations = self._later_audits = 0
        self._finished = 0
        self._length: int | None = self.max_t  # of a typical full training
        self._last_places: RungPlaces | None = None
        # The result, not yet observed, that `_last_places` includes. None if there is none, and _STALE after a change.
        self._placed: object = _STALE

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        return self._decide(result, Action.STOP if result.trial in self._outside else Action.PAUSE)

    def _decide_without_pausing(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        return self._decide(result, Action.STOP)

    def _decide(self, result: TrialReported, action: Action) -> Decision:
        if self.max_t and result.iteration >= self.max_t:
            return self._stop_at_max_t(self.max_t)
        if result.trial in self._audits or not self._is_judged_at(result.iteration):
            return CONTINUE
        if result.score == WORST and self._finished:
            return self._stop_as_diverged(result)
        is_final = action is Action.STOP
        if not self._curves.new_points(result) or (is_final and self._finished < _FINISHED_BEFORE_STOPPING):
            return CONTINUE
        place = self._places(result).best(rung_of(result.iteration), [result.trial])
        assert place
        if place.passes(is_final):
            return CONTINUE
        return Decision(action, f"{self.objective.describe(result)}; {place.why_not()}")

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision] | None:
        oldest = next(iter(paused))
        if oldest.number not in self._inactive:
            why = f"it was paused at iteration {oldest.iteration}, and {_WINDOW} later trials did not lift it"
            return oldest, Decision(Action.STOP, why)
        for number in paused.by_number:  # paused before the length was known, or by another scheduler
            if not self._curves.points.get(number) or not self._is_judged_at(self._iterations[number]):
                return paused.by_number[number]
        is_final, places = not paused.can_create and not paused.num_running, self._places()
        firsts = [place for rung in places.rungs if (place := places.best(rung, paused.by_number))]
        if promoted := next((place for place in firsts if place.passes(is_final)), None):
            return paused.by_number[promoted.trial]
        if not is_final:
            return None
        trial = paused.by_number[firsts[0].trial]
        if self._finished < _FINISHED_BEFORE_STOPPING:
            return trial
        return trial, Decision(Action.STOP, f"it was paused at iteration {trial.iteration}; {firsts[0].why_not()}")

    def observe(self, event: TrialEvent) -> None:
        trial, running = event.trial, len(self._running)
        if type(event) is TrialCreated and running >= _MAX_RUNNING and running + len(self._inactive) >= _WINDOW:
            self._outside.add(trial)
        if type(event) is TrialEnded and trial not in self._running and trial not in self._inactive:
            self._outside.discard(trial)
            self._curves.forget(trial)
        elif trial in self._outside and not (type(event) is TrialReported and event.pauses):
            self._curves.observe(event)
        else:
            self._observe_in_sample(event)

    def _observe_in_sample(self, event: TrialEvent) -> None:
        trial = event.trial
        if trial in self._outside:  # another scheduler has paused it
            self._outside.remove(trial)
            self._placed = _STALE
        if self._curves.observe(event) or type(event) is TrialCreated:
            self._placed = None if type(event) is TrialReported and self._placed == _identity(event) else _STALE
        if (type(event) is TrialReported and event.scores) or type(event) is TrialRewound:
            self._total_iterations += event.iteration - self._iterations.get(trial, 0)
            self._iterations[trial] = event.iteration
        if type(event) is TrialEnded or (type(event) is TrialReported and event.pauses):
            self._running.discard(trial)
            self._inactive[trial] = None
        elif type(event) is not TrialReported:
            self._inactive.pop(trial, None)
            self._running.add(trial)
        if type(event) is TrialCreated:
            self._trim_window()
            if self._needs_audit():
                self._later_audits += bool(self._finished)
                self._audits.add(trial)
        elif type(event) is TrialEnded and trial in self._curves.finals:
            lengths = sorted(self._iterations.get(each, event.iteration) for each in self._curves.finals)
            self._length, self._finished = lengths[len(lengths) // 2], self._finished + 1

    def _needs_audit(self) -> bool:
        if not self._finished or not self._length:
            return not self._audits & self._running
        return (self._later_audits + 1) * self._length <= _AUDIT_SHARE * self._total_iterations

    def _trim_window(self) -> None:
        while len(self._inactive) > _WINDOW:
            oldest = next(iter(self._inactive))
            del self._inactive[oldest]
            self._iterations.pop(oldest, None)
            self._audits.discard(oldest)
            self._curves.forget(oldest)

    def _places(self, latest: TrialReported | None = None) -> RungPlaces:
        """The last answer is kept, since a pause and the choice of the next trial ask about the same curves."""
        if not self._last_places or self._placed != (latest and _identity(latest)):
            trials = sorted({*self._running, *self._inactive, *([latest.trial] if latest else [])})
            tables = self._curves.tables(trials, len(self.objective), latest)
            self._last_places = RungPlaces(trials, tables, self._audits, self._last_places)
            self._placed = latest and _identity(latest)
        return self._last_places

    def _is_judged_at(self, iteration: int) -> bool:
        return not self._length or math.floor(_EARLIEST * self._length) <= iteration <= _LATEST * self._length


def _identity(result: TrialReported) -> object:
    return result.trial, result.iteration, result.scores
