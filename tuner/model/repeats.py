"""The repeats of one config have consecutive numbers, and count as one trial, by their mean."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tuner.model.events import Scores
from tuner.model.objective import mean_scores
from tuner.model.trial import Status, TrialState


def repeats_of(trial: TrialState, trials: Sequence[TrialState], repeats: int) -> Sequence[TrialState]:
    """The trials so far that share this one's config, itself included."""
    first = trial.number - trial.number % repeats
    return trials[first : first + repeats]


def config_scores(repeats: Iterable[Scores | None]) -> Scores | None:
    """The mean over the repeats that have a score. One that is not finite makes the mean worst."""
    scores = [each for each in repeats if each]
    return mean_scores(scores) if scores else None


def final_scores(trial: TrialState) -> Scores | None:
    return None if trial.status is Status.ERROR else trial.scores
