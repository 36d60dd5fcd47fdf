"""One trial as the page gets it: its row, its curves and its details."""

from __future__ import annotations

import math
import re
from typing import Any

from tuner import text
from tuner.analysis.curves import Curve
from tuner.analysis.live import LiveResults
from tuner.analysis.noise import standard_error
from tuner.analysis.parameters import Parameters
from tuner.analysis.ranking import counted_iteration, order_of
from tuner.common.values import same
from tuner.dashboard.cells import as_json, as_python, config_cell, metric_cell, number_cell
from tuner.dashboard.output import without_output
from tuner.model.objective import number_in
from tuner.model.trial import TrialState
from tuner.storage.files import ERROR_LOG

_MAX_SPANS = 500
_MAX_STORY = 200  # lines
_MAX_FAILURES = 10
_LINES_AROUND_FRAMES, _MAX_LINE = 15, 1_000
_FRAME = re.compile(r'\s*(\| *)?File ".*", line \d+')


def row_of(live: LiveResults, parameters: Parameters, trial: TrialState) -> dict[str, Any]:
    objective = live.state.objective
    counted = counted_iteration(trial, objective.scope)
    metrics = live.curves.values_at(trial.number, counted)
    metrics.pop("done", None)
    if trial.scored:
        metrics.update({name: number_in(trial.scored, name) for name in objective.metrics})
    curves = live.curves.by_trial[trial.number]  # under scope="all", some may begin after its best result
    at = trial.scored.iteration if trial.scored else counted
    row: dict[str, Any] = {
        "number": trial.number,
        "name": trial.created.name,
        "outcome": live.outcome_of(trial),
        "reason": trial.stop_detail and text.short(without_output(trial.stop_detail), 300),
        "config": {k: config_cell(v) for k, v in parameters.values_of(trial, trial.counted_config).items()},
        "metrics": {name: metric_cell(value) for name, value in metrics.items()},
        "later": [name for name, curve in curves.items() if name not in metrics and _is_plotted(name, curve)] or None,
        "iterations": trial.iteration,
        "at": at,
        "moment": [round(each, 3) for each in live.compute.moment_of(trial.number, at)] if at else None,
        "seconds": round(trial.total_s, 3),
        "failures": len(live.stories.failures.get(trial.number, ())) or None,
        "extended": bool(trial.extension) or None,
        "spans": [
            (span.worker, round(span.start, 3), span.end and round(span.end, 3), span.ending)
            for span in live.spans.by_trial[trial.number][-_MAX_SPANS:]
        ],
    }
    if entry := live.standing_of(trial):
        row["order"] = order_of(entry)
        if live.results.repeats > 1:
            means, error = objective.values(entry.scores), standard_error(entry.samples)
            row["repeats"] = {"means": means, "sem": error if math.isfinite(error) else None, "n": len(entry.samples)}
    return {name: value for name, value in row.items() if value is not None}


def _is_plotted(name: str, curve: Curve) -> bool:
    return name != "done" and bool(curve.values) and number_cell(curve.values[-1]) is not None


def curve_of(live: LiveResults, trial: TrialState, metric: str, limit: int) -> list[list[Any]]:
    """Lists of values, iterations, elapsed and trained seconds. About `limit` points, with the counted one."""
    curve = live.curves.by_trial[trial.number].get(metric)
    if not (curve and (count := len(curve.values))):
        return [[], [], [], []]
    counted = curve.count_up_to(trial.scored.iteration) - 1 if trial.scored else 0
    kept = sorted({*range(0, count, math.ceil(count / limit)), max(counted, 0), count - 1})
    iterations = [curve.iterations[index] for index in kept]
    moments = [live.compute.moment_of(trial.number, iteration) for iteration in iterations]
    seconds = [[round(moment[part], 3) for moment in moments] for part in (0, 1)]
    return [[number_cell(curve.values[index]) for index in kept], iterations, *seconds]


def details_of(live: LiveResults, trial: TrialState, shows_output: bool) -> dict[str, Any]:
    files, config = live.results.files, trial.counted_config
    latest = trial.point_before(trial.iteration)
    point = trial.point_for(trial.scored) if trial.scored else latest
    story, failures = live.stories.lines.get(trial.number, []), live.stories.failures.get(trial.number, [])
    is_abandoned = trial.stop_reason is None and not live.results.writer
    told: dict[str, Any] = {
        "ending": f"waiting, at iteration {trial.iteration}" if is_abandoned else _brief(text.ending_of(trial)),
        "story": [
            *(["(`tuner explain` has what came before)"] if len(story) > _MAX_STORY else []),
            *map(_brief, story[-_MAX_STORY:]),
        ],
        "failures": [each._asdict() for each in failures[-_MAX_FAILURES:]],
    }
    told = told if shows_output else without_output(told)
    for failure in told["failures"]:
        failure["error"] = _with_all_frames(failure["error"])
    exact = trial.info.user_config(config)
    return {
        **told,
        "python": as_python(exact),
        "json": as_json(exact),
        "later": None if same(config, trial.current_config) else as_python(trial.current_config),
        "seed": str(trial.view.seed),
        "folder": files.trial_dir(trial.number),
        "checkpoints": [(each.iteration, files.get(each.key).path) for each in _distinct(point, latest)],
        "has_own_checkpoint": point is not None,
    }


def _distinct(*points: Any) -> list[Any]:
    return list({point.key: point for point in points if point}.values())


def _brief(line: str) -> str:
    return text.printable(line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}…")


def _with_all_frames(error: str) -> str:
    """A long message loses its middle, so that it pushes out neither the frames nor a later cause."""
    lines = error.rstrip().split("\n")
    anchors = [0, len(lines) - 1, *(index for index, line in enumerate(lines) if _FRAME.match(line))]
    kept = {at + step for at in anchors for step in range(-_LINES_AROUND_FRAMES, _LINES_AROUND_FRAMES + 1)}
    gap = f"[… more is in {ERROR_LOG}]"
    return "\n".join(_brief(line) if at in kept else gap for at, line in enumerate(lines) if {at, at - 1} & kept)
