"""One call of a library's training loop in a trial: where it starts, where it keeps its files, and its reports."""

from __future__ import annotations

import atexit
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tuner.diagnostics import trainers
from tuner.errors import InputError, warn
from tuner.execution import session
from tuner.execution.call_site import site_of_call
from tuner.model.checkpoint import Checkpoint
from tuner.storage.checkpoints import LINKED_FOLDER, link_tree

_NOTES_FILE = "tuner_notes.json"
_latest: Fit | None = None


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, calls of this one object's method go to `wrapper`, with the method as the first argument."""
    method, was_own = getattr(owner, name), name in vars(owner)
    setattr(owner, name, lambda *arguments, **keywords: wrapper(method, *arguments, **keywords))
    try:
        yield
    finally:
        setattr(owner, name, method) if was_own else delattr(owner, name)


def begin_fit(names: dict[str, str], saves: bool, rank: int, world_size: int, how_to_distribute: str) -> Fit | None:
    """None outside a trial. `rank` and `world_size` are the library's."""
    global _latest
    if (current := session.active()) is None:
        return None
    if (ranks := current.context.get_world_size()) > 1 and world_size != ranks:
        raise InputError(
            f"data_parallel has {ranks} ranks, but the trainer is set up for {world_size}, so each would train "
            f"alone. {how_to_distribute}"
        )
    number = _latest.number + 1 if _latest and _latest.session is current else 0
    _latest = Fit(current, number, names, saves, rank == 0, world_size)
    return _latest


class Fit:
    """A trial may fit several times, as for folds, and its checkpoint belongs to one of those fits.

    The fits before that one have made their reports. They run again without reporting, from their own last checkpoints,
    so that the code between them finds what it found before.
    """

    def __init__(
        self, current: session.Session, number: int, names: dict[str, str], saves: bool, is_main: bool, world_size: int
    ) -> None:
        self.session, self.number, self.is_main = current, number, is_main
        self._names, self._trial, self._has_warned = names, current.context.get_trial_id(), False
        self._site = site_of_call()  # one for all its reports, whichever of the library's lines they come from
        self.folder = os.path.join(current.context.get_trial_dir(), f"fit_{number}")
        self.last = os.path.join(self.folder, LINKED_FOLDER)
        self._stored = current.get_checkpoint() if saves else None
        stored = _notes_in(self._stored.path) if self._stored else {}
        if self._stored and not stored:
            warn(trainers.foreign_checkpoint(self._stored.path))
            self._stored = None
        self.is_silent = number < stored.get("fit", 0)
        self.start: str | None = None
        if self._stored and stored["fit"] == number:
            self.start = self._stored.path
        elif self.is_silent and world_size == 1 and _notes_in(self.last):  # other nodes would not find it
            self.start = self.last
        self.notes = _notes_in(self.start) if self.start else {}  # those of the latest checkpoint
        self.is_own = self.notes.get("trial") == self._trial  # and not a copy of another trial's
        if is_main and self.start != self.last:
            shutil.rmtree(self.last if self.is_own else self.folder, ignore_errors=True)
            if self.start:
                link_tree(self.start, self.last)

    @property
    def is_latest(self) -> bool:
        return self is _latest

    def is_trials_checkpoint(self, path: Any) -> bool:
        """Whether the user has passed it in, perhaps to a fit that it does not belong to."""
        if not self._stored or not isinstance(path, str | os.PathLike):
            return False
        return Path(path).resolve().is_relative_to(Path(self._stored.path).resolve())

    def is_in_earlier_folder(self, path: str) -> bool:
        return any(Path(path).parent == Path(self.folder).with_name(f"fit_{each}") for each in range(self.number))

    def had_stopped(self, limit: Any) -> bool:
        """Whether the library had ended the training. A copy, or a trial with a new limit, is meant to go on."""
        return bool(self.notes.get("has_stopped") and self.is_own and self.notes["limit"] == limit)

    def empty_last(self) -> str:
        """The folder for the next checkpoint. The last one's files are the store's too, and must not be written to."""
        if self.is_main:
            shutil.rmtree(self.last, ignore_errors=True)
            os.makedirs(self.last)
        return self.last

    def report(self, logged: Mapping[str, Any], is_evaluation: bool, step: int, **notes: Any) -> None:
        """With the checkpoint in `last`, if there is one. `notes` are kept in it."""
        metrics = self._chosen(logged, is_evaluation) or {"step": step}
        self.notes = {**notes, "fit": self.number, "trial": self._trial, "step": step}
        has_checkpoint = self.is_main and os.path.isdir(self.last)
        if has_checkpoint:
            Path(self.last, _NOTES_FILE).unlink(missing_ok=True)
            Path(self.last, _NOTES_FILE).write_text(json.dumps(self.notes))
        # The ranks of data_parallel all wait for the decision. Those that a command starts would each be counted.
        if not self.is_silent and (self.is_main or self.session.context.get_world_size() > 1):
            self.session.report_from(self._site, metrics, Checkpoint(self.last) if has_checkpoint else None)

    def _chosen(self, logged: Mapping[str, Any], is_evaluation: bool) -> dict[str, Any]:
        chosen = {name: logged[key] for name, key in self._names.items() if key in logged}
        if is_evaluation and (missing := [key for key in self._names.values() if key not in logged]):
            if not chosen:
                raise InputError(trainers.not_logged(missing, logged))
            if not self._has_warned:
                self._has_warned = True
                warn(trainers.not_logged(missing, logged))
        return chosen if self._names else dict(logged)


def _notes_in(folder: str) -> dict[str, Any]:
    """Empty unless the folder holds a whole checkpoint of a callback's: they are written last."""
    try:
        return json.loads(Path(folder, _NOTES_FILE).read_text())
    except (FileNotFoundError, ValueError):
        return {}


@atexit.register  # for a command
def _tidy_up() -> None:
    """No fit has followed the latest, so its last checkpoint is needed only in the store."""
    global _latest
    fit, _latest = _latest, None
    if fit and fit.is_main:
        shutil.rmtree(fit.last, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(fit.folder)


session.after_each_trial.append(_tidy_up)
session.after_each_rank.append(_tidy_up)
