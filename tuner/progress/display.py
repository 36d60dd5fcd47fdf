"""Progress as plain lines, for logs and pipes. The live display builds on it."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

from tuner import text
from tuner.model.events import Event, TrialEnded, TrialReported, TrialRewound, trial_id_of
from tuner.model.state import ExperimentState
from tuner.progress.stats import ProgressStats

_TRIAL_LINES_PER_INTERVAL = 25
_INTERVAL_S = 5.0
_QUIET_INTERVAL_S = 60.0
_MAX_LINE = 10_000


class Display:
    """What the runner calls. This one shows nothing, for a simulation."""

    tick_s = 3600.0  # between calls of `refresh`

    def on_event(self, event: Event) -> None: ...

    def show_output(self, trial: int, output: str) -> None: ...

    def flush_output(self, trial: int) -> None: ...

    def say(self, message: str) -> None: ...

    def refresh(self) -> None: ...

    def set_limits(self, total: int | None, budget_s: float | None) -> None: ...


class PlainDisplay(Display, logging.Handler):
    """Also shows the warnings of the "tuner" logger while it is open."""

    tick_s = 0.25
    lists_finished_trials = True

    def __init__(self, state: ExperimentState, stats: ProgressStats, verbose: int, reporter: Any = None) -> None:
        super().__init__(logging.WARNING)
        self._state, self._stats, self._reporter = state, stats, reporter
        self._verbose = verbose if reporter is None else 0
        self._stream = sys.stderr
        self._partial_lines: dict[int, str] = {}
        self._first_with_error: dict[str, str] = {}
        self._last_status = ("", time.monotonic())
        self._checked_at = time.monotonic()
        self._trial_lines = 0

    def __enter__(self) -> PlainDisplay:
        logger = logging.getLogger("tuner")
        self._propagated = logger.propagate
        logger.addHandler(self)
        if any(type(handler) is logging.StreamHandler for handler in logging.getLogger().handlers):
            logger.propagate = False  # or each warning would be printed twice
        return self

    def __exit__(self, *exception: object) -> None:
        logger = logging.getLogger("tuner")
        logger.removeHandler(self)
        logger.propagate = self._propagated
        self._tell_reporter(done=True)

    def set_limits(self, total: int | None, budget_s: float | None) -> None:
        self._stats.set_limits(total, budget_s)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"Warning: {record.getMessage()}", "yellow")

    def say(self, message: str, style: str = "") -> None:
        try:
            print(text.printable(message), file=self._stream, flush=True)
        except (OSError, ValueError):  # a closed pipe or terminal must not end the experiment
            return

    def on_event(self, event: Event) -> None:
        if type(event) is TrialReported:
            self._stats.note_result(event.iteration)
            if self._verbose >= 2:
                self.say(f"{event.trial_id} iteration {event.iteration}: {text.pairs(event.metrics)}")
        elif type(event) is TrialEnded:
            self._stats.note_finished(self._state.trials[event.trial])
            if event.error is None:
                self._on_finished(event)
            else:
                self._show_error(event.trial, "failed", event.detail, event.error)
        elif type(event) is TrialRewound:
            if event.error is not None:
                outcome = f"failed, and will be retried from iteration {event.iteration}"
                self._show_error(event.trial, outcome, event.why, event.error)
            elif self._verbose:
                self.say(f"{event.trial_id} goes on from iteration {event.iteration}: {event.why}")

    def show_output(self, trial: int, output: str) -> None:
        *lines, rest = (self._partial_lines.pop(trial, "") + output).split("\n")
        if len(rest) > _MAX_LINE and "\r" not in rest:
            lines.append(rest)
        elif rest:
            self._partial_lines[trial] = rest[-_MAX_LINE:]
        if lines:  # of a line that a progress bar has redrawn, only the last state is shown
            drawn = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
            self.say("\n".join(f"[{trial_id_of(trial)}] {line}" for line in drawn))

    def flush_output(self, trial: int) -> None:
        if trial in self._partial_lines:
            self.show_output(trial, "\n")

    def refresh(self) -> None:
        now = time.monotonic()
        if now - self._checked_at < _INTERVAL_S:
            return
        self._checked_at = now
        self._tell_reporter(done=False)
        before, said_at = self._last_status
        status = f"{self._stats.counts()}{self._best_so_far('; ')}"
        if status != before or now - said_at >= _QUIET_INTERVAL_S:
            self._last_status, self._trial_lines = (status, now), 0
            if self._verbose:
                self.say(f"Progress: {self._how_far()}; {status}")

    def _tell_reporter(self, done: bool) -> None:
        if self._reporter is None:
            return
        trials = [trial.view for trial in self._state.trials]
        should_report = getattr(self._reporter, "should_report", None)
        try:
            if done or should_report is None or should_report(trials, done):
                self._reporter.report(trials, done)
        except Exception as error:
            self._reporter = None
            self.say(f"Warning: progress_reporter raised {type(error).__name__}: {error}. It is not called again.")

    def _how_far(self) -> str:
        stats = self._stats
        left = "" if stats.left_s is None else f", about {text.duration(stats.left_s)} left"
        total = f"/{stats.total}" if stats.total else ""
        return f"{stats.done}{total} trials in {text.duration(stats.elapsed_s)}{left}"

    def _best_so_far(self, lead: str = "") -> str:
        return f"{lead}{best}" if (best := self._stats.best_so_far()) else ""

    def _on_finished(self, event: TrialEnded) -> None:
        self._trial_lines += 1
        has_room = self.lists_finished_trials and self._trial_lines <= _TRIAL_LINES_PER_INTERVAL
        if self._verbose >= 2 or (self._verbose and has_room):
            trial = self._state.trials[event.trial]
            self.say(f"{trial} {text.latest_values(trial, self._state.objective.metrics)} ({text.ending_of(trial)})")

    def _show_error(self, trial: int, outcome: str, summary: str, details: str) -> None:
        self.flush_output(trial)
        trial_id = trial_id_of(trial)
        message = f"{trial_id} {outcome}: {summary}"
        if summary in self._first_with_error:
            message += f" (as for {self._first_with_error[summary]})"
        else:
            self._first_with_error[summary] = trial_id
            if "\n" in details.strip():
                message += f"\n{details.rstrip()}"
        self.say(message, "red")
