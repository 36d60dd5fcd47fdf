"""The one rule for what a trial's value and config are, and for which trial is best.

A trial counts by one result: its last that has the metric, or under scope="all" its best. Its config is the one that
produced that result. A config's repeats count once, by their mean, under the name of the best of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tuner.common.keys import look_up
from tuner.common.values import copy_config
from tuner.errors import BadResultError
from tuner.model.checkpoint import Checkpoint
from tuner.model.events import Scores, TrialReported
from tuner.model.history import Row
from tuner.model.objective import WORST, Objective, mean_scores
from tuner.model.repeats import config_scores
from tuner.model.trial import Status, Trial, TrialState

SCOPES = ("last", "all", "avg", "last-5-avg", "last-10-avg")


class _OwnScope(str):
    """Equal to "last", which signatures have always shown, but told apart from a "last" that was passed."""


OWN_SCOPE: str = _OwnScope("last")  # the experiment's


class Best(NamedTuple):
    """One step of one trial. The checkpoint is that step's, or else the latest before it."""

    trial: Trial
    config: dict[str, Any]
    metrics: dict[str, Any]
    checkpoint: Checkpoint | None


class RankedTrial(NamedTuple):
    scores: Scores
    trial: TrialState
    row: Row
    samples: tuple[float, ...] = ()  # in a ranking: the first score of each repeat that its mean is made of


def scores_of(result: TrialReported, objective: Objective) -> Scores | None:
    for name in objective.metrics:
        look_up(result.metrics, name)  # an ambiguous name is an error, where a value of text is only a gap
    try:
        return objective.scores(result)
    except BadResultError:  # only the experiment's own metric was checked when it was reported
        return None


def own_entry(trial: TrialState) -> RankedTrial | None:
    """By the experiment's own objective and scope, which the state has kept track of."""
    if trial.scored is None or trial.scores is None:
        return None
    return RankedTrial(trial.scores, trial, Row(trial.scored, trial.scored_config))


def counted_iteration(trial: TrialState, scope: str) -> int:
    """A trial's row in a table has the last value of each metric up to here."""
    return trial.scored.iteration if trial.scored and scope == "all" else trial.iteration


def rank_entry(trial: TrialState, rows: Sequence[Row], objective: Objective, scope: str) -> RankedTrial | None:
    scored = [RankedTrial(scores, trial, row) for row in rows if (scores := scores_of(row.result, objective))]
    if not scored:
        return None
    if scope == "all":
        return min(scored, key=lambda entry: entry.scores)
    window = {"last": 1, "last-5-avg": 5, "last-10-avg": 10}.get(scope, len(scored))
    return scored[-1]._replace(scores=mean_scores([entry.scores for entry in scored[-window:]]))


def ranked(entries: Iterable[RankedTrial | None], repeats: int) -> list[RankedTrial]:
    """Best first, without failed and non-finite ones. A config's repeats count once, with their mean."""
    groups: dict[int, list[RankedTrial]] = defaultdict(list)
    for entry in entries:
        if entry and entry.trial.status is not Status.ERROR:
            groups[entry.trial.number // repeats].append(entry)
    merged = (
        min(group, key=lambda each: each.scores)._replace(
            scores=config_scores(each.scores for each in group) or (WORST,),
            samples=tuple(each.scores[0] for each in group),
        )
        for group in groups.values()
    )
    return sorted((each for each in merged if WORST not in each.scores), key=order_of)


def order_of(entry: RankedTrial) -> tuple[float, ...]:
    """Lower is better. What an Optuna objective reports on its way may be another quantity than what it returns."""
    trial = entry.trial
    is_unreturned = bool(trial.asked) and not (trial.last and trial.last.metrics.get("done"))
    return int(is_unreturned), *entry.scores, trial.number


def best_from(entry: RankedTrial) -> Best:
    trial, (result, config) = entry.trial, entry.row
    point = trial.point_for(result)
    checkpoint = trial.info.files.get(point.key) if point else None
    metrics = trial.view.last_result if result.iteration == trial.iteration else result.result
    return Best(trial.view, trial.info.user_config(config), copy_config(metrics), checkpoint)
