"""How a trial is drawn in the plots of the search, by what has become of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tuner.analysis.parameters import ParameterData
from tuner.analysis.plots import style
from tuner.analysis.plots.style import Spec, label, scatter, thinned
from tuner.analysis.results import Results
from tuner.analysis.standings import error_of
from tuner.model.objective import WORST
from tuner.model.outcome import Outcome, outcome_of
from tuner.model.trial import Status, TrialState

UNFINISHED = "not finished"
# Each has a shape of its own, for readers who cannot tell the colours apart.
MARKERS: dict[str, Spec] = {
    Outcome.COMPLETED: {"symbol": "circle", "size": 6, "color": style.BLUE, "opacity": 0.6},
    Outcome.STOPPED_EARLY: {"symbol": "x-thin", "size": 7, "line": {"color": "#667085", "width": 1.4}},
    Outcome.CUT_SHORT: {"symbol": "square-open", "size": 7, "color": "#667085"},
    UNFINISHED: {"symbol": "circle-open", "size": 7, "color": style.BLUE},
    Outcome.DIVERGED: {"symbol": "triangle-up", "size": 9, "color": style.RED},
    Outcome.FAILED: {"symbol": "diamond", "size": 8, "color": style.RED},
}


class Point(NamedTuple):
    trial: TrialState
    value: float  # beyond the worst of the others, if its own is not finite
    kind: str  # a key of MARKERS
    hover: str
    is_finite: bool = True


def diverged_in(results: Results, data: ParameterData) -> set[TrialState]:
    """Those whose last value of the plot's metric is not finite."""
    if data.objective == results.state.objective:
        diverged = [trial for trial in results.state.trials if trial.has_diverged]
    else:
        diverged = [each.trial for each in results.entries(data.objective, "last") if each and WORST in each.scores]
    return {trial for trial in diverged if trial.status is not Status.ERROR}


def kind_of(trial: TrialState, diverged: set[TrialState], longest: int) -> str:
    outcome = Outcome.DIVERGED if trial in diverged else outcome_of(trial, longest)
    return str(outcome) if outcome in MARKERS else UNFINISHED


def points_of(results: Results, data: ParameterData, limit: int) -> list[Point]:
    """One for each config, best first; and then the trials that diverged, and so are not ranked."""
    standings, diverged, points = results.standings, diverged_in(results, data), []
    for entry in thinned(data.ranking, limit):
        trial, value = entry.trial, data.value(entry)
        hover = f"{label(data.title)} {value:.6g}"
        if results.repeats > 1:
            hover = f"mean {hover}{error_of(entry)} over {len(entry.samples)} of {results.repeats} repeats"
        elif data.objective.scope == "all":
            hover += f" at iteration {entry.row.iteration}"
        hover = f"{label(str(trial))}, {standings.outcome(trial)}<br>{hover}"
        points.append(Point(trial, value, kind_of(trial, diverged, standings.longest), hover))
    edge = style.beyond([each.value for each in points], is_above=data.objective.modes[0] == "min")
    ranked = {each.trial.number // results.repeats for each in data.ranking}
    lost = sorted((each for each in diverged if each.number // results.repeats not in ranked), key=lambda t: t.number)
    for trial in thinned(lost, limit // 4):
        hover = f"{label(str(trial))}, diverged<br>{label(data.metric)} is not finite"
        points.append(Point(trial, edge, str(Outcome.DIVERGED), hover, is_finite=False))
    return points


def markers(points: Sequence[Point], x_of: Callable[[TrialState], Any]) -> Iterator[Spec]:
    """A trace for each kind."""
    for kind, marker in MARKERS.items():
        own = [each for each in points if each.kind == kind]
        x, y, hover = [x_of(each.trial) for each in own], [each.value for each in own], [each.hover for each in own]
        yield scatter(x, y, "markers", str(kind), hovertext=hover, marker=marker, legendgroup=str(kind))
