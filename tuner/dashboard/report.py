"""All that the dashboard would serve of an experiment, cut to the size of a file that can be mailed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

from tuner.dashboard.feed import Feed
from tuner.dashboard.html import encoded
from tuner.dashboard.output import end_of_output
from tuner.dashboard.overview import insights_of
from tuner.dashboard.trials import curve_of, details_of
from tuner.model.trial import TrialState
from tuner.storage.store import Store

_LEADERS = 20  # whose curves keep more points
_MOST_POINTS, _FEWEST_POINTS = 500, 10  # in one curve
_ALL_POINTS = 100_000
_CURVE_BYTES, _DETAIL_BYTES, _OUTPUT_BYTES = 3 * 2**20, 4 * 2**20, 3 * 2**20
_MAX_OUTPUTS = 1_000


def report_content(store: Store, includes_output: bool = False) -> dict[str, Any]:
    feed = Feed(store)
    live, update = feed.live, feed.update_since("")
    trials, ranked = live.state.trials, [entry.trial for entry in live.ranking]
    failed = [trials[number] for number in live.stories.failures]
    wanted_first = list(dict.fromkeys([*ranked[:_LEADERS], *failed, *ranked, *trials]))
    lengths = [len(curve.values) for curves in live.curves.by_trial.values() for curve in curves.values()]
    limit = _MOST_POINTS if sum(lengths) <= _ALL_POINTS else max(_ALL_POINTS // len(lengths), _FEWEST_POINTS)
    limit, leaders = min(limit, _MOST_POINTS), set(ranked[:_LEADERS])

    def curves_of(trial: TrialState) -> dict[str, Any]:
        names = live.curves.by_trial[trial.number].keys() - {"done"}
        return {name: curve_of(live, trial, name, _MOST_POINTS if trial in leaders else limit) for name in names}

    curves = _as_many_as_fit(wanted_first, curves_of, _CURVE_BYTES)
    details = _as_many_as_fit(wanted_first, lambda trial: details_of(live, trial, includes_output), _DETAIL_BYTES)
    with_output = wanted_first[:_MAX_OUTPUTS] if includes_output else []
    outputs = _as_many_as_fit(with_output, lambda trial: end_of_output(store.files, trial.number), _OUTPUT_BYTES)
    left_out = [] if includes_output else ["what trials printed, which `tuner report --include-output` adds"]
    if max(lengths, default=0) > limit:
        more = f", or {_MOST_POINTS} for the best {_LEADERS} trials" if limit < _MOST_POINTS else ""
        left_out.append(f"the points of a curve beyond about {limit}{more}")
    for noun, kept in (("curves", curves), ("details", details), ("output", outputs if includes_output else trials)):
        if len(kept) < len(trials):
            left_out.append(f"the {noun} of {len(trials) - len(kept):,} trials, the worst first")
    live.results.curves = live.curves
    if not live.results.writer:
        live.state.mark_abandoned()
    return {
        "kind": "experiment",
        "written": time.strftime("%Y-%m-%d %H:%M %Z"),
        "left_out": left_out,
        "update": update,
        "insights": insights_of(live.results),
        "curves": curves,
        "details": details,
        "outputs": outputs,
    }


def _as_many_as_fit(trials: Iterable[TrialState], make: Callable[[TrialState], Any], size: int) -> dict[int, Any]:
    """By trial, each as JSON text, which the page parses only when it needs it."""
    kept = {}
    for trial in trials:
        kept[trial.number] = data = encoded(make(trial)).decode()
        if (size := size - len(data)) < 0:
            break
    return kept
