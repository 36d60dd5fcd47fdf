"""Plots of training: learning curves, and the lineage and schedule of a population."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from tuner import text
from tuner.analysis.parameters import Parameter, ParameterData, leaves_of
from tuner.analysis.plots import style
from tuner.analysis.plots.marks import UNFINISHED, Point, diverged_in, kind_of, markers
from tuner.analysis.plots.search import parameter_axis
from tuner.analysis.plots.style import Spec, axis, figure, label, polylines, scatter, thinned, value_axis
from tuner.analysis.ranking import RankedTrial, scores_of
from tuner.analysis.results import Results
from tuner.model.events import TrialExploited, TrialReported, trial_id_of
from tuner.model.objective import WORST, number_in
from tuner.model.outcome import Outcome
from tuner.model.trial import Trial, TrialState
from tuner.storage.files import origin_of

_MAX_CURVES = 300
_MAX_POINTS = 150  # in one curve
_MAX_COPIES = 2_000

Curve = list[tuple[int, float, str]]


def learning_curves(results: Results, data: ParameterData) -> Spec:
    ranked = dict.fromkeys(entry.trial for entry in data.ranking)
    trials = thinned([*ranked, *(each for each in results.state.trials if each not in ranked)], _MAX_CURVES)
    curves = _curves(results, data, trials)
    diverged, standings = diverged_in(results, data), results.standings
    kinds = {trial: kind_of(trial, diverged, standings.longest) for trial in curves}
    best = [trial for trial in standings.repeats_of(trials[0]) if trial in curves]
    others = [trial for trial in curves if trial not in best]
    in_full = (Outcome.COMPLETED, UNFINISHED)
    ends = [
        Point(trial, curve[-1][1], kinds[trial], f"{label(str(trial))}<br>{label(text.ending_of(trial), 160)}")
        for trial, curve in curves.items()
    ]
    values = [value for curve in curves.values() for _, value, _ in curve]
    edge = style.beyond(values, is_above=data.objective.modes[0] == "min")
    never_finite = [trial for trial in trials if trial in diverged and trial not in curves]
    ends += [
        Point(each, edge, Outcome.DIVERGED, f"{label(str(each))}<br>diverged from the start") for each in never_finite
    ]
    traces = [
        polylines((curves[trial] for trial in others if kinds[trial] not in in_full), style.GREY, 0.8),
        polylines((curves[trial] for trial in others if kinds[trial] in in_full), style.BLUE, 1),
        polylines((curves[trial] for trial in best), style.ORANGE, 2.5, "best"),
        *markers(ends, lambda trial: curves[trial][-1][0] if trial in curves else trial.iteration),
    ]
    if data.objective.scope == "all":
        traces.append(_best_values(data, [entry for entry in data.ranking if entry.trial in curves]))
    return figure(traces, xaxis=axis("iteration"), yaxis=value_axis(data.metric, values))


def _best_values(data: ParameterData, entries: list[RankedTrial]) -> Spec:
    """Each trial's own, which with repeats is not the mean that it is ranked by."""
    x, y = [each.row.iteration for each in entries], [number_in(each.row.result, data.metric) for each in entries]
    hover = [f"{label(str(each.trial))}<br>{label(data.objective.describe(each.row.result), 200)}" for each in entries]
    colours = [style.ORANGE if each is entries[0] else style.BLUE for each in entries]
    marker = {"symbol": "circle-open", "size": 8, "color": colours}
    return scatter(x, y, "markers", "its best value", hovertext=hover, marker=marker)


def _curves(results: Results, data: ParameterData, trials: list[TrialState]) -> dict[TrialState, Curve]:
    curves: dict[int, Curve] = {trial.number: [] for trial in trials}
    for result, _ in results.rows:
        if result.trial in curves and (scores := scores_of(result, data.objective)) and WORST not in scores:
            curves[result.trial].append((result.iteration, data.objective.value(scores[0]), result.trial_id))
    return {
        trial: [*curve[: -1 : math.ceil(len(curve) / _MAX_POINTS)], curve[-1]]
        for trial in trials
        if (curve := curves[trial.number])
    }


def copies_in(results: Results) -> list[tuple[int, int, int, int]]:
    """For each exploit: the donor and the iteration of its checkpoint, and the recipient and its iteration."""
    copies, iterations = [], defaultdict[int, int](int)
    for event in results.events():
        if hasattr(event, "iteration"):
            iterations[event.trial] = event.iteration  # type: ignore[attr-defined]
        if isinstance(event, TrialReported | TrialExploited) and (path := event.donated):
            copies.append((*origin_of(path), event.trial, iterations[event.trial]))
    return copies


def lineage(results: Results, trial: Trial | str | None = None) -> Spec:
    trials, stints = results.state.trials, results.ancestry(trial)
    lives = [[(0, each.number, each.trial_id), (each.iteration, each.number, each.trial_id)] for each in trials]
    links = [
        [(saved, donor, hover := f"{trial_id_of(taker)} copied {trial_id_of(donor)}"), (at, taker, hover)]
        for donor, saved, taker, at in copies_in(results)[-_MAX_COPIES:]
    ]
    path = [
        (at, int(stint.trial_id[1:]), f"{stint.trial_id}<br>{label(text.pairs(stint.config), 200)}")
        for stint in stints
        for at in (stint.start, stint.end)
    ]
    x, y, texts = ([link[1][part] for link in links] for part in range(3))
    traces = [
        polylines(lives, style.GREY, 1.5),
        polylines(links, "rgba(59,125,216,0.35)", 1),
        scatter(x, y, "markers", "took over a copy", hovertext=texts, marker={"color": style.BLUE, "size": 7}),
        polylines([path], style.ORANGE, 3.5, f"the weights of {stints[-1].trial_id}" if stints else ""),
    ]
    ticked = trials[:: math.ceil(len(trials) / 16)]
    y_axis = axis(
        tickvals=[t.number for t in ticked], ticktext=[f"{t.trial_id} " for t in ticked], autorange="reversed"
    )
    return figure(traces, xaxis=axis("iteration"), yaxis={**y_axis, "showgrid": False})


def schedule(results: Results, trial: Trial | str | None = None) -> Spec:
    stints, objects = results.ancestry(trial), results.state.info.objects
    holders = {each.path[:length] for each in results.parameters for length in range(len(each.path))}
    configs = [dict(leaves_of(stint.config, (), holders, objects)) for stint in stints]
    known = {each.path: each for each in results.parameters}
    parameters = []
    for path in dict.fromkeys(itertools.chain(*configs)):
        values = {index: config[path] for index, config in enumerate(configs) if path in config}
        if path in known or len(set(map(repr, values.values()))) > 1:
            parameters.append(
                Parameter("/".join(map(str, path)), path, values, getattr(known.get(path), "domains", []))
            )
    traces, axes = [], {}
    for index, parameter in enumerate(parameters[:8]):
        suffix = str(index + 1) if index else ""
        places = parameter.values if parameter.is_numeric else parameter.positions
        steps = [
            (at, places.get(number), f"{stint.trial_id}<br>{label(parameter.values.get(number))}")
            for number, stint in enumerate(stints)
            for at in (stint.start, stint.end)
        ]
        traces.append({**polylines([steps], style.ORANGE, 2.5), "yaxis": f"y{suffix}"})
        axes[f"yaxis{suffix}"] = parameter_axis(parameter)
    grid = {"rows": len(traces) or 1, "columns": 1, "pattern": "coupled", "ygap": 0.15}
    return figure(traces, max(340, 130 * len(traces)), grid=grid, xaxis=axis("iteration"), **axes)
