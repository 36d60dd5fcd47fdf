"""What happened to each trial on its way: pauses, restarts, copies, extensions and failures."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tuner import text
from tuner.model.decision import Action, Decision
from tuner.model.events import (
    Event,
    TrialEnded,
    TrialExploited,
    TrialReported,
    TrialRewound,
    TrialsExtended,
    trial_id_of,
)
from tuner.model.state import ExperimentState


class FailedAttempt(NamedTuple):
    attempt: int
    iteration: int  # that it had reached
    error: str


class Stories:
    def __init__(self) -> None:
        self.lines: dict[int, list[str]] = defaultdict(list)
        self.failures: dict[int, list[FailedAttempt]] = defaultdict(list)  # also those that a retry has mended
        self._iterations: dict[int, int] = defaultdict(int)

    def observe(self, event: Event, state: ExperimentState) -> None:
        if type(event) is TrialReported:
            self._iterations[event.trial] = event.iteration
            if event.decision:
                self._add_decision(event.trial, event.decision)
        elif type(event) is TrialExploited:
            self._add_decision(event.trial, event.decision)
        elif type(event) is TrialsExtended:
            for each in event.extensions:
                config = text.pairs(each.config, 1000)
                self.lines[each.trial].append(f"extended from iteration {each.iteration}, with {config}")
        elif type(event) is TrialRewound or type(event) is TrialEnded:
            reached = self._iterations[event.trial]
            if event.error is not None:
                self.failures[event.trial].append(
                    FailedAttempt(state.trials[event.trial].attempts, reached, event.error)
                )
            if type(event) is TrialRewound:
                how = (
                    f"went back from iteration {reached} to" if reached > event.iteration else "restarted at iteration"
                )
                self.lines[event.trial].append(f"{how} {event.iteration}: {event.why}")
                self._iterations[event.trial] = event.iteration

    def _add_decision(self, trial: int, decision: Decision) -> None:
        where = f"at iteration {self._iterations[trial]}: {decision.reason}"
        if decision.action is Action.PAUSE:
            self.lines[trial].append(f"paused {where}")
        elif decision.action is Action.EXPLOIT:
            self.lines[trial].append(f"took over from {trial_id_of(decision.donor or 0)} {where}")
            self.lines[trial].append(f"  its config became {text.pairs(decision.config or {}, 1000)}")
