"""A table of trials, for the live display and for `tuner status`."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from tuner import text
from tuner.analysis.standings import Standings
from tuner.model.outcome import Outcome
from tuner.model.trial import TrialState

_STYLES: dict[str, str] = {
    Outcome.RUNNING: "cyan", Outcome.FAILED: "red", Outcome.DIVERGED: "red", Outcome.PAUSED: "yellow",
    Outcome.COMPLETED: "green",
}  # fmt: skip


def trial_table(trials: Sequence[TrialState], standings: Standings, width: int) -> Table:
    """As many of the parameters that differ as fit in `width`."""
    own, parameters = standings.columns(trials)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    shown = []
    for index, (name, cells) in enumerate([*own, *parameters]):
        width -= max(map(len, (name, *cells))) + 2
        if width < -2 and index >= len(own):
            break
        table.add_column(Text(text.printable(name)), no_wrap=True, justify="left" if index < 2 else "right")
        shown.append(cells)
    for row in zip(*shown, strict=True):
        texts = [Text(text.printable(cell)) for cell in row]
        texts[1].stylize(_STYLES.get(row[1], "dim"))
        table.add_row(*texts)
    return table
