"""A table of trials, for the live display and for `tuner status`."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from tuner.model.objective import number_in, show_value
from tuner.model.trial import Status, Trial
from tuner.progress.text import duration, printable
from tuner.space.keys import flatten

_STYLES = {Status.RUNNING: "cyan", Status.ERROR: "red", Status.PAUSED: "yellow", Status.TERMINATED: "green"}
_MAX_CELL = 20


def trial_table(trials: Sequence[Trial], metrics: Sequence[str], width: int) -> Table:
    """As many of the parameters that differ as fit in `width`."""
    columns: dict[str, list[str]] = {
        "trial": [trial.trial_id for trial in trials],
        "status": [str(trial.status) for trial in trials],
        "iter": [str(trial.iteration) for trial in trials],
        "time": [duration(trial._last.total_s) if trial._last else "" for trial in trials],
    }
    listed = list(columns.items())
    for name in metrics:
        listed.append((name, [show_value(number_in(t._scored, name)) if t._scored else "" for t in trials]))
    configs = [flatten(trial._config, objects=trial._home.objects) for trial in trials]
    for name in dict.fromkeys(name for config in configs for name in config):
        cells = [_short(config[name]) if name in config else "" for config in configs]
        if len(set(cells)) > 1 or len(trials) == 1:
            listed.append((name, cells))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    shown = []
    for index, (name, cells) in enumerate(listed):
        width -= max(map(len, (name, *cells))) + 2
        if width < -2 and index >= len(columns) + len(metrics):
            break
        table.add_column(Text(printable(name)), no_wrap=True, justify="left" if index < 2 else "right")
        shown.append(cells)
    for trial, row in zip(trials, zip(*shown, strict=True), strict=True):
        texts = [Text(printable(cell)) for cell in row]
        texts[1].stylize(_STYLES.get(trial.status, "dim"))
        table.add_row(*texts)
    return table


def _short(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(show_value(value).split())
    return text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 1] + "…"
