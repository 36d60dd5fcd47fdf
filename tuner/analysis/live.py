"""Follows an experiment as it runs. Catching up costs as much as the new lines do, however many came before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sortedcontainers import SortedDict, SortedList

from tuner.analysis.compute import Compute
from tuner.analysis.curves import Curves
from tuner.analysis.ranking import RankedTrial, order_of, own_entry, ranked
from tuner.analysis.results import Results, new_state
from tuner.analysis.spans import Spans
from tuner.analysis.stories import Stories
from tuner.errors import BadResultError
from tuner.model.events import Event, RunStarted, TrialsExtended
from tuner.model.outcome import Outcome, outcome_of
from tuner.model.repeats import repeats_of
from tuner.model.state import OutOfOrderError
from tuner.model.trial import Status, TrialState
from tuner.storage.event_codec import MALFORMED, from_line
from tuner.storage.manifest import Manifest
from tuner.storage.store import Store

_OVERLAP = 256  # bytes that are read again, to notice a journal that was cut or replaced


class LiveResults:
    """Reads a journal as it grows, and keeps the ranking and the observers up to date.

    After `catch_up`, only the state and the manifest of `results` are up to date: not what it has cached.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._revision = store, store.revision()
        manifest, writer = store.read_manifest(), store.writer()  # before the journal, which is final without a writer
        journal, objects = store.read_journal(), manifest.stored_constants()
        self.state = new_state(store, manifest, objects)
        self.results = Results(manifest, journal, store.files, self.state)
        self.results.writer = writer
        self.curves, self.compute, self.spans, self.stories = Curves(), Compute(), Spans(), Stories()
        self._ranking = SortedDict()  # by `order_of`
        self.ranking: Sequence[RankedTrial] = self._ranking.values()
        self.event_count = 0
        self._orders: dict[int, tuple[float, ...]] = {}  # by config
        self._lengths = SortedList([0])
        self._length_of: dict[int, int] = {}
        self._with_length: dict[int, set[int]] = defaultdict(set)
        self._changed: set[int] = set()
        journal.replay(objects, self._apply)
        self._size = journal.size
        self._last_bytes = store.read_journal_from(max(self._size - _OVERLAP, 0))[: min(self._size, _OVERLAP)]
        self._settle()

    def catch_up(self) -> bool:
        """False if what was read no longer holds, so that the experiment must be read anew."""
        if (revision := self._store.revision()) == self._revision:
            return True
        manifest, writer = self._store.read_manifest(), self._store.writer()
        data = self._store.read_journal_from(self._size - len(self._last_bytes))
        if _identity(manifest) != _identity(self.results.manifest) or not data.startswith(self._last_bytes):
            return False
        whole = data[: data.rfind(b"\n") + 1]
        try:
            for line in whole[len(self._last_bytes) :].splitlines(keepends=True):
                self._apply(from_line(line, self.state.info.objects))
        except (*MALFORMED, OutOfOrderError, BadResultError):  # a whole reading says what is damaged, and where
            return False
        self._size += len(whole) - len(self._last_bytes)
        self._revision, self._last_bytes = revision, whole[-_OVERLAP:]
        if bool(writer) != bool(self.results.writer):
            self._changed.update(self.state.by_status[Status.RUNNING])
        self.results.manifest, self.results.writer = manifest, writer
        self._settle()
        return True

    def take_changed(self) -> set[int]:
        """The trials whose results, outcome or standing have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def standing_of(self, trial: TrialState) -> RankedTrial | None:
        """Its config's entry in the ranking, if this trial counts toward that."""
        has_counted = trial.scores and trial.status is not Status.ERROR
        return self._ranking.get(self._orders.get(trial.number // self.results.repeats)) if has_counted else None

    def outcome_of(self, trial: TrialState) -> Outcome:
        is_abandoned = trial.status is Status.RUNNING and not self.results.writer
        return Outcome.WAITING if is_abandoned else outcome_of(trial, self._lengths[-1])

    def _apply(self, event: Event) -> None:
        state = self.state
        state.apply_all(event)
        self.event_count += 1
        self.curves.observe(event, state)
        self.compute.observe(event, state)
        self.spans.observe(event, state)
        self.stories.observe(event, state)
        if (number := getattr(event, "trial", None)) is not None:
            self._changed.add(number)
        elif type(event) is TrialsExtended:
            self._changed.update(each.trial for each in event.extensions)
        elif type(event) is RunStarted:  # it ends the spans of the last run
            self._changed.update(state.by_status[Status.RUNNING])

    def _settle(self) -> None:
        """Rank the configs of the changed trials again, and mark the other trials that this affects."""
        trials, repeats, longest_before = self.state.trials, self.results.repeats, self._lengths[-1]
        for config in {number // repeats for number in self._changed}:
            members = repeats_of(trials[config * repeats], trials, repeats)
            self._changed.update(trial.number for trial in members)
            self._rank(config, members)
            for trial in members:
                self._note_length(trial)
        # Whether a trial was stopped early depends on how long the longest is.
        if self._lengths[-1] != longest_before:
            self._changed.update(self._with_length[min(self._lengths[-1], longest_before)])

    def _rank(self, config: int, members: Sequence[TrialState]) -> None:
        if config in self._orders:
            del self._ranking[self._orders.pop(config)]
        for entry in ranked(map(own_entry, members), self.results.repeats):
            self._orders[config] = order_of(entry)
            self._ranking[self._orders[config]] = entry

    def _note_length(self, trial: TrialState) -> None:
        if (old := self._length_of.get(trial.number)) is not None:
            self._lengths.remove(old)
            self._with_length[old].remove(trial.number)
        self._length_of[trial.number] = trial.iteration
        self._lengths.add(trial.iteration)
        self._with_length[trial.iteration].add(trial.number)


def _identity(manifest: Manifest) -> tuple[Any, ...]:
    """What the meaning of the journal's lines depends on."""
    objective = manifest.objective
    return manifest.seed, objective, objective.scope, manifest.repeats, manifest.space, manifest.change
