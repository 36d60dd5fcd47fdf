"""Plots of the search: which configs were tried, and how they did."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from tuner.analysis.interventions import changes_in, trained_longer
from tuner.analysis.parameters import Parameter, ParameterData
from tuner.analysis.plots import style
from tuner.analysis.plots.marks import Point, markers, points_of
from tuner.analysis.plots.style import Spec, axis, figure, label, scatter, thinned, value_axis
from tuner.analysis.ranking import RankedTrial, order_of
from tuner.analysis.results import Results
from tuner.errors import InputError, did_you_mean
from tuner.model.objective import Objective
from tuner.model.state import ExperimentState

_MAX_POINTS = 1_000
_MAX_LINES = 300
_MAX_PARAMETERS = 24
_SLICES_IN_A_ROW = 3


def best_so_far(results: Results, data: ParameterData) -> Spec:
    in_order = sorted(data.ranking, key=lambda each: each.trial.number)
    records = [next(each for each in in_order if order_of(each)[0] == order_of(data.ranking[0])[0])]
    for entry in in_order:
        if entry.trial.number > records[-1].trial.number and order_of(entry) < order_of(records[-1]):
            records.append(entry)
    points = points_of(results, data, _MAX_POINTS)
    steps_x = [each.trial.number for each in (*records, in_order[-1])]
    steps_y = [data.value(each) for each in (*records, records[-1])]
    traces = [
        *markers(points, lambda trial: trial.number),
        scatter(steps_x, steps_y, "lines", "best so far", line={"color": style.ORANGE, "width": 2.5, "shape": "hv"}),
    ]
    extended = trained_longer(results.state)[0]
    longer = [each for each in points if each.trial in extended]
    x, y = [each.trial.number for each in longer], [each.value for each in longer]
    ring = {"symbol": "diamond-open", "size": 13, "color": style.GREEN, "line": {"width": 2}}
    traces.append(scatter(x, y, "markers", "trained longer", hovertext=[each.hover for each in longer], marker=ring))
    return figure(
        traces,
        xaxis=axis("trial", **({"dtick": 1} if steps_x[-1] < 10 else {})),
        yaxis=value_axis(_title(results, data), [each.value for each in points if each.is_finite]),
        **_change_marks(results.state),
    )


def _title(results: Results, data: ParameterData) -> str:
    return f"mean {data.title}" if results.repeats > 1 else data.title


def _change_marks(state: ExperimentState) -> Spec:
    shapes, notes = [], []
    for count, event in changes_in(state):
        x, line = count - 0.5, {"color": style.GREY, "width": 1.5, "dash": "dash"}
        shapes.append({"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line})
        place = {"x": x, "yref": "paper", "y": 1, "xanchor": "right", "yanchor": "top", "textangle": -90}
        hover = "<br>".join(label(change, 120) for change in event.changes[:10])
        notes.append({**place, "text": "search changed", "hovertext": hover, "showarrow": False})
    return {"shapes": shapes, "annotations": notes} if shapes else {}


def slices(results: Results, data: ParameterData) -> Spec:
    parameters = data.parameters[:_MAX_PARAMETERS]
    points = points_of(results, data, min(_MAX_POINTS, 5 * _MAX_POINTS // max(len(parameters), 1)))
    values = [each.value for each in points if each.is_finite]
    columns = min(len(parameters), _SLICES_IN_A_ROW) or 1
    rows = math.ceil(len(parameters) / columns) or 1
    traces, axes, in_legend = [], {}, set[str]()
    for index, parameter in enumerate(parameters):
        suffix = str(index + 1) if index else ""
        for trace in _slice(parameter, points):
            is_first = bool(trace["x"]) and trace["name"] not in in_legend
            traces.append({**trace, "xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": is_first})
            in_legend.update([trace["name"]] if is_first else [])
        axes[f"xaxis{suffix}"] = parameter_axis(parameter)
        title = _title(results, data) if index % columns == 0 else ""
        axes[f"yaxis{suffix}"] = value_axis(title, values, **({"matches": "y"} if index else {}))
    grid = {"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.16, "ygap": 0.32}
    return figure(traces, 250 * rows + 30, grid=grid, **axes)


def _slice(parameter: Parameter, points: Sequence[Point]) -> Iterator[Spec]:
    places = parameter.values if parameter.is_numeric else parameter.positions
    on = [
        each._replace(hover=f"{each.hover}<br>{label(parameter.name)} {label(parameter.values[each.trial.number])}")
        for each in points
        if each.trial.number in parameter.values
    ]
    yield from markers(on, lambda trial: places[trial.number])
    if (best := points[0]).trial.number in parameter.values:
        ring = {"symbol": "circle-open", "size": 12, "color": style.ORANGE, "line": {"width": 2.5}}
        yield scatter([places[best.trial.number]], [best.value], "markers", "best", marker=ring, legendgroup="best")


def parameter_axis(parameter: Parameter) -> Spec:
    if parameter.is_numeric:
        log_scale = {**style.LOG_SCALE, "nticks": 4}  # more labels would overlap in a narrow plot
        return axis(parameter.name, **(log_scale if parameter.is_log else {}))
    ticks = list(enumerate(parameter.categories))[:: math.ceil(len(parameter.categories) / 12)]
    names = {"tickvals": [place for place, _ in ticks], "ticktext": [label(name, 14) for _, name in ticks]}
    return axis(parameter.name, range=[-0.5, len(parameter.categories) - 0.5], **names)


def parallel_coordinates(results: Results, data: ParameterData) -> Spec:
    """Drawn with plain lines, since Plotly's own kind needs WebGL and cannot leave a gap for a missing value."""
    points = points_of(results, data, _MAX_LINES)
    finite = [each for each in points if each.is_finite]
    outcome = Parameter(_title(results, data), (), {each.trial.number: each.value for each in finite}, [])
    axes = [*data.parameters[: _MAX_PARAMETERS // 2], outcome]
    heights = [*(each.units for each in axes[:-1]), _heights(points)]

    def lines(group: Sequence[Point]) -> list[list[tuple[int, float | None, str]]]:
        return [
            [(at, height.get(each.trial.number), each.hover) for at, height in enumerate(heights)] for each in group
        ]

    cuts = [0, 1, *(max(round(len(finite) * share), 1) for share in (0.15, 0.4, 0.7, 1))]
    names, widths = ("best", "good", "", "", "poor"), (3, 1.4, 1, 0.8, 0.8)
    bands = zip(itertools.pairwise(cuts), style.BEST_TO_WORST, widths, names, strict=True)
    traces = [style.polylines(lines(finite[slice(*cut)]), colour, width, name) for cut, colour, width, name in bands]
    traces = [style.polylines(lines(points[len(finite) :]), style.RED, 0.8), *reversed(traces)]
    ends = [each._replace(value=heights[-1][each.trial.number]) for each in points]
    traces += markers(ends, lambda trial: len(axes) - 1)
    notes = [
        note
        for place, each in enumerate(axes)
        for note in _ticks_of(each, {t: heights[place][t] for t in each.values}, place)
    ]
    titles: Spec = {"tickvals": list(range(len(axes))), "ticktext": [label(each.name, 22) for each in axes]}
    x_axis = axis(range=[-0.45, len(axes) - 0.6], **titles) | {"gridcolor": style.GREY}
    return figure(traces, 400, xaxis=x_axis, yaxis={"visible": False, "range": [-0.05, 1.05]}, annotations=notes)


def _heights(points: Sequence[Point]) -> dict[int, float]:
    """Their values on an axis from 0 to 1."""
    values = [each.value for each in points]
    if style.is_log([each.value for each in points if each.is_finite]):
        floor = style.place_of_zero(values)
        values = [math.log10(max(value, floor)) for value in values]
    low, high = min(values) / 2, max(values) / 2  # a whole difference may overflow
    units = [(value / 2 - low) / (high - low) if high > low else 0.5 for value in values]
    return {each.trial.number: unit for each, unit in zip(points, units, strict=True)}


def _ticks_of(parameter: Parameter, heights: Mapping[int, float], place: int) -> list[Spec]:
    """Values that trials really had, as near as can be to even steps."""
    steps = 4 if parameter.is_numeric else max(min(len(parameter.categories), 12) - 1, 1)
    trials = {min(heights, key=lambda trial: abs(heights[trial] - step / steps)) for step in range(steps + 1)}
    texts: dict[float, str] = {}
    for trial in sorted(trials, key=lambda trial: -abs(heights[trial] - 0.5)):
        if all(abs(heights[trial] - taken) > 0.06 for taken in texts):
            texts[heights[trial]] = (
                f"{parameter.values[trial]:.3g}" if parameter.is_numeric else parameter.labels[trial]
            )
    looks = {"xanchor": "right", "showarrow": False, "font": {"size": 11, "color": "#344054"}}
    backing = {"bgcolor": "rgba(255,255,255,0.8)", "xshift": -2}
    return [{"x": place, "y": height, "text": label(text, 14), **looks, **backing} for height, text in texts.items()]


def importance_bars(shares: Mapping[str, float], doubt: str | None = None) -> Spec:
    names = list(shares)[:_MAX_PARAMETERS]
    places = list(range(len(names)))
    bars = {
        "type": "bar", "orientation": "h", "x": [shares[name] for name in names], "y": places, "hoverinfo": "skip",
        "text": [f"{shares[name]:.0%}" for name in names], "textposition": "outside", "cliponaxis": False,
        "marker": {"color": style.GREY if doubt else style.BLUE},
    }  # fmt: skip
    y_axis = axis(tickvals=places, ticktext=[f"{label(name)} " for name in names], autorange="reversed", showgrid=False)
    x_axis = axis("share of the variation", tickformat=".0%", range=[0, 1.12 * max(shares.values(), default=0) or 1])
    spec = figure([bars], max(340, 24 * len(names)), xaxis=x_axis, yaxis=y_axis)
    if doubt:
        lines = [label(line, 60) for line in textwrap.wrap(doubt, 60)]
        spec["layout"]["title"] = {"text": "<br>".join(lines), "font": {"size": 12}, "x": 0.01, "y": 0.95}
        spec["layout"]["margin"]["t"] += 16 * len(lines)
    return spec


def pareto_front(results: Results, x: str | None = None, y: str | None = None) -> Spec:
    objective = results.state.objective
    if len(objective) < 2:
        raise InputError("A Pareto front needs several objectives. For one, use plot_best_so_far().")
    others = (name for name in objective.metrics if name not in (x, y))
    names = [x or next(others), y or next(others)]
    if unknown := [name for name in names if name not in objective.metrics]:
        raise InputError(f"{unknown[0]!r} is not an objective. {did_you_mean(unknown[0], objective.metrics)}")
    on_front = set(results.pareto_front())
    ranking = results.ranked(objective)
    groups = {
        "dominated": (style.GREY, 6, [each for each in ranking if each.trial not in on_front]),
        "Pareto front": (style.ORANGE, 9, [each for each in ranking if each.trial in on_front]),
    }
    traces = []
    for name, (colour, size, group) in groups.items():
        shown = thinned(group, _MAX_POINTS)
        xs, ys = (_values(objective, metric, shown) for metric in names)
        standings = results.standings
        hover = [
            f"{label(str(e.trial))}, {standings.outcome(e.trial)}<br>{label(standings.values(e, objective), 200)}"
            for e in shown
        ]
        traces.append(scatter(xs, ys, "markers", name, hovertext=hover, marker={"color": colour, "size": size}))
    x_axis, y_axis = (value_axis(metric, _values(objective, metric, ranking)) for metric in names)
    return figure(traces, xaxis=x_axis, yaxis=y_axis)


def _values(objective: Objective, metric: str, ranking: Sequence[RankedTrial]) -> list[float]:
    index = objective.metrics.index(metric)
    return [objective.value(each.scores[index], index) for each in ranking]
