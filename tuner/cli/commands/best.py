"""`tuner best`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tuner import text
from tuner.analysis import interventions, summary
from tuner.analysis.leaders import COLUMNS, Leader, leaders_of, ties_of
from tuner.analysis.ranking import OWN_SCOPE, best_from
from tuner.analysis.results import Results
from tuner.analysis.standings import config_columns
from tuner.cli.output import aligned, print_json, say
from tuner.common.keys import flatten
from tuner.diagnostics.commands import Commands
from tuner.errors import InputError
from tuner.model.objective import Objective


def show_best(
    directory: str, as_json: bool, metric: str | None, mode: str | None, scope: str | None, top: int | None
) -> None:
    results = Results.load(directory)
    metrics = results.manifest.metric
    if not metrics and not (metric and mode):
        raise InputError("This experiment has no metric to rank by. Give --metric and --mode.")
    if len(metrics) > 1 and not metric:
        front = "Analysis.pareto_front() lists the trade-offs"
        raise InputError(f"This experiment has several objectives. Give --metric {' or '.join(metrics)}; {front}.")
    objective, scope = results.objective_for(metric, mode), results.scope_for(scope or OWN_SCOPE)
    winner = results.winner(objective, scope)
    if top:
        leaders = leaders_of(results, top, objective, scope)
        if as_json:
            print_json(
                metric=objective.metrics[0],
                mode=objective.modes[0],
                top=[_leader_fields(results, each) for each in leaders],
            )
        else:
            say(*leader_lines(results, leaders, objective.metrics[0]), *interventions.unequal_lengths(results.state))
    elif as_json:
        print_json(**winner_fields(results, objective, scope))
    else:
        say(*summary.winner_lines(results, winner, objective, scope))


def leader_lines(results: Results, leaders: Sequence[Leader], metric: str) -> Iterator[str]:
    ties = ["?" if not each.is_judged else "yes" if each.tied else "no" for each in leaders[1:]]
    columns = [
        ("trial", [_name_of(results, each) for each in leaders]),
        (metric, text.told_apart([each.mean for each in leaders], 6)),
        ("sem", [f"{each.sem:.2g}" if each.n > 1 else "-" for each in leaders]),
        ("n", [str(each.n) for each in leaders]),
        ("iter", [str(each.entry.row.iteration) for each in leaders]),
        ("tied", ["-", *ties]),
        ("outcome", [results.standings.outcome(each.entry.trial) for each in leaders]),
        *config_columns([flatten(each.entry.row.config, objects=results.state.info.objects) for each in leaders]),
    ]
    yield from aligned(list(zip(*([name, *cells] for name, cells in columns), strict=True)))
    if len(leaders) > 1 and any(each.n < 2 for each in leaders):
        advice = Commands(results.manifest, results.location).rerun(len(leaders))
        yield f"One trial says nothing about noise. To find out: {advice}"


def _name_of(results: Results, leader: Leader) -> str:
    """A rerun numbers its trials anew, so it also says which of the search's this is."""
    trial, candidates = leader.entry.trial, results.design.candidates if results.design else []
    index = trial.number // results.repeats
    return f"{trial} (rerun of {candidates[index].name})" if index < len(candidates) else str(trial)


def _leader_fields(results: Results, leader: Leader) -> dict[str, Any]:
    own = {name: value for name, value in leader.row().items() if name in COLUMNS}
    return {
        **own,
        "sem": leader.sem if leader.n > 1 else None,
        "config": best_from(leader.entry).config,
        "outcome": results.standings.outcome(leader.entry.trial),
    }


def winner_fields(results: Results, objective: Objective, scope: str) -> dict[str, Any]:
    """With `repeats`, `metrics` and `checkpoint` are of the config's best repeat, and `mean` is what it ranks by."""
    leaders = leaders_of(results, summary.TIES_AMONG, objective, scope)
    best, first = best_from(leaders[0].entry), _leader_fields(results, leaders[0])
    return {
        "trial_id": best.trial.trial_id,
        "config": best.config,
        "metrics": best.metrics,
        "checkpoint": best.checkpoint.path if best.checkpoint else None,
        **{name: first[name] for name in ("mean", "sem", "n", "outcome")},
        "tied_with": [each.entry.trial.trial_id for each in ties_of(leaders)],
    }
