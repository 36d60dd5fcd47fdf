"""When each trial ran, and on which worker. A worker is a place for one running trial."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import NamedTuple

from tuner.model.events import Event, RunStarted, TrialEvent
from tuner.model.state import ExperimentState
from tuner.model.trial import Status

FAILED, PAUSED, INTERRUPTED = "failed", "ran, then paused", "interrupted"


class Span(NamedTuple):
    """In the experiment's elapsed seconds, so the time between runs is left out."""

    worker: int
    start: float
    end: float | None = None  # None while it runs
    ending: str | None = None  # None if the trial ended there without an error, or runs


class Spans:
    def __init__(self) -> None:
        self.by_trial: dict[int, list[Span]] = defaultdict(list)
        self._running: set[int] = set()
        self._free: list[int] = []

    def observe(self, event: Event, state: ExperimentState) -> None:
        if type(event) is RunStarted:
            for number in list(self._running):
                self._end(number, state.elapsed_s(), INTERRUPTED)
        elif isinstance(event, TrialEvent):
            status = state.trials[event.trial].status
            if status is Status.RUNNING and event.trial not in self._running:
                worker = heapq.heappop(self._free) if self._free else len(self._running)
                self.by_trial[event.trial].append(Span(worker, state.elapsed_s()))
                self._running.add(event.trial)
            elif status is not Status.RUNNING and event.trial in self._running:
                ending = {Status.TERMINATED: None, Status.PAUSED: PAUSED}.get(status, INTERRUPTED)
                self._end(event.trial, state.elapsed_s(), FAILED if getattr(event, "error", None) else ending)

    def _end(self, number: int, now: float, ending: str | None) -> None:
        spans = self.by_trial[number]
        spans[-1] = spans[-1]._replace(end=now, ending=ending)
        self._running.remove(number)
        heapq.heappush(self._free, spans[-1].worker)
