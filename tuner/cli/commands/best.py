"""`tuner best`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tuner import text
from tuner.analysis import Best, interventions, summary
from tuner.analysis.leaders import COLUMNS, Leader, leaders_of
from tuner.analysis.ranking import OWN_SCOPE, best_from
from tuner.analysis.results import Results
from tuner.analysis.tables import columns_of
from tuner.cli.output import print_json, say
from tuner.diagnostics.commands import Commands
from tuner.errors import InputError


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
            print_json(metric=objective.metrics[0], mode=objective.modes[0], top=list(map(_leader_fields, leaders)))
        else:
            say(*leader_lines(results, leaders, objective.metrics[0]), *interventions.unequal_lengths(results.state))
    elif as_json:
        print_json(**fields_of(best_from(winner)))
    else:
        say(*summary.winner_lines(results, winner, objective, scope))


def leader_lines(results: Results, leaders: Sequence[Leader], metric: str) -> Iterator[str]:
    rows = [each.row() for each in leaders]
    configs = [name for name in columns_of(rows, ()) if name not in COLUMNS]
    configs = [name for name in configs if len(rows) == 1 or len({repr(row.get(name, ...)) for row in rows}) > 1]
    table = [["trial", metric, "sem", "n", "iter", "tied", *(name.removeprefix("config/") for name in configs)]]
    for each, row in zip(leaders, rows, strict=True):
        tied = "-" if each is leaders[0] else "?" if min(each.n, leaders[0].n) < 2 else "yes" if each.tied else "no"
        sem = f"{each.sem:.2g}" if each.n > 1 else "-"
        own = [_name_of(results, each), f"{each.mean:.6g}", sem, str(each.n), str(each.entry.row.iteration), tied]
        table.append([*own, *(text.short(row.get(name, "")) for name in configs)])
    yield from aligned(table)
    if len(leaders) > 1 and any(each.n < 2 for each in leaders):
        advice = Commands(results.manifest, results.location).rerun(len(leaders))
        yield f"One trial says nothing about noise. To find out: {advice}"


def _name_of(results: Results, leader: Leader) -> str:
    """A rerun numbers its trials anew, so it also says which of the search's this is."""
    trial, candidates = leader.entry.trial, results.design.candidates if results.design else []
    index = trial.number // results.repeats
    return f"{trial} (rerun of {candidates[index].name})" if index < len(candidates) else str(trial)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    rows = [[" ".join(text.printable(cell).split()) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _leader_fields(leader: Leader) -> dict[str, Any]:
    own = {name: value for name, value in leader.row().items() if name in COLUMNS}
    return {**own, "sem": leader.sem if leader.n > 1 else None, "config": best_from(leader.entry).config}


def fields_of(best: Best) -> dict[str, Any]:
    return {
        "trial_id": best.trial.trial_id,
        "config": best.config,
        "metrics": best.metrics,
        "checkpoint": best.checkpoint.path if best.checkpoint else None,
    }
