"""What the XGBoost, LightGBM and Keras callbacks share: the record of a trial's calls of `train` or `fit`.

A trial that restarts runs its function from the top, so its calls are matched to the saved ones by their order.
In a checkpoint, the model of the call that reported is at the top, and those of its other calls are in `calls/`.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError, TunerError
from tuner.execution import session
from tuner.model.checkpoint import OfferedCheckpoint
from tuner.storage.checkpoints import link_file

Save = Callable[[Path], None]

_RECORD, _OTHERS = "tuner_calls.json", "calls"
_by_session: weakref.WeakKeyDictionary[session.Session, TrainingCalls] = weakref.WeakKeyDictionary()


@dataclass
class Call:
    kind: str  # the library and its function
    start: int = 0  # the rounds that its model began with
    continues: bool = False  # its model stands in for that of the call before it
    history: list[Any] = field(default_factory=list)  # the scores of each round or epoch
    saved: int = 0  # how many of those are in its saved model
    state: dict[str, Any] = field(default_factory=dict)  # the adapter's own


class TrainingCalls:
    """Owns the calls of one attempt, and the latest saved model of each."""

    def __init__(self, trial: session.Session) -> None:
        self._calls: list[Call] = []
        self._index = -1
        self._saves = trial.context.get_world_rank() == 0
        home, prefix = Path(trial.context.get_trial_dir()), f".calls-{trial.context.get_world_rank()}-"
        for left in home.glob(f"{prefix}*"):  # by an attempt that was killed
            shutil.rmtree(left, ignore_errors=True)
        self._scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
        self.close = weakref.finalize(self, _remove, self._scratch, os.getpid())
        self.interrupted: Call | None = None  # the one that gave the checkpoint, until the first call begins
        # A checkpoint that the user's code wrote must not count as loaded.
        checkpoint = getattr(trial, "peek_checkpoint", trial.get_checkpoint)()
        if checkpoint and Path(checkpoint.path, _RECORD).exists():
            trial.get_checkpoint()
            self._read(Path(checkpoint.path))
        self.has_restarted = self.interrupted is not None

    def _read(self, checkpoint: Path) -> None:
        """Copies the models, since retention may delete the checkpoint while they are still needed."""
        record = json.loads((checkpoint / _RECORD).read_text())
        self._calls = [Call(**call) for call in record["calls"]]
        self.interrupted = self._calls[record["current"]]
        for path in checkpoint.rglob("*"):
            parts = path.relative_to(checkpoint).parts
            if path.is_file() and parts != (_RECORD,):
                copy = self._scratch.joinpath(*(parts[1:] if parts[0] == _OTHERS else (str(record["current"]), *parts)))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)

    @property
    def current(self) -> Call | None:
        return self._calls[self._index] if self._index >= 0 else None

    @property
    def has_own_model(self) -> bool:
        return self._folder(self._index).exists()

    def begin(self, call: Call) -> Call:
        """Gives the saved record of this call, if there is one, or else the new one."""
        self._index, self.interrupted = self._index + 1, None
        for saved in self._calls[self._index : self._index + 1]:
            if (saved.kind, saved.start) == (call.kind, call.start):
                return saved
        self.forget_from(self._index)
        self._calls.append(call)
        return call

    def forget_from(self, index: int) -> None:
        for later in range(index, len(self._calls)):
            shutil.rmtree(self._folder(later), ignore_errors=True)
        del self._calls[index:]

    def saved_model(self) -> Path | None:
        """The folder with the model of this call, or of the later one that continues it."""
        for index in range(self._index, len(self._calls)):
            if index > self._index and not self._calls[index].continues:
                break
            if self._folder(index).exists():
                return self._folder(index)
        return None

    def report(self, metrics: Mapping[str, Any], save: Save, is_due: bool, offers: bool = False) -> None:
        """With `offers`, a checkpoint that is not due is saved if the study asks for it."""
        kind = _LateCheckpoint if is_due else OfferedCheckpoint
        session.report(metrics, kind(lambda: self._checkpoint(save)) if self._saves and (is_due or offers) else None)

    @contextmanager
    def _checkpoint(self, save: Save) -> Iterator[str]:
        call, own = self._calls[self._index], self._folder(self._index)
        shutil.rmtree(own, ignore_errors=True)
        own.mkdir()
        save(own)
        call.saved = len(call.history)
        if call.continues:
            before = self._calls[self._index - 1]
            before.saved = len(before.history)
            shutil.rmtree(self._folder(self._index - 1), ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as whole:
            for index in range(len(self._calls)):
                if self._folder(index).exists():
                    place = whole if index == self._index else Path(whole, _OTHERS, str(index))
                    shutil.copytree(self._folder(index), place, copy_function=link_file, dirs_exist_ok=True)
            record = {"current": self._index, "calls": list(map(vars, self._calls))}
            Path(whole, _RECORD).write_text(json.dumps(record))
            yield whole

    def _folder(self, index: int) -> Path:
        return self._scratch / str(index)


@dataclass
class _LateCheckpoint:
    """Written only when the session reads it."""

    as_directory: Callable[[], Any]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork, such as a data loader
        shutil.rmtree(folder, ignore_errors=True)


def calls_of_trial() -> TrainingCalls | None:
    """None outside a trial."""
    if (trial := session.active()) is None:
        return None
    if trial not in _by_session:
        _by_session[trial] = TrainingCalls(trial)
    return _by_session[trial]


def _close_ended() -> None:
    for trial in [trial for trial in _by_session if trial is not session.current]:
        _by_session.pop(trial).close()


def _close_all() -> None:
    for calls in _by_session.values():
        calls.close()


session.after_each_trial.append(_close_ended)
session.after_each_rank.append(_close_all)


def locals_of(module: str, *names: str) -> list[Any]:
    """Variables of the nearest caller in a library that has them all.

    No library tells a callback of the other callbacks, or that a round is its last, and a checkpoint needs both.
    """
    frame: Any = sys._getframe(1)
    while frame:
        if frame.f_globals.get("__name__", "").startswith(module) and all(name in frame.f_locals for name in names):
            return [frame.f_locals[name] for name in names]
        frame = frame.f_back
    library = module.partition(".")[0]
    raise TunerError(
        f"TuneReportCheckpointCallback was not called by a training loop of {library} that it knows. Put it in "
        f"`callbacks` as it is. If it is there, this version of {library} is not supported: use tuner.report()."
    )


def chosen(scores: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    for name in names.values():
        if name not in scores:
            raise InputError(
                f"TuneReportCheckpointCallback is to report {name!r}, which the training does not give. "
                f"Set `metrics` to some of: {', '.join(scores)}."
            )
    return {new: scores[name] for new, name in names.items()} if names else dict(scores)
