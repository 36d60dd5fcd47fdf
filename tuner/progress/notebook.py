"""Progress in a notebook: one output that is updated in place."""

from __future__ import annotations

import sys
import time
from html import escape
from typing import Any

from tuner import text
from tuner.analysis.notebook import table_html
from tuner.progress.display import PlainDisplay

_INTERVAL_S = 1.0


def is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


class NotebookDisplay(PlainDisplay):
    lists_finished_trials = False

    def __enter__(self) -> NotebookDisplay:
        from IPython.display import display

        super().__enter__()
        self._handle = display(self._output(), raw=True, display_id=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._handle.update(self._output(), raw=True)
        super().__exit__(*exception)

    def refresh(self) -> None:
        if time.monotonic() - self._checked_at >= _INTERVAL_S:
            self._checked_at = time.monotonic()
            self._handle.update(self._output(), raw=True)

    def _output(self) -> dict[str, Any]:
        fraction = self._stats.fraction
        bar = "<progress></progress>" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
        status = f"{self._how_far()}; {self._stats.counts()}{self._best_so_far('; ')}"
        table = table_html(self._stats.trials_to_show(), self._stats.standings)
        html = f"<div><p>{bar} {escape(status)}</p>{table}</div>"
        return {"text/html": text.printable(html), "text/plain": text.printable(status)}
