"""What all plots share: colours, axes, and safe labels."""

from __future__ import annotations

import html
import math
import random
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tuner import text

Spec = dict[str, Any]
T = TypeVar("T")

BLUE, ORANGE, GREY, RED, GREEN = "#3b7dd8", "#e8830c", "#98a2b3", "#d9414e", "#2f9e77"
BEST_TO_WORST = (ORANGE, "#2f5fd0", "#5f97e0", "#a3bde0", "#c3cad6")
_GRID = "rgba(128,138,157,0.18)"
# Plotly chooses the ticks, so there are some at any zoom. By default it labels minor ones with bare digits.
LOG_SCALE = {"type": "log", "minorloglabels": "complete"}
_BEYOND = 0.1  # of the axis


def label(value: object, limit: int = 40) -> str:
    """Plotly reads tags in text, and dollar signs as mathematics."""
    return html.escape(text.printable(text.short(value, limit)), quote=False).replace("$", "&#36;")


def figure(traces: Iterable[Spec], height: int = 340, **layout: Any) -> Spec:
    base = {
        "height": height,
        "margin": {"l": 10, "r": 16, "t": 30, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#78839a"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hovermode": "closest",
        "modebar": {"remove": ["sendChartToCloud"]},  # it offers to upload the data to Plotly
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }
    spec = {"data": [trace for trace in traces if trace["x"]], "layout": {**base, **layout}}
    for letter in "xy":
        _place_zeros(spec, letter)
    return spec


def _place_zeros(spec: Spec, letter: str) -> None:
    """A log axis has no place for 0, so that is drawn on a labelled line, a decade below the other values."""
    layout = spec["layout"]
    axes = [(trace, trace.get(f"{letter}axis", letter)) for trace in spec["data"]]
    on_log = [(trace, name) for trace, name in axes if layout.get(f"{letter}axis{name[1:]}", {}).get("type") == "log"]
    values = [value for trace, _ in on_log for value in trace[letter] if value is not None]
    if not values or min(values) > 0 or max(values) <= 0:
        return
    floor, other = place_of_zero(values), "x" if letter == "y" else "y"
    for trace, _ in on_log:
        trace[letter] = [value if value is None or value > 0 else floor for value in trace[letter]]
    for name in dict.fromkeys(name for _, name in on_log):
        refs = {f"{letter}ref": name, f"{other}ref": f"{other}{name[1:]} domain"}
        ends = {f"{letter}0": floor, f"{letter}1": floor, f"{other}0": 0, f"{other}1": 1}
        line = {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}, **refs, **ends}
        note = {letter: math.log10(floor), other: 1, "xanchor": "right", "yanchor": "bottom", "showarrow": False}
        layout.setdefault("shapes", []).append(line)
        layout.setdefault("annotations", []).append(
            {**note, **refs, "text": "0 or less" if min(values) else "exactly 0"}
        )


def place_of_zero(values: Sequence[float]) -> float:
    return min(value for value in values if value > 0) / 10


def axis(title: str = "", **more: Any) -> Spec:
    looks = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "exponentformat": "e", "minexponent": 5}
    return {"title": {"text": label(title), "standoff": 8}, **looks, **more}


def value_axis(title: str, values: Sequence[float], **more: Any) -> Spec:
    return axis(title, **(LOG_SCALE if is_log(values) else {}), **more)


def is_log(values: Sequence[float]) -> bool:
    """Whether they span decades, as losses do. Some may be 0, or a little below it by rounding."""
    least = min((value for value in values if value > 0), default=0)
    return 1e-300 < 50 * least <= max(values, default=0) < 1e300 and -min(values) < least


def beyond(values: Sequence[float], is_above: bool) -> float:
    """A place on their axis a little outside them all."""
    low, high = min(values), max(values)
    if is_log(values):
        low = low if low > 0 else place_of_zero(values)
        factor = float(10 ** (_BEYOND * (math.log10(high) - math.log10(low))))
        return min(high * factor, sys.float_info.max) if is_above else low / factor
    margin = _BEYOND * high - _BEYOND * low or _BEYOND * abs(high) or 1
    return min(high + margin, sys.float_info.max) if is_above else max(low - margin, -sys.float_info.max)


def scatter(x: Sequence[Any], y: Sequence[Any], mode: str, name: str = "", **more: Any) -> Spec:
    hover = {"hoverinfo": "text" if "hovertext" in more else "skip"}
    own = {"type": "scatter", "x": list(x), "y": list(y), "mode": mode, "name": name, "showlegend": bool(name)}
    return {**own, **hover, **more}


def polylines(lines: Iterable[Sequence[tuple[Any, Any, str]]], colour: str, width: float, name: str = "") -> Spec:
    """Many lines of (x, y, hover text) as one trace, which draws far faster than a trace for each."""
    points = [point for line in lines for point in (*line, (None, None, ""))]
    x, y, hover = zip(*points, strict=True) if points else ((), (), ())
    looks = {"color": colour, "width": width, "simplify": False}  # or the shortest lines would not be drawn
    return scatter(x, y, "lines", name, hovertext=list(hover), line=looks)


def thinned(best_first: Sequence[T], limit: int) -> list[T]:
    """The best quarter of `limit`, and a random rest, in order."""
    if len(best_first) <= limit:
        return list(best_first)
    rest = random.Random(0).sample(range(limit // 4, len(best_first)), limit - limit // 4)
    return [best_first[index] for index in (*range(limit // 4), *sorted(rest))]
