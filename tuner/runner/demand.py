"""How many trials could start now, if there were room."""

from __future__ import annotations

from tuner.model.trial import Status
from tuner.study.core import StudyCore


def num_startable(study: StudyCore) -> float:
    state, proposer = study.state, study.proposer
    if study.only is not None:
        return sum(number in state.by_status[Status.PENDING] for number in study.only)
    paused = state.count(Status.PAUSED)
    resumable = study.experiment.scheduler._num_resumable(paused, proposer.can_create) if paused else 0
    count = state.count(Status.PENDING) + len(study.orphans) + resumable + proposer.num_proposable
    limit = study.experiment.searcher.max_concurrent
    return count if limit is None else min(count, max(limit - state.count(Status.RUNNING), 1))
