"""A checkpoint is a directory. Any other object is pickled into one."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from tuner.errors import InputError, StorageError

OBJECT_FILE = "tuner_object.pkl"


class Checkpoint:
    """A directory that holds a trial's saved state. `path` says where it is."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Checkpoint:
        """Make a checkpoint of a directory, to pass to `report()`, which copies the files before it returns."""
        if not os.path.isdir(path):
            raise InputError(
                f"{os.fspath(path)} is not a directory. Write the checkpoint's files into one, and pass that."
            )
        return cls(path)

    @contextmanager
    def as_directory(self) -> Iterator[str]:
        """Give the path of the stored directory, in a `with` block. Read its files, but do not change them."""
        yield self._existing_path()

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copy the files to `path`, or to a new temporary directory, and return that directory."""
        source = self._existing_path()
        target = os.fspath(path) if path is not None else tempfile.mkdtemp(prefix="checkpoint_")
        return shutil.copytree(source, target, dirs_exist_ok=True)

    def load(self) -> Any:
        """Return the object that was reported as `checkpoint=`. This unpickles it, so load only what you trust."""
        self._existing_path()
        if not holds_object(self):
            raise InputError(f"{self.path} holds files, not a pickled object. Read them with as_directory() or .path.")
        with open(os.path.join(self.path, OBJECT_FILE), "rb") as file:
            return pickle.load(file)

    def _existing_path(self) -> str:
        if not os.path.isdir(self.path):
            raise StorageError(
                f"The checkpoint {self.path} is gone. If the experiment has moved, load it from its new place."
            )
        return self.path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Checkpoint({self.path!r})"


@dataclass
class OfferedCheckpoint:
    """Given to `report()`, it is written only if the study asks for it: at a pause, a stop or a best result."""

    as_directory: Callable[[], AbstractContextManager[str]]


def holds_object(checkpoint: Checkpoint) -> bool:
    return os.path.isfile(os.path.join(checkpoint.path, OBJECT_FILE))
