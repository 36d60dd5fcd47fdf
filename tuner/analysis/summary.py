"""What an experiment came to, in a few lines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from tuner import text
from tuner.analysis.interventions import trained_longer
from tuner.analysis.leaders import leaders_of, ties_of
from tuner.analysis.ranking import RankedTrial, best_from
from tuner.analysis.results import Results
from tuner.analysis.standings import error_of
from tuner.analysis.verdict import verdict_of
from tuner.common.keys import flatten
from tuner.model.events import StopReason
from tuner.model.objective import Objective, show_value
from tuner.model.outcome import Outcome, outcome_of
from tuner.model.trial import Status, TrialState

TIES_AMONG = 10  # the best configs
_FRONT_SHOWN, _TIES_SHOWN = 10, 3


def phase(results: Results) -> str:
    if results.writer:
        return "running"
    return "finished" if results.state.is_complete else "interrupted"


def tally(results: Results) -> str:
    state, outcomes = results.state, outcomes_in(results)
    finished = state.by_status[Status.TERMINATED].values()
    cut = Counter(trial.stop_reason for trial in finished if not trial.has_diverged)
    notes = {
        "stopped early": outcomes[Outcome.STOPPED_EARLY],
        "diverged": outcomes[Outcome.DIVERGED],
        "cut short by the time budget": cut[StopReason.TIME_BUDGET],
        "timed out": cut[StopReason.TIMEOUT],
        "stopped by you": cut[StopReason.USER],
        "extended": sum(trial.extension is not None for trial in finished),
    }
    return f"{text.counts(state, notes)}, in {text.duration(state.elapsed_s())}"


def outcomes_in(results: Results) -> Counter[Outcome]:
    return Counter(outcome_of(trial, results.standings.longest) for trial in results.state.trials)


def best_lines(results: Results) -> list[str]:
    """What is printed when a run ends. For a rerun that is its verdict, since its best trial only had luck."""
    objective = results.state.objective
    if results.design or not results.ranking:
        return headline(results)
    if len(objective) == 1:
        return winner_lines(results, results.ranking[0], objective, objective.scope)
    front = set(results.pareto_front())
    listed = [each for each in results.ranking if each.trial in front][:: math.ceil(len(front) / _FRONT_SHOWN)]
    lines = (f"  {e.trial} {results.standings.values(e, objective)}: {text.pairs(e.row.config)}" for e in listed)
    return [*headline(results), *lines]


def headline(results: Results) -> list[str]:
    objective = results.state.objective
    if verdict := verdict_of(results):
        return verdict.lines()
    if not results.ranking:
        return [results.why_no_best(objective)] if objective else []
    if len(objective) > 1:
        return [f"Pareto front: {len(results.pareto_front())} trials"]
    return _headline_of(results, results.ranking[0], objective, objective.scope)


def winner_lines(results: Results, winner: RankedTrial, objective: Objective, scope: str) -> list[str]:
    return [*_headline_of(results, winner, objective, scope), *_detail_lines(winner, scope)]


def _headline_of(results: Results, winner: RankedTrial, objective: Objective, scope: str) -> list[str]:
    trial, result = winner.trial, winner.row.result
    if results.repeats > 1:
        line = f"Best trial: {trial}, for its config's {results.standings.values(winner, objective)}"
        line += ", each at its best iteration" if scope == "all" else ""
    else:
        line = f"Best trial: {trial}, {text.values_in(result, objective.metrics)}"
        if scope == "all":
            line += f" at iteration {result.iteration}, the best of its {text.counted(trial.iteration, 'iteration')}"
        elif objective == results.state.objective:
            line += f" at iteration {result.iteration}"
    longer, usual = trained_longer(results.state)
    if trial in longer:
        line += f" (extended, so it trained longer than the rest, which had at most {text.counted(usual, 'iteration')})"
    return [line, *_unless_completed(results, trial), *_ties(results, objective, scope)]


def _unless_completed(results: Results, winner: TrialState) -> Iterator[str]:
    outcome, longest = results.standings.outcome(winner), results.standings.longest
    if outcome == Outcome.COMPLETED:
        return
    if results.repeats > 1:
        yield f"Not all of its repeats were trained in full: {outcome if ',' in outcome else f'all {outcome}'}."
    elif outcome == Outcome.DIVERGED:
        yield f"It diverged: its value at iteration {winner.last_scored_at} is not finite."
    elif outcome in (Outcome.STOPPED_EARLY, Outcome.CUT_SHORT):
        others = f", while others went up to {longest}" if longest > winner.iteration else ""
        yield f"It was {outcome} at iteration {winner.iteration}{others}, so it was not trained in full."
    else:
        yield f"It is still {outcome}, so its value may change."


def _ties(results: Results, objective: Objective, scope: str) -> Iterator[str]:
    leaders = leaders_of(results, TIES_AMONG, objective, scope) if results.repeats > 1 else []
    if ties := ties_of(leaders):
        listed = ", ".join(f"{each.entry.trial} ({each.mean:.6g}{error_of(each.entry)})" for each in ties[:_TIES_SHOWN])
        more = f" and {len(ties) - _TIES_SHOWN} more of the best {len(leaders)}" if len(ties) > _TIES_SHOWN else ""
        yield f"It is tied with {listed}{more}: the difference is within the noise."
    elif len(leaders) > 1 and leaders[0].n == 1:
        yield "One trial says nothing about noise, so its lead may be luck."


def _detail_lines(winner: RankedTrial, scope: str) -> list[str]:
    trial, result, best = winner.trial, winner.row.result, best_from(winner)
    values = flatten(best.config, objects=trial.info.objects)
    lines = ["Best config:"] if values else []
    lines += [f"  {name}: {value if isinstance(value, float) else show_value(value)}" for name, value in values.items()]
    if best.checkpoint:
        lines.append(f"Best checkpoint: {best.checkpoint.path}")
        point = trial.point_for(result)
        if point and point.iteration < result.iteration:
            state, setting = ("best", "checkpoint_freq=1") if scope == "all" else ("last", "checkpoint_at_end")
            lines.append(
                f"  It is from iteration {point.iteration}, not {result.iteration}. To keep the {state} state, "
                f"set {setting} for a class, or pass a checkpoint with every report."
            )
    elif trial.checkpoints and scope == "all":
        lines.append(f"No checkpoint is kept from iteration {result.iteration} or before, only later ones.")
    return lines
