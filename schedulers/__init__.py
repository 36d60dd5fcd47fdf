"""Schedulers decide, at each result, whether a trial goes on."""

from tuner.model.decision import Action, Decision
from tuner.model.events import (
    TrialCreated,
    TrialEnded,
    TrialExploited,
    TrialReported,
    TrialRewound,
    TrialStarted,
)
from tuner.schedulers.asha import ASHAScheduler
from tuner.schedulers.base import PausedTrials, TrialScheduler
from tuner.schedulers.fifo import FIFOScheduler
from tuner.schedulers.median import MedianStoppingRule

AsyncHyperBandScheduler = ASHAScheduler

_BY_NAME: dict[str, type[TrialScheduler]] = {
    "fifo": FIFOScheduler,
    "median": MedianStoppingRule,
    "asha": ASHAScheduler,
}

__all__ = [
    "ASHAScheduler",
    "Action",
    "AsyncHyperBandScheduler",
    "Decision",
    "FIFOScheduler",
    "MedianStoppingRule",
    "PausedTrials",
    "TrialCreated",
    "TrialEnded",
    "TrialExploited",
    "TrialReported",
    "TrialRewound",
    "TrialScheduler",
    "TrialStarted",
]
