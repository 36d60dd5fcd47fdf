"""Progress on a terminal: a bar, the time left, the best so far and the leading trials, redrawn in place."""

from __future__ import annotations

from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuner import text
from tuner.progress.display import PlainDisplay
from tuner.progress.table import trial_table


class LiveDisplay(PlainDisplay):
    lists_finished_trials = False

    def __enter__(self) -> LiveDisplay:
        super().__enter__()
        self._console = Console(file=self._stream, highlight=False)
        # Standard output is redirected only if it is that same terminal: piped data must stay data.
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=Console().is_terminal
        )
        self._live.start()
        self.refresh()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._live.stop()
        super().__exit__(*exception)

    def say(self, message: str, style: str = "") -> None:
        first, _, rest = text.printable(message).partition("\n")
        with suppress(OSError):
            self._console.print(Text.assemble((first, style), rest and f"\n{rest}"), soft_wrap=True)

    def refresh(self) -> None:
        fraction = self._stats.fraction
        bar = ProgressBar(total=None if fraction is None else 1.0, completed=fraction or 0, width=24)
        header = Table.grid(padding=(0, 1))
        header.add_row(bar, Text(self._how_far(), no_wrap=True))
        status = Text(self._stats.counts(), "dim", no_wrap=True)
        status.append(text.printable(self._best_so_far("; ")), "bold not dim")
        shown = self._stats.trials_to_show()
        table = [trial_table(shown, self._stats.standings, self._console.width)] if shown else []
        with suppress(OSError):
            self._live.update(Group(header, status, *table), refresh=True)
