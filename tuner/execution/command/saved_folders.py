"""Checkpoints of any program: it writes a new folder under `TUNER_SAVE_DIR`, and then names it in a result.

The program does not wait for tuner. A name that is printed after the writing, and used only once, is what keeps a
result from being paired with a later or a half-written checkpoint.
"""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tuner.errors import TunerError

_PREFIX = ".tuner-save-"
_RULE = "Write each checkpoint to a new folder in $TUNER_SAVE_DIR, then print its name, and do not change or delete it."


class SavedFolders:
    """Owns one attempt's `TUNER_SAVE_DIR`. It is in the trial's folder, since /tmp may be too small for a model."""

    def __init__(self, trial_dir: str) -> None:
        for left_by_crash in glob.glob(os.path.join(glob.escape(trial_dir), f"{_PREFIX}*")):
            shutil.rmtree(left_by_crash, ignore_errors=True)
        self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=trial_dir)
        self._named: set[str] = set()
        self._last: str | None = None

    def take(self, name: str) -> SavedFolder:
        """Deletes the folder before it, which the program was free to read until now."""
        folder, top = os.path.realpath(os.path.join(self.path, name)), os.path.realpath(self.path)
        if os.path.dirname(folder) != top or not os.path.isdir(folder):
            raise TunerError(f"tuner_checkpoint is {name!r}, but $TUNER_SAVE_DIR has no such folder. {_RULE}")
        if folder in self._named:
            raise TunerError(
                f"tuner_checkpoint is {name!r} for a second time. The program does not wait for tuner, so it could "
                f"overwrite a checkpoint that is not stored yet. {_RULE}"
            )
        if self._last:
            shutil.rmtree(self._last, ignore_errors=True)
        self._named.add(folder)
        self._last = folder
        return SavedFolder(folder)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class SavedFolder:
    """A checkpoint for `report()`. It is refused if it changes while it is being stored."""

    def __init__(self, path: str) -> None:
        self._path = path

    @contextmanager
    def as_directory(self) -> Iterator[str]:
        before, name = self._listing(), os.path.basename(self._path)
        if not before:
            raise TunerError(f"The checkpoint folder {name!r} was empty when its name was printed. {_RULE}")
        try:
            yield self._path
        finally:
            if self._listing() != before:
                raise TunerError(f"The checkpoint folder {name!r} changed after its name was printed. {_RULE}")

    def _listing(self) -> dict[str, tuple[int, int]]:
        listing = {}
        for folder, _, names in os.walk(self._path):
            for path in (os.path.join(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    listing[path] = status.st_size, status.st_mtime_ns
        return listing
