"""The plot of what ran when."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tuner.analysis.plots import style
from tuner.analysis.plots.style import Spec, axis, figure, polylines
from tuner.analysis.results import Results
from tuner.analysis.spans import FAILED, INTERRUPTED, PAUSED, Spans
from tuner.model.outcome import Outcome, outcome_of

_MAX_SPANS = 10_000
_NARROWEST = 1 / 300  # of the width
_COLOURS = {
    "finished": style.BLUE,
    "stopped early": style.GREY,
    "diverged": "#8e6bd4",
    PAUSED: "#8fb7ee",
    INTERRUPTED: style.ORANGE,
    FAILED: style.RED,
    "running": style.GREEN,
}


class _Span(NamedTuple):
    trial_id: str
    worker: int
    start: float
    end: float
    outcome: str


def worker_timeline(results: Results) -> Spec:
    spans = sorted(_spans(results), key=lambda span: span.start)
    longest, workers = max((s.end for s in spans), default=1), max((s.worker for s in spans), default=0) + 1
    unit, seconds = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 300 else ("seconds", 1)
    lines = defaultdict(list)
    for span in _visible(spans, longest * max(_NARROWEST, workers / _MAX_SPANS)):
        gap = min(longest / 1000, (span.end - span.start) / 10)  # so that neighbours stay apart
        hover = f"{span.trial_id} {span.outcome}"
        lines[span.outcome].append([(round(t / seconds, 6), span.worker, hover) for t in (span.start, span.end - gap)])
    width = min(max(170 / workers, 1), 26)
    traces = [polylines(lines[name], colour, width, name) for name, colour in _COLOURS.items()]
    y_axis = axis("worker", range=[workers - 0.4, -0.6], showgrid=False, dtick=max(workers // 8, 1))
    return figure(traces, xaxis=axis(unit), yaxis=y_axis, showlegend=True)


def _visible(spans: list[_Span], shortest: float) -> Iterator[_Span]:
    """Neighbours that are too short to see are joined, under the outcome of the longest."""
    groups: dict[int, list[list[_Span]]] = defaultdict(list)
    for span in spans:
        lane = groups[span.worker]
        if lane and span.end - lane[-1][0].start < shortest:
            lane[-1].append(span)
        else:
            lane.append([span])
    for group in itertools.chain(*groups.values()):
        first, longest = group[0], max(group, key=lambda span: span.end - span.start)
        name = f"{first.trial_id} and {len(group) - 1} more" if len(group) > 1 else first.trial_id
        yield longest._replace(trial_id=name, start=first.start, end=group[-1].end)


def _spans(results: Results) -> Iterator[_Span]:
    state, longest = results.state, results.state.longest
    for number, spans in results.replay(Spans()).by_trial.items():
        trial = state.trials[number]
        for span in spans:
            if span.end is None:
                outcome = "running" if results.writer else INTERRUPTED
            else:
                outcome = span.ending or str(outcome_of(trial, longest) if span is spans[-1] else Outcome.COMPLETED)
            end = state.elapsed_s() if span.end is None else span.end
            yield _Span(trial.trial_id, span.worker, span.start, end, outcome if outcome in _COLOURS else "finished")
