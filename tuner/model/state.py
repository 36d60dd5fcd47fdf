"""An experiment's state is its events, applied in order. A live run, a resume and a reader all use this."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tuner.model.decision import Action
from tuner.model.events import (
    CheckpointsDropped,
    Event,
    Notice,
    Requested,
    RunFinished,
    RunStarted,
    SearchChanged,
    SourceAdded,
    StopReason,
    TrialAsked,
    TrialCreated,
    TrialEnded,
    TrialExploited,
    TrialReopened,
    TrialReported,
    TrialRewound,
    TrialsExtended,
    TrialStarted,
)
from tuner.model.objective import WORST, Objective
from tuner.model.trial import UNFINISHED, ExperimentInfo, Status, Trial, TrialState, state_of


class OutOfOrderError(ValueError):
    """An event does not follow from the ones before it, so lines were lost, doubled or moved."""


class ExperimentState:
    """Owns the trials and the time spent. It does no I/O, and refuses an event that does not follow."""

    def __init__(self, objective: Objective, info: ExperimentInfo) -> None:
        self.objective = objective
        self.info = info
        self.trials: list[TrialState] = []
        self.by_status: dict[Status, dict[int, TrialState]] = {status: {} for status in Status}
        self.paused_views: dict[int, Trial] = {}  # what schedulers choose from
        self.notices: list[str] = []
        self.sources: list[SourceAdded] = []
        self.search_version = 0
        # What the user has changed since the start, each with the number of trials that there were by then.
        self.interventions: list[tuple[int, SearchChanged | Requested | TrialsExtended]] = []
        self.fingerprint: dict[str, Any] = {}  # of the code and data of the latest run
        self.is_complete = False
        self.has_results = False
        self.has_scores = False
        self._earlier_runs_s = 0.0
        self._run_started = self._last_event = 0.0

    def apply(self, event: Event) -> Event | None:
        """Change the state. Returns the event that this one implies, if any, which the caller applies next."""
        implied = _HANDLERS[type(event)](self, event)
        self._last_event = event.time
        return implied

    def apply_all(self, event: Event) -> None:
        if implied := self.apply(event):
            self.apply(implied)

    def mark_abandoned(self) -> None:
        """For readers: with no driver alive, a trial that was running is really waiting for a resume."""
        for trial in list(self.by_status[Status.RUNNING].values()):
            self._move(trial, Status.PENDING)

    def elapsed_s(self, now: float | None = None) -> float:
        """Time spent running, summed over resumes, up to `now` or else to the last event."""
        return self._earlier_runs_s + max((self._last_event if now is None else now) - self._run_started, 0)

    def count(self, *statuses: Status) -> int:
        return sum(len(self.by_status[status]) for status in statuses)

    @property
    def longest(self) -> int:
        """The most iterations that any trial has. It looks at every trial, so it is for readers only."""
        return max((trial.iteration for trial in self.trials), default=0)

    def find(self, wanted: Trial | str) -> TrialState | None:
        """By its id, or as a copy that an earlier run or another process made. Another experiment's is not found."""
        if isinstance(wanted, Trial):
            given = state_of(wanted)
            own = self.trials[given.number] if given.number < len(self.trials) else None
            return own if own and own.created.time == given.created.time else None
        match = re.fullmatch(r"t([0-9]{5,18})", wanted) if isinstance(wanted, str) else None
        return self.trials[int(match[1])] if match and int(match[1]) < len(self.trials) else None

    def named(self, wanted: str) -> TrialState | None:
        """As a user types it: by its id, its number or its name."""
        digits = wanted.removeprefix("t")
        if digits.isdecimal() and len(digits) < 20 and int(digits) < len(self.trials):
            return self.trials[int(digits)]
        return next((trial for trial in self.trials if trial.name == wanted), None)

    def _trial(self, number: int, *expected: Status) -> TrialState:
        if not 0 <= number < len(self.trials):
            raise OutOfOrderError(f"trial {number} was never created")
        trial = self.trials[number]
        if expected and trial.status not in expected:
            raise OutOfOrderError(f"trial {number} is {trial.status} at this point")
        return trial

    def _move(self, trial: TrialState, status: Status) -> None:
        del self.by_status[trial.status][trial.number]
        self.by_status[status][trial.number] = trial
        trial.status = status
        self.paused_views.pop(trial.number, None)
        if status is Status.PAUSED:
            self.paused_views[trial.number] = trial.view

    def _on_run(self, event: RunStarted) -> None:
        self._earlier_runs_s = self.elapsed_s()
        self._run_started = event.time
        self.fingerprint = event.fingerprint or self.fingerprint
        self.is_complete = False

    def _on_finished(self, event: RunFinished) -> None:
        for status in UNFINISHED:
            if unfinished := self.by_status[status]:
                raise OutOfOrderError(f"the experiment ends while trial {min(unfinished)} is {status}")
        self.is_complete = True

    def _on_notice(self, event: Notice) -> None:
        self.notices.append(event.text)
        self._run_started += event.suspended_s

    def _on_source(self, event: SourceAdded) -> None:
        self.sources.append(event)

    def _on_changed(self, event: SearchChanged) -> None:
        self.search_version = event.version
        self.interventions.append((len(self.trials), event))

    def _on_requested(self, event: Requested) -> None:
        for number in event.stop_trials:
            self._trial(number, *UNFINISHED)
        self.interventions.append((len(self.trials), event))

    def _on_extended(self, event: TrialsExtended) -> None:
        """Each is then like a trial that was interrupted: a rewind takes it to its checkpoint."""
        for extension in event.extensions:
            trial = self._trial(extension.trial)
            if extension.checkpoint not in trial.checkpoints:
                raise OutOfOrderError(f"trial {trial.number} has no checkpoint at iteration {extension.iteration}")
            trial.extension, trial.restart = extension, trial.checkpoints[extension.checkpoint]
            trial.error = trial.stop_reason = trial.stop_detail = trial.before_cut = None
            trial.num_failures = 0
            self._move(trial, Status.RUNNING)
        self.interventions.append((len(self.trials), event))

    def _on_created(self, event: TrialCreated) -> None:
        if event.trial != len(self.trials):
            raise OutOfOrderError(f"trial {event.trial} is created where trial {len(self.trials)} should be")
        trial = state_of(Trial(event, self.info))
        self.trials.append(trial)
        self.by_status[Status.PENDING][trial.number] = trial

    def _on_asked(self, event: TrialAsked) -> None:
        """The config grows in place, since its restart points and rows are of the same values."""
        trial = self._trial(event.trial, Status.RUNNING)
        trial.created.config[event.name] = trial.current_config[event.name] = event.value
        trial.asked = {**trial.asked, event.name: event.distribution}

    def _on_started(self, event: TrialStarted) -> None:
        trial = self._trial(event.trial, Status.PENDING, Status.PAUSED)
        trial.attempts += 1
        self._move(trial, Status.RUNNING)

    def _on_reported(self, event: TrialReported) -> Event | None:
        trial = self._trial(event.trial, Status.RUNNING)
        if event.iteration != trial.iteration + 1:
            raise OutOfOrderError(f"trial {event.trial} goes from iteration {trial.iteration} to {event.iteration}")
        self.has_results = True
        trial.last, trial.last_config = event, trial.current_config
        event.scores = event.scores or self.objective.scores(event)
        if event.scores:
            if self.objective.scope == "last" or trial.scores is None or event.scores < trial.scores:
                trial.scored, trial.scored_config = event, trial.current_config
            trial.last_scored_at, self.has_scores = event.iteration, True
            trial.has_diverged = WORST in event.scores
        if event.checkpoint:
            trial.restart = trial.point_here(event.checkpoint)
            trial.checkpoints[event.checkpoint] = trial.restart
        decision = event.decision
        if decision is None:
            return None
        if decision.action is Action.STOP:
            reason = event.reason or StopReason.SCHEDULER
            return TrialEnded(event.trial, reason, decision.reason, time=event.time)
        if decision.action is Action.EXPLOIT:
            return TrialExploited(event.trial, decision, event.donated or "", time=event.time)
        if decision.action is Action.PAUSE:
            trial.wanted_pause = None if event.checkpoint else decision
            if event.checkpoint:
                self._move(trial, Status.PAUSED)
        return None

    def _on_exploited(self, event: TrialExploited) -> None:
        trial = self._trial(event.trial, Status.RUNNING, Status.PAUSED)
        trial.current_config = event.decision.config or trial.current_config
        trial.restart = trial.point_here(event.donated)
        trial.wanted_pause = None
        if trial.status is Status.RUNNING:
            self._move(trial, Status.PAUSED)

    def _on_rewound(self, event: TrialRewound) -> None:
        trial = self._trial(event.trial, *UNFINISHED, Status.ERROR)
        point = trial.restart
        if point is None or point.key != event.checkpoint:
            point = trial.checkpoints.get(event.checkpoint or "")
        if event.iteration != (point.iteration if point else 0):
            raise OutOfOrderError(f"trial {event.trial} has no checkpoint at iteration {event.iteration}")
        trial.restart, trial.current_config = point, point.config if point else trial.created.config
        trial.last, trial.scored = (point.last, point.scored) if point else (None, None)
        trial.scored_config = point.scored_config if point else trial.created.config
        trial.last_config = point.last_config if point else trial.created.config
        trial.last_scored_at, trial.has_diverged = (point.last_scored_at, point.has_diverged) if point else (0, False)
        trial.checkpoints = {key: kept for key, kept in trial.checkpoints.items() if kept.iteration <= event.iteration}
        if trial.extension:
            trial.current_config = trial.extension.config
        if trial.status is Status.ERROR:
            trial.num_failures = 0
        trial.num_failures += event.error is not None
        trial.error = trial.stop_reason = trial.stop_detail = trial.wanted_pause = None
        self._move(trial, Status.PENDING)

    def _on_ended(self, event: TrialEnded) -> None:
        trial = self._trial(event.trial, *UNFINISHED)
        if event.iteration and event.iteration != trial.iteration:
            raise OutOfOrderError(
                f"trial {event.trial} ends at iteration {event.iteration}, but is at {trial.iteration}"
            )
        trial.stop_reason, trial.stop_detail, trial.error = event.reason, event.detail, event.error
        trial.num_failures += event.failed
        event.scores, event.iteration = None if event.failed else trial.scores, trial.iteration
        if event.reason is StopReason.TIME_BUDGET:
            trial.before_cut = trial.status, trial.restart
        if not event.failed:  # from now on `trial.checkpoint` is its own, and never one that it was given
            trial.restart = trial.point_before(trial.iteration)
        self._move(trial, Status.ERROR if event.failed else Status.TERMINATED)

    def _on_reopened(self, event: TrialReopened) -> None:
        trial = self._trial(event.trial, Status.TERMINATED)
        if trial.before_cut is None:
            raise OutOfOrderError(f"trial {event.trial} is reopened, but the time budget did not end it")
        (status, trial.restart), trial.before_cut = trial.before_cut, None
        trial.stop_reason = trial.stop_detail = None
        self._move(trial, status)

    def _on_dropped(self, event: CheckpointsDropped) -> None:
        for number, key in event.checkpoints:
            trial = self._trial(number)
            trial.checkpoints.pop(key, None)
            if trial.restart and trial.restart.key == key:
                trial.restart = trial.point_before(trial.iteration)


_HANDLERS: dict[type, Callable[[ExperimentState, Any], Event | None]] = {
    RunStarted: ExperimentState._on_run,
    RunFinished: ExperimentState._on_finished,
    Notice: ExperimentState._on_notice,
    SourceAdded: ExperimentState._on_source,
    SearchChanged: ExperimentState._on_changed,
    Requested: ExperimentState._on_requested,
    TrialsExtended: ExperimentState._on_extended,
    TrialCreated: ExperimentState._on_created,
    TrialAsked: ExperimentState._on_asked,
    TrialStarted: ExperimentState._on_started,
    TrialReported: ExperimentState._on_reported,
    TrialExploited: ExperimentState._on_exploited,
    TrialRewound: ExperimentState._on_rewound,
    TrialReopened: ExperimentState._on_reopened,
    TrialEnded: ExperimentState._on_ended,
    CheckpointsDropped: ExperimentState._on_dropped,
}
