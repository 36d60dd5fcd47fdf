"""Whether a trial was trained in full. Its iterations cannot say, since results after its loop add to them."""

from __future__ import annotations

from tuner.model.events import StopReason
from tuner.model.trial import TrialState

REACHED_MAX_T = "reached max_t"  # how the detail of such an ending starts, in every release


def is_verdict(reason: StopReason | None, detail: str | None) -> bool:
    """Whether a trial was pruned for its results, and not ended because it had reached `max_t`."""
    is_at_limit = (detail or "").startswith(REACHED_MAX_T)
    return reason is StopReason.PRUNED or (reason is StopReason.SCHEDULER and not is_at_limit)


def is_at_full_length(reason: StopReason | None, detail: str | None) -> bool:
    endings = (StopReason.COMPLETED, StopReason.STOP_CONDITION, StopReason.SCHEDULER)
    return reason in endings and not is_verdict(reason, detail)


def was_stopped_early(trial: TrialState, longest: int) -> bool:
    return is_verdict(trial.stop_reason, trial.stop_detail) and trial.iteration < longest
