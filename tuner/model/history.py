"""The results that count, out of all that a journal holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from tuner.model.events import Event, TrialReported, TrialRewound
from tuner.model.state import ExperimentState


class Row(NamedTuple):
    result: TrialReported
    config: dict[str, Any]  # the one that it was trained with


def surviving_rows(events: Iterable[Event], state: ExperimentState) -> list[Row]:
    """Apply events to an empty state, and list in order the results that no rewind has taken back."""
    rows: dict[tuple[int, int], Row] = {}
    for event in events:
        if isinstance(event, TrialReported):
            rows[event.trial, event.iteration] = Row(event, state.trials[event.trial]._config)
        elif isinstance(event, TrialRewound):
            for iteration in range(event.iteration, state.trials[event.trial].iteration):
                del rows[event.trial, iteration + 1]
        state.apply_all(event)
    return list(rows.values())
