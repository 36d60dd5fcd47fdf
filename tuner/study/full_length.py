"""Lets a function that has done its last step return, so that the code after its loop runs.

Nobody tells tuner how long a loop is. So where a stop may fall on the last step, the trial is left to go on.
If it returns, or reports from somewhere new, its loop had ended. If it reports from its loop again, that
result is dropped and the trial is stopped. After a few of those, trials like it are stopped at once.
"""

from __future__ import annotations

import re
from collections import Counter

from tuner.common.keys import flatten
from tuner.model.decision import Action
from tuner.model.events import Event, StopReason, TrialEnded, TrialReported, TrialRewound
from tuner.model.executor import Report
from tuner.model.state import ExperimentState
from tuner.model.trial import TrialState
from tuner.study.stop_rules import COUNTS_STEPS, StopCause

_TRIES = 3  # wasted steps that are allowed, and as many more for each trial that did return
_MAX_CLOSING = 10  # reports, where a loop after the training makes them, as one over test sets does

# Stops of one kind are expected to turn out alike. A kind is the iteration of the stop, or None at a limit, and the
# keys of the config, such as `epochs`, whose value is that iteration.
Kind = tuple[int | None, tuple[str, ...]]


def cause_reached(trial: TrialState) -> StopCause | None:
    """Why a trial that has been left to return will end."""
    last = trial.last
    if trial.extension and trial.iteration <= trial.extension.iteration:
        return None
    if last and last.reason and last.decision and last.decision.action is Action.CONTINUE:
        return StopCause(last.reason, last.decision.reason)
    return None


class FullLength:
    """Owns what has been seen of how long the trainable's loop is. Replay rebuilds it, so a resume decides alike."""

    def __init__(self, state: ExperimentState) -> None:
        self._state = state
        self._longest = 0  # the latest iteration at which a trial was not stopped
        self._waiting: dict[int, Kind] = {}  # the trials that have been left to return
        self._without_loop: set[int] = set()  # of those: it said `done`, or has shown no loop that could have ended
        self._last_steps: dict[int, TrialReported] = {}  # of those: the result that would have stopped it
        self._returned: Counter[Kind] = Counter()
        self._overran: Counter[Kind] = Counter()

    def observe(self, event: Event) -> None:
        if type(event) is TrialReported:
            if event.reason is None:
                self._longest = max(self._longest, event.iteration)
            elif event.call_site is not None and event.trial not in self._waiting:
                trial = self._state.trials[event.trial]
                self._waiting[event.trial], self._last_steps[event.trial] = _kind(trial, event), event
        elif type(event) is TrialRewound:
            if (step := self._last_steps.get(event.trial)) and step.iteration > event.iteration:
                self._forget(event.trial)
        elif type(event) is TrialEnded and (kind := self._forget(event.trial)):
            (self._overran if event.overran else self._returned)[kind] += 1

    def may_return(self, trial: TrialState, result: TrialReported, report: Report) -> bool:
        """Whether to leave the trial to return, instead of stopping it on this result."""
        kind = _kind(trial, result)
        is_possible = result.at_limit or result.iteration >= self._longest or bool(kind[1] or self._returned[kind])
        if not is_possible or self._overran[kind] >= _TRIES * (1 + self._returned[kind]):
            return False
        if result.reason is StopReason.COMPLETED or not (result.at_limit or report.is_looping):
            self._without_loop.add(trial.number)
        return True

    def is_closing(self, trial: TrialState, report: Report) -> bool:
        """Whether a report of a trial that was left to return is to be kept, since it is not another step."""
        last = trial.last
        assert last
        if self._is_in_last_epoch(trial, report):
            return True
        if report.is_looping or report.call_site == last.call_site:
            return self._is_in_closing_loop(trial, report)
        is_return_value = report.call_site is None and last.reason is not StopReason.COMPLETED
        is_like_a_step = bool(report.metrics.keys() & last.metrics.keys() - {"done"})
        return trial.number not in self._without_loop or is_return_value or not is_like_a_step

    def _is_in_last_epoch(self, trial: TrialState, report: Report) -> bool:
        """A limit on the trial's own count is reached by the first of the reports that share that count."""
        step, cause = self._last_steps.get(trial.number), cause_reached(trial)
        if not step or not cause or cause.reason is StopReason.COMPLETED or report.iteration >= 2 * step.iteration:
            return False
        before, now = flatten(step.metrics), flatten(report.metrics)
        counts = [name for name in re.split(r"[ ,]+", cause.detail) if name in before and COUNTS_STEPS.search(name)]
        return self._waiting[trial.number][0] is None and any(now.get(name) == before[name] for name in counts)

    def _is_in_closing_loop(self, trial: TrialState, report: Report) -> bool:
        step, last = self._last_steps.get(trial.number), trial.last
        if step is None or last is None or not 0 < last.iteration - step.iteration < _MAX_CLOSING:
            return False
        return report.call_site == last.call_site and not report.metrics.keys() & step.metrics.keys()

    def _forget(self, trial: int) -> Kind | None:
        self._last_steps.pop(trial, None)
        self._without_loop.discard(trial)
        return self._waiting.pop(trial, None)


def _kind(trial: TrialState, result: TrialReported) -> Kind:
    lengths = (key for key, value in flatten(trial.current_config).items() if _is_length(key, value, result.iteration))
    return None if result.at_limit else result.iteration, tuple(lengths)


def _is_length(key: object, value: object, iteration: int) -> bool:
    return type(value) is int and value == iteration and bool(re.search(COUNTS_STEPS, str(key)))
