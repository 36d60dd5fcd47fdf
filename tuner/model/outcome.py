"""What has become of a trial, in the word that every table and plot uses."""

from __future__ import annotations

from tuner.model.decision import StrEnum
from tuner.model.events import StopReason
from tuner.model.length import was_stopped_early
from tuner.model.trial import Status, TrialState


class Outcome(StrEnum):
    COMPLETED = "completed"  # trained in full
    STOPPED_EARLY = "stopped early"  # for its results
    CUT_SHORT = "cut short"  # by the time budget or the user; or an extension timed out, which is no failure
    DIVERGED = "diverged"  # its last value is not finite; under scope="all" it still counts by its best
    FAILED = "failed"
    RUNNING = "running"
    PAUSED = "paused"
    WAITING = "waiting"


_BY_STATUS = {
    Status.ERROR: Outcome.FAILED,
    Status.RUNNING: Outcome.RUNNING,
    Status.PAUSED: Outcome.PAUSED,
    Status.PENDING: Outcome.WAITING,
}


def outcome_of(trial: TrialState, longest: int) -> Outcome:
    """`longest` is the most iterations of any trial."""
    if trial.status is not Status.TERMINATED:
        return _BY_STATUS[trial.status]
    if trial.has_diverged:
        return Outcome.DIVERGED
    if trial.stop_reason in (StopReason.TIME_BUDGET, StopReason.TIMEOUT, StopReason.USER):
        return Outcome.CUT_SHORT
    return Outcome.STOPPED_EARLY if was_stopped_early(trial, longest) else Outcome.COMPLETED
