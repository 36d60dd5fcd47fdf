"""The limits on a job's time, on a clock that stands still while the driver is suspended."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tuner.diagnostics import runtime, storage
from tuner.errors import warn
from tuner.model.events import Notice
from tuner.model.executor import Job, Report
from tuner.runner.suspension import Heartbeat
from tuner.runner.timers import Timers
from tuner.study.core import StudyCore

IMPORT_GRACE_S = 20.0  # how much longer than trial_timeout_s a worker may take to import the user's code
RETURN_LIMIT_S, RETURN_LIMIT_FACTOR = 90.0, 3  # for the code after a loop: so long, or so many times the training


@dataclass
class _Timing:
    began_at: float
    timeout_s: float = 0.0
    suspended_s: float = 0.0  # in its current step
    uncounted_s: float = 0.0  # in its earlier steps


class Deadlines:
    """Owns the timers, and calls `time_out` with a job and the reason."""

    def __init__(self, study: StudyCore, time_out: Callable[[Job, str], None]) -> None:
        self._study, self._time_out = study, time_out
        self._suspended_s = 0.0
        self._timings: dict[Job, _Timing] = {}
        self.timers = Timers(self.now)
        self.heartbeat: Heartbeat | None = None

    def now(self) -> float:
        return self._study.clock() - self._suspended_s

    def on_import(self, job: Job) -> None:
        if (limit := self._limit) < math.inf:
            why = f"it was still importing its code {IMPORT_GRACE_S:g} s after trial_timeout_s, {limit:g} s"
            self.timers.set(job, limit + IMPORT_GRACE_S, lambda: self._time_out(job, why))

    def on_begin(self, job: Job) -> None:
        self._timings[job] = _Timing(self.now())
        self._set_timeout(job)

    def on_left_to_return(self, job: Job, trained_s: float) -> None:
        """Limit how long a trial that has reached its full length may take to return, since it may hang."""
        limit = max(RETURN_LIMIT_S, RETURN_LIMIT_FACTOR * trained_s)
        self.timers.set(("return", job), limit, lambda: self._time_out(job, f"it ran on for {limit:.0f} s"))

    def on_exit(self, job: Job) -> None:
        self._timings.pop(job, None)
        self.timers.cancel(job)
        self.timers.cancel(("return", job))

    def on_new_timeout(self) -> None:
        """A running trial gains from a higher limit, and is not held to a lower one."""
        for job in self._timings:
            self._set_timeout(job)

    def allow_for_suspension(self) -> None:
        while self.heartbeat and (gap := self.heartbeat.take_gap()):
            self._suspended_s += gap.wall_s
            for timing in self._timings.values():
                timing.suspended_s += gap.monotonic_s
            warn(text := runtime.suspended(gap.wall_s))
            self._study.record(Notice(text, round(gap.wall_s, 3), time=self._study.clock()))
        if outage_s := self._study.store.take_outage_s():  # trials waited in `report()`, which is no part of a step
            self._suspended_s += outage_s
            warn(text := storage.outage(outage_s))
            self._study.record(Notice(text, round(outage_s, 3), time=self._study.clock()))

    def without_suspended_time(self, job: Job, report: Report) -> Report:
        """If only the driver was stopped, the trial's step was not, and is shorter than the gap."""
        self.allow_for_suspension()
        if not self._suspended_s or (timing := self._timings.get(job)) is None:
            return report
        suspended_s = timing.suspended_s if timing.suspended_s < report.step_s + 0.5 else 0.0
        step_s = max(report.step_s - suspended_s, 0.0)
        timing.suspended_s, timing.uncounted_s = 0.0, timing.uncounted_s + report.step_s - step_s
        return report._replace(step_s=round(step_s, 6), total_s=round(report.total_s - timing.uncounted_s, 6))

    @property
    def _limit(self) -> float:
        limit = self._study.experiment.settings.trial_timeout_s
        return limit if isinstance(limit, float) else math.inf

    def _set_timeout(self, job: Job) -> None:
        timing, limit = self._timings[job], self._limit
        if limit > timing.timeout_s:
            timing.timeout_s = limit
            self.timers.cancel(job)
            if limit < math.inf:
                why = f"it ran for longer than trial_timeout_s, {limit:g} s"
                left_s = limit - job.total_s - (self.now() - timing.began_at)
                self.timers.set(job, left_s, lambda: self._time_out(job, why))
