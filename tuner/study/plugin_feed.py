"""Which events the scheduler and the searcher hear of."""

from __future__ import annotations

from typing import Any

from tuner.execution.script.fingerprint import differences
from tuner.model.events import (
    Event,
    Requested,
    RunStarted,
    SearchChanged,
    SourceAdded,
    StopReason,
    TrialAsked,
    TrialEnded,
    TrialEvent,
    TrialReopened,
    TrialsExtended,
)
from tuner.model.state import ExperimentState
from tuner.study.proposer import Proposer
from tuner.study.scheduling import Scheduling


class PluginFeed:
    """A plug-in sees each trial end only once.

    So it hears nothing of an extension, nor of an end by the time budget that a resume takes back.
    """

    def __init__(self, state: ExperimentState, scheduling: Scheduling, proposer: Proposer) -> None:
        self._state, self._scheduling, self._proposer = state, scheduling, proposer
        self.is_replaying = False
        self._fingerprint: dict[str, Any] = {}
        self._hidden_endings: dict[int, TrialEvent] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, TrialEvent):
            if self._state.trials[event.trial].extension:
                return
            # A trial that the budget cut in an earlier run was only interrupted, since it goes on if anything does.
            if self.is_replaying and type(event) is TrialEnded and event.reason is StopReason.TIME_BUDGET:
                self._hidden_endings[event.trial] = event
            else:
                self._deliver(event)
        elif type(event) is TrialAsked:
            self._proposer.on_ask(event)
        elif type(event) is RunStarted and event.fingerprint:
            if differences(self._fingerprint, event.fingerprint):
                self._proposer.on_code_changed()
            self._fingerprint = event.fingerprint
        elif type(event) is TrialReopened:
            self._hidden_endings.pop(event.trial, None)
        elif type(event) is TrialsExtended:
            for extension in event.extensions:
                if ended := self._hidden_endings.pop(extension.trial, None):
                    self._deliver(ended)
        elif type(event) is SourceAdded:
            self._proposer.add_source(event)
        elif type(event) is SearchChanged:
            self._proposer.on_search_changed()
        elif type(event) is Requested and event.add is not None:
            self._proposer.add(event.add)

    def _deliver(self, event: TrialEvent) -> None:
        self._scheduling.observe(event)
        self._proposer.observe(event)
