"""How many trials could start now, if there were room."""

from __future__ import annotations

from tuner.model.trial import Status
from tuner.study.core import StudyCore


def num_startable(study: StudyCore) -> float:
    """Only asking the scheduler tells whether a paused trial goes on. A population's members all do, in time."""
    state, proposer = study.state, study.proposer
    if study.only is not None:
        return sum(number in state.by_status[Status.PENDING] for number in study.only)
    paused = state.count(Status.PAUSED)
    resumable = paused if study.experiment.scheduler.is_population and not proposer.is_full else min(paused, 1)
    count = state.count(Status.PENDING) + len(study.orphans) + resumable + proposer.num_proposable
    limit = study.experiment.searcher.max_concurrent
    return count if limit is None else min(count, max(limit - state.count(Status.RUNNING), 1))
