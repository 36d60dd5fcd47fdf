"""Keeps an experiment's rows up to date, and gives each page those that have changed since it last asked."""

from __future__ import annotations

import itertools
import math
import secrets
from typing import Any

import msgspec

from tuner.analysis import summary
from tuner.analysis.live import LiveResults
from tuner.analysis.parameters import Parameters
from tuner.dashboard.html import encoded
from tuner.dashboard.overview import overview_of, scales_of
from tuner.dashboard.trials import row_of
from tuner.storage.store import Store

_FEW_EVENTS = 2_000
_GROWTH = 1.05


class Feed:
    """A cursor names the reading of the journal and the last change that a page has seen."""

    def __init__(self, store: Store) -> None:
        self._store, self._is_stale = store, False
        self._start()

    def refresh(self) -> None:
        if self._is_stale or not self.live.catch_up():
            self._is_stale = True  # also if reading it anew fails
            self._start()
        self._update_rows()

    def update_since(self, cursor: str) -> dict[str, Any]:
        epoch, _, seen = cursor.partition("-")
        is_whole = epoch != self._epoch or not (seen.isascii() and seen.isdecimal() and len(seen) < 20)
        since = 0 if is_whole else int(seen)
        rows = itertools.takewhile(lambda each: each[0] > since, reversed(self._rows.values()))
        return {
            "cursor": f"{self._epoch}-{self._version}",
            "is_whole": is_whole,
            "milestone": self.milestone,
            "overview": overview_of(self.live),
            "log_scales": scales_of(self._parameters, list(self._names)),
            "trials": [row for _, row in rows],
        }

    @property
    def milestone(self) -> str:
        """Changes when the insights are due again. They are costly, so a long journal must first grow by a share."""
        count, state = self.live.event_count, self.live.state
        size = count if count < _FEW_EVENTS else f"~{math.log(count, _GROWTH):.0f}"
        phase = summary.phase(self.live.results)
        return f"{self._epoch}-{phase}-{len(state.interventions)}-{size if phase == 'running' else count}"

    def _start(self) -> None:
        self.live = LiveResults(self._store)
        self._parameters = Parameters(self.live.results.manifest, self.live.state.info.objects)
        self._names: dict[str, None] = {}
        self._epoch, self._version, self._is_stale = secrets.token_hex(4), 0, False
        self._rows: dict[int, tuple[int, msgspec.Raw]] = {}  # by trial, in the order of their last change
        self._update_rows()

    def _update_rows(self) -> None:
        for number in sorted(self.live.take_changed()):
            row = row_of(self.live, self._parameters, self.live.state.trials[number])
            self._names.update(dict.fromkeys(row["config"]))
            self._version += 1
            self._rows.pop(number, None)
            self._rows[number] = self._version, msgspec.Raw(encoded(row))
