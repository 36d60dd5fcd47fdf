"""The one place where an experiment's checkpoints are deleted or set aside."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterator

from tuner.diagnostics import storage
from tuner.model.events import CheckpointsDropped, TrialReported
from tuner.model.state import ExperimentState
from tuner.model.trial import Status, TrialState
from tuner.settings.experiment import Experiment
from tuner.storage.files import attempt_of, origin_of, trial_key
from tuner.storage.retention import Retention
from tuner.storage.store import Store


class CheckpointCleaner:
    """Deleting needs evidence: a line that drops the checkpoint, or a mark that it was never finished.

    That the journal does not name a checkpoint is no evidence, since the journal may have lost lines.
    """

    def __init__(self, experiment: Experiment, state: ExperimentState, store: Store) -> None:
        self._state, self._store = state, store
        self._held = deque[tuple[int, set[tuple[int, str]]]]()  # batches, each with the store's mark to wait for
        self._all_held = set[tuple[int, str]]()
        settings = experiment.settings
        self.retention = Retention(
            state,
            per_trial=settings.keep_checkpoints_num,
            overall=settings.keep_best_checkpoints,
            ranked_by=experiment.checkpoint_objective,
            repeats=settings.repeats,
        )

    def due(self) -> list[tuple[int, str]]:
        """The surplus checkpoints that may be dropped now. Each waits for those before it to reach the store."""
        files, settled = self._store.files, set[tuple[int, str]]()
        while self._held and files.has_settled(self._held[0][0]):
            settled |= self._held.popleft()[1]
        if settled:  # a rewind may have made one needed again
            self._all_held -= settled
            self.retention.review(number for number, _ in settled)
        if not (due := self.retention.due()):
            return due
        if not files.has_settled(mark := files.mark()):
            if new := set(due) - settled - self._all_held:
                self._held.append((mark, new))
                self._all_held |= new
            due = [each for each in due if each in settled]
        return [(number, key) for number, key in due if not self._is_fallback(self._state.trials[number], key)]

    def _is_fallback(self, trial: TrialState, key: str) -> bool:
        """Whether the trial would go back to it, because none of its later checkpoints has reached the store."""
        has_arrived = self._store.files.has_arrived
        if not trial.restart or has_arrived(trial.restart.key):
            return False
        return key == next(filter(has_arrived, reversed(trial.checkpoints)), None)

    def settle(self) -> None:
        """Wait until nothing keeps a surplus checkpoint from being due."""
        if self._held and not self._store.is_interrupted():
            self._store.files.settle()

    def delete(self, keys: list[str]) -> None:
        """The files go later, once the lines that gave them up are safe from a power cut."""
        self._store.after_sync(functools.partial(self._store.files.delete, keys))

    def set_aside(self, key: str) -> str:
        """Move a damaged checkpoint out of the way at once. Gives its new path within the experiment's folder."""
        return f"{self._store.files.set_aside([key])}/{key}"

    def keep_refused(self, key: str) -> str:
        """Move one whose result was refused to its trial's own files, beside the error. Gives its new path."""
        target = f"{trial_key(origin_of(key)[0])}/refused_{attempt_of(key)}"
        self._store.files.move(key, target)
        return target

    def delete_unreported(self, trial: TrialState, attempt: int) -> None:
        """Delete the checkpoints that an attempt was still writing when it died."""
        files = self._store.files
        unreported = (key for key in files.keys(trial.number, attempt) if key not in trial.checkpoints)
        if unfinished := list(filter(files.is_unfinished, unreported)):
            self.delete(unfinished)

    def settle_strays(self) -> Iterator[str]:
        """On a resume, before any trial starts: make the folder agree with the journal. Yields warnings."""
        trials, files = self._state.trials, self._store.files
        kept, present = {key for trial in trials for key in trial.checkpoints}, set(files.keys())
        unnamed, dropped = self._sort_by_journal(present - kept)
        unfinished = set(filter(files.is_unfinished, unnamed))
        files.delete(unfinished)  # at once, since a new attempt may take their keys
        if dropped:
            self.delete(list(dropped))
        yield from self._set_aside_unknown(sorted(unnamed - unfinished))
        # A missing restart point gets a warning of its own, when the trial goes back to an earlier one.
        needed = {trial.restart.key for trial in trials if trial.restart and not trial.view.is_finished()}
        if missing := sorted(key for key in kept - present - needed if not files.exists(key)):
            warning = storage.missing_checkpoints(missing)
            if warning not in self._state.notices:
                yield warning

    def _sort_by_journal(self, keys: set[str]) -> tuple[set[str], set[str]]:
        """The keys that no line names, and those that a line drops. The rest were left behind by a rewind."""
        unnamed, dropped = set(keys), set[str]()
        for event in self._store.read_journal().events(self._state.info.objects) if keys else ():
            if type(event) is TrialReported:
                unnamed.discard(event.checkpoint)
            elif type(event) is CheckpointsDropped:
                dropped.update(key for _, key in event.checkpoints)
        return unnamed, (dropped & keys) - unnamed

    def _set_aside_unknown(self, keys: list[str]) -> Iterator[str]:
        trials, files = self._state.trials, self._store.files
        new_trials = [number for number in files.trials() if number >= len(trials)]
        if new_trials or not all(map(self._crash_explains, keys)):
            moves = [*map(trial_key, new_trials), *(key for key in keys if origin_of(key)[0] < len(trials))]
            # A trial that runs again may overwrite its own files, and may also need them, so they are copied.
            may_run = (trial for trial in trials if trial.status is not Status.TERMINATED or trial.before_cut)
            copies = [key for trial in may_run for key in files.own_files(trial.number)]
            yield storage.folder_is_ahead(keys, new_trials, files.set_aside(moves, copies))
        elif keys:
            yield storage.unreported_checkpoints(keys, files.set_aside(keys))

    def _crash_explains(self, key: str) -> bool:
        """Whether it was to go with its trial's next result, or is of an attempt whose end the journal has seen."""
        number, iteration = origin_of(key)
        if number >= len(self._state.trials):
            return False
        trial, attempt = self._state.trials[number], attempt_of(key)
        return attempt < trial.attempts or (attempt, iteration) == (trial.attempts, trial.iteration + 1)
