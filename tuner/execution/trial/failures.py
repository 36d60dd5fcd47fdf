"""Decides who is to blame for an exception, and turns it into text, because some cannot be pickled."""

from __future__ import annotations

import pickle
import re
import traceback
from collections.abc import Iterator

from tuner.errors import TunerError
from tuner.execution.import_by_name import TUNER_FOLDER
from tuner.model.checkpoint import Checkpoint
from tuner.model.executor import Failure, FailureSource
from tuner.storage.disk import CannotWriteError, full_disk

# Libraries and programs pass a failed write on in their own words: the system's, torch's, numpy's and SQLite's.
_NO_ROOM = re.compile(
    r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+"
    r"|\d+ requested and \d+ written|database or disk is full"
)


class NodeLostError(TunerError):
    """One of the trial's workers went with its machine."""


class HelperLostError(TunerError):
    """A process of tuner's own that served the trial has died."""


class OutOfMemoryError(TunerError):
    """One of the trial's processes was killed, in the way that a lack of memory has them killed."""


_SOURCES: dict[type, FailureSource] = {
    NodeLostError: FailureSource.NODE,
    HelperLostError: FailureSource.WORKER,
    OutOfMemoryError: FailureSource.MEMORY,
}


def failure_of(error: BaseException, folder: str) -> Failure:
    """`folder` is the experiment's: a trial is not to blame when that is full, or any other disk."""
    if trouble := error if isinstance(error, CannotWriteError) else full_disk(folder):
        return Failure(str(trouble), str(trouble), FailureSource.STORAGE)
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename.startswith(TUNER_FOLDER):
        trace = trace.tb_next
    is_plain = trace is None and type(error) in (TunerError, OutOfMemoryError) and error.__cause__ is None
    details = f"{error}\n" if is_plain else "".join(traceback.format_exception(type(error), error, trace))
    try:
        lines = str(error).strip().splitlines()
    except Exception:
        lines = []
    # Ray's wrapper around a task's error ends with the line that matters.
    message = "" if not lines else lines[-1] if "RayTaskError" in type(error).__name__ else lines[0]
    summary = message if isinstance(error, TunerError) else f"{type(error).__name__}: {message}".rstrip(": ")
    if any(_NO_ROOM.search(text) for text in _messages(error)):
        problem = f"A disk is full, so a trial could not write: {summary[:500].rstrip('.')}."
        fix = "Everything recorded so far is safe. Free some space, then resume."
        return Failure(f"{problem} {fix}", details[-100_000:], FailureSource.STORAGE)
    return Failure(summary[:500], details[-100_000:], _SOURCES.get(type(error), FailureSource.TRIAL))


def is_unreadable_pickle(error: BaseException, key: str) -> bool:
    """Whether `load()` of this checkpoint raised the error, and for the file's bytes."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_from_load = frame.f_code is Checkpoint.load.__code__ and frame.f_locals["self"].path.endswith(key)
    return is_from_load and isinstance(error, EOFError | pickle.UnpicklingError)


def _messages(error: BaseException | None) -> Iterator[str]:
    """Of an error, and of those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
