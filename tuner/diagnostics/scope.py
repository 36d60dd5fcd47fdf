"""Whether ranking trials by their last value hides a better one."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tuner.analysis.ranking import own_entry, ranked
from tuner.analysis.results import Results
from tuner.diagnostics.commands import Commands
from tuner.diagnostics.learning_curves import NEGLIGIBLE, noise_of

_CURVES = 10  # of the best trials, to estimate the noise from
_DEVIATIONS = 5  # the best of a hundred noisy values is itself 2.5 below their mean


def better_before_the_end(results: Results) -> Iterator[str]:
    objective, winner = results.state.objective, results.ranking[0]
    if len(objective) != 1 or objective.scope != "last":
        return
    curves = {trial: results.score_curve(trial) for trial in results.state.trials}
    entries = ((own_entry(trial), min(scores)) for trial, scores in curves.items() if scores)
    by_best = ranked((entry._replace(scores=(best,)) for entry, best in entries if entry), results.repeats)
    if not by_best or (gain := winner.scores[0] - by_best[0].scores[0]) <= NEGLIGIBLE * abs(winner.scores[0]):
        return
    leaders = [trial for entry in by_best[:_CURVES] for trial in results.standings.repeats_of(entry.trial)]
    finite = ([score for score in curves[trial] if math.isfinite(score)] for trial in leaders[:_CURVES])
    if gain <= _DEVIATIONS * noise_of(scores for scores in finite if scores):
        return
    peak, metric = by_best[0], objective.metrics[0]
    iteration = results.curves.by_trial[peak.trial.number][metric].iterations[
        curves[peak.trial].index(min(curves[peak.trial]))
    ]
    where = f"at iteration {iteration}" if results.repeats == 1 else "as the mean of its repeats' best values"
    is_winner = winner.trial in results.standings.repeats_of(peak.trial)
    advice = Commands(results.manifest, results.location).shell("best", "--scope", "all")
    yield (
        f"Trials count by their last {metric}, and the winner's is {objective.show(winner.scores[0])}. But "
        f"{'it' if is_winner else peak.trial} had {objective.show(peak.scores[0])} {where}, and then got worse. "
        'If you would keep the best epoch, search with scope="all".'
        + (f" To rank these trials so: {advice}" if advice.command else "")
    )
