"""When so much has gone wrong that the run should stop, resumably, before it spends more."""

from __future__ import annotations

from tuner.common.keys import flatten
from tuner.errors import closest
from tuner.execution.command.command import Command
from tuner.model.events import StopReason
from tuner.model.trial import Status, TrialState
from tuner.study.core import StudyCore


class HaltRules:
    """Owns the counts of failures in this run. Each method gives the reason to stop, if there is one."""

    def __init__(self, study: StudyCore) -> None:
        self._study, self._settings = study, study.experiment.settings
        self._failures = self._in_a_row = self._near_misses = self._unmatched = 0

    def after_retry(self) -> str | None:
        if self._settings.max_failures == -1:  # with endless retries no trial ends as failed, so each retry counts
            self._failures += 1
        return self._too_many_initial()

    def after_ending(self, trial: TrialState) -> str | None:
        if trial.status is not Status.ERROR:
            self._in_a_row = 0
            if trial.stop_reason is StopReason.TIME_BUDGET:
                return None
            return self._mistyped_metric(trial) or self._unmatched_patterns(trial)
        self._failures += 1
        self._in_a_row += 1
        if self._settings.fail_fast:
            return f"trial {trial} failed, and fail_fast is set"
        limit = self._settings.max_consecutive_failures
        if limit and self._in_a_row >= limit and not self._study.finished:
            return f"{self._in_a_row} trials in a row failed (max_consecutive_failures)"
        return self._too_many_initial()

    def _too_many_initial(self) -> str | None:
        limit = self._settings.max_initial_failures
        if limit and self._failures >= limit and not self._study.state.has_results and not self._study.finished:
            return f"the first {self._failures} trials all failed before any result (max_initial_failures)"
        return None

    def _mistyped_metric(self, trial: TrialState) -> str | None:
        state, limit = self._study.state, self._settings.max_initial_failures
        if state.has_scores or not limit or not trial.last:
            return None
        reported = flatten(trial.last.metrics)
        others = {name.lower(): name for name in map(str, reported) if name not in ("done", *state.objective.metrics)}
        for metric in (name for name in state.objective.metrics if name not in reported):
            contained = (
                name for name in others if len(name) > 2 and (name in metric.lower() or metric.lower() in name)
            )
            if guess := closest(metric, others) or next(contained, None):
                self._near_misses += 1
                if self._near_misses < limit or self._study.finished:
                    return None
                return (
                    f"{self._near_misses} trials have ended without the metric {metric!r}, and with {others[guess]!r}. "
                    "Correct the name, and their results count; or set max_initial_failures=None"
                )
        return None

    def _unmatched_patterns(self, trial: TrialState) -> str | None:
        trainable, limit = self._study.experiment.trainable, self._settings.max_initial_failures
        has_patterns = trainable and isinstance(trainable.target, Command) and trainable.target.metric_patterns
        if not has_patterns or self._study.state.has_results or trial.stop_reason is not StopReason.COMPLETED:
            return None
        self._unmatched += 1
        if not limit or self._unmatched < limit or self._study.finished:
            return None
        return (
            f"{self._unmatched} trials have ended, and no line that they printed matches metric_patterns. Compare the "
            f"patterns with the output.log of trial {trial}, and correct them; or set max_initial_failures=None"
        )
