"""The leading configs, and which of them noise cannot tell from the first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tuner.analysis.noise import standard_error, unpaired_gap
from tuner.analysis.ranking import OWN_SCOPE, RankedTrial
from tuner.analysis.results import Results
from tuner.analysis.verdict import Verdict, verdict_of
from tuner.common.keys import flatten
from tuner.model.objective import Objective

COLUMNS = ("trial_id", "mean", "sem", "n", "tied")


class Leader(NamedTuple):
    entry: RankedTrial  # of the config's best repeat
    mean: float
    sem: float  # NaN for one trial
    n: int
    tied: bool
    is_judged: bool  # whether there was the evidence to tell it from the first; if not, it is tied

    def row(self) -> dict[str, Any]:
        trial = self.entry.trial
        own = dict(zip(COLUMNS, (trial.trial_id, self.mean, self.sem, self.n, self.tied), strict=True))
        return {**own, **flatten(self.entry.row.config, "config/", trial.info.objects)}


def leaders_of(results: Results, k: int, objective: Objective, scope: str = OWN_SCOPE) -> list[Leader]:
    if results.is_own(objective, scope):
        return leaders_in(results.ranking, k, objective, verdict_of(results))
    return leaders_in(results.ranked(objective, scope), k, objective, None)


def ties_of(leaders: Sequence[Leader]) -> list[Leader]:
    """Those after the first that were measured, and found to be within noise of it."""
    return [each for each in leaders[1:] if each.tied and each.is_judged]


def leaders_in(ranking: Sequence[RankedTrial], k: int, objective: Objective, verdict: Verdict | None) -> list[Leader]:
    """A config counts as tied where that cannot be judged: with only one trial, or after unequal training."""
    leaders = []
    for entry in ranking[:k]:
        first, samples = ranking[0], entry.samples
        if verdict and (comparison := verdict.compare_trials(first.trial, entry.trial)):
            gap = comparison.gap
        else:
            gap = unpaired_gap(first.samples, samples, max(len(ranking) - 1, 1))
        mean = objective.value(entry.scores[0])
        is_unequal = (first.trial.extension or entry.trial.extension) and first.trial.iteration != entry.trial.iteration
        is_judged = min(len(samples), len(first.samples)) > 1 and not is_unequal
        is_tied = gap is None or gap.is_tied or not is_judged
        leaders.append(Leader(entry, mean, standard_error(samples), len(samples), is_tied, is_judged))
    return leaders
