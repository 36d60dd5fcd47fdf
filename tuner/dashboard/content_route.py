"""`/content.json`: a summary of an experiment with its table and Plotly figures, for other programs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from tuner import text
from tuner.analysis import interventions, summary
from tuner.analysis.importance import importance_of
from tuner.analysis.parameters import Parameter
from tuner.analysis.plots import search, timeline, training
from tuner.analysis.plots.style import Spec
from tuner.analysis.ranking import RankedTrial
from tuner.analysis.results import Results
from tuner.analysis.verdict import verdict_of
from tuner.common.keys import flatten, look_up
from tuner.dashboard.cells import is_exact_in_javascript
from tuner.dashboard.output import without_output
from tuner.dashboard.overview import settings_in_brief
from tuner.diagnostics.results import findings_of
from tuner.model.objective import show_value
from tuner.model.trial import FINISHED, TrialState

_MAX_COLUMNS = 40  # of parameters, and again of other metrics
_MAX_ERRORS = 200
_MAX_WARNINGS = 10


def content_of(results: Results) -> dict[str, Any]:
    state = results.state
    ranking = results.ranking
    best = ranking[0].trial if ranking and len(state.objective) == 1 else None
    config = flatten(ranking[0].row.config, objects=state.info.objects) if best else {}
    verdict = verdict_of(results)
    return {
        "name": os.path.basename(results.location),
        "state": summary.phase(results),
        "subtitle": _subtitle(results),
        "tiles": list(_tiles(results, ranking[0] if best else None)),
        "best": [[name, text.short(show_value(value), 200)] for name, value in config.items()],
        "history": [*interventions.history_lines(state), *(verdict.lines() if verdict else ())],
        "findings": findings_of(results),
        "warnings": list(dict.fromkeys(state.notices))[-_MAX_WARNINGS:],
        "plots": [{"title": title, "wide": wide, **spec} for title, wide, spec in _plots(results)],
        "table": _table(results, {entry.trial: rank for rank, entry in enumerate(ranking, 1)}),
    }


def _subtitle(results: Results) -> str:
    manifest = results.manifest
    goals = [f"{mode}imise {metric}" for metric, mode in zip(manifest.metric, manifest.mode, strict=True)]
    if results.state.objective.scope == "all":
        goals.append("each trial counts by its best value")
    return " · ".join([*goals, *settings_in_brief(manifest)])


def _tiles(results: Results, best: RankedTrial | None) -> Iterator[list[str]]:
    state, total = results.state, results.manifest.max_trials
    if best:
        objective, repeats = state.objective, results.repeats
        mean_of = f"the mean of {repeats} repeats of " if repeats > 1 else ""
        whose = f"{mean_of}{best.trial}, at iteration {best.row.iteration}"
        if objective.scope == "all":
            whose += f", the best of its {best.trial.iteration}"
        if best.trial in interventions.trained_longer(state)[0]:
            whose += "; it was extended, and trained longer than the rest"
        yield [f"Best {objective.metrics[0]}", objective.show(best.scores[0]), whose]
    elif len(state.objective) > 1:
        yield ["Pareto front", str(len(results.pareto_front())), "trials that no other beats in every objective"]
    done = state.count(*FINISHED)
    yield ["Trials", f"{done:,} of {total:,}" if total else f"{done:,}", summary.tally(results).rpartition(", in ")[0]]
    count = sum(trial.iteration for trial in state.trials)
    yield ["Results", f"{count:,}", f"up to {state.longest:,} in one trial"]
    compute_s = sum(trial.total_s for trial in state.trials)
    yield ["Time", text.duration(state.elapsed_s()), f"{text.duration(compute_s)} of training in all"]


def _plots(results: Results) -> Iterator[tuple[str, bool, Spec]]:
    """Each with its title, and whether it takes the full width."""
    state = results.state
    if results.ranking:
        data = results.parameter_data()
        if len(state.objective) > 1:
            yield "Pareto front", False, search.pareto_front(results)
        yield "Best so far", False, search.best_so_far(results, data)
        if any(trial.iteration > 1 for trial in state.trials):
            yield "Learning curves", False, training.learning_curves(results, data)
        if training.copies_in(results):
            yield "Lineage", False, training.lineage(results, data.ranking[0].trial.view)
            yield "Schedule of the best weights", False, training.schedule(results, data.ranking[0].trial.view)
        shares, _, doubt = importance_of(results)
        if shares:
            data = data._replace(parameters=sorted(data.parameters, key=lambda each: -shares.get(each.name, 0)))
            yield "Importance", False, search.importance_bars(shares, doubt)
    if state.trials:
        yield "Worker timeline", False, timeline.worker_timeline(results)
    if results.ranking and data.parameters:
        yield "Parallel coordinates", True, search.parallel_coordinates(results, data)
        yield f"{data.title} against each parameter", True, search.slices(results, data)


def _table(results: Results, ranks: dict[TrialState, int]) -> dict[str, Any]:
    trials, metrics = results.state.trials, results.state.objective.metrics
    parameters = results.parameters[:_MAX_COLUMNS]
    is_best = results.state.objective.scope == "all"
    shown = (trial.scored or trial.last if is_best else trial.last for trial in trials)
    reported = [flatten(result.metrics) if result else {} for result in shown]
    others = [name for name in dict.fromkeys(n for each in reported for n in each) if name not in (*metrics, "done")]
    columns: list[tuple[str, list[Any]]] = [
        ("trial", [trial.trial_id for trial in trials]),
        *([("name", [trial.name for trial in trials])] if any(t.created.name for t in trials) else []),
        *([("rank", [ranks.get(trial) for trial in trials])] if len(metrics) == 1 else []),
        ("status", [str(trial.status) for trial in trials]),
        *(
            (f"best {name}" if is_best else name, [t.scored and look_up(t.scored.result, name) for t in trials])
            for name in metrics
        ),
        *([("best at", [t.scored and t.scored.iteration for t in trials])] if is_best else []),
        ("iterations", [trial.iteration for trial in trials]),
        ("seconds", [trial.last and round(trial.last.total_s, 2) for trial in trials]),
        *((each.name, [_value_of(each, trial) for trial in trials]) for each in parameters),
        *((name, [each.get(name) for each in reported]) for name in others[:_MAX_COLUMNS]),
        ("why it stopped", [trial.stop_detail for trial in trials]),
    ]
    failed = [trial for trial in trials if trial.error][:_MAX_ERRORS]
    return {
        "title": "Trials",
        "columns": [name for name, _ in columns],
        "sortedBy": [name for name, _ in columns].index("rank") if len(metrics) == 1 else 0,
        "rows": [list(map(_cell, row)) for row in zip(*(cells for _, cells in columns), strict=True)],
        "errors": {trial.trial_id: text.printable(without_output(trial.error or ""))[-5000:] for trial in failed},
    }


def _value_of(parameter: Parameter, trial: TrialState) -> Any:
    """Only a parameter that is switched off leaves its cell empty."""
    if trial.number not in parameter.values:
        return None
    return "None" if (value := parameter.values[trial.number]) is None else value


def _cell(value: Any) -> Any:
    """Numbers stay numbers, so that they sort as such."""
    if value is None or is_exact_in_javascript(value):
        return value
    return text.printable(text.short(value, 400))
