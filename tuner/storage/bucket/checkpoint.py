"""A checkpoint in a bucket, as a user gets it outside a trial."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tuner.errors import InputError, StorageError
from tuner.model.checkpoint import Checkpoint, holds_object
from tuner.storage.bucket import transfers
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.lease import read_head
from tuner.storage.bucket.spool import spool_of
from tuner.storage.files import NOT_STORED


class BucketCheckpoint(Checkpoint):
    """Its `path` is a URI. Each method downloads it."""

    def __init__(self, location: str, key: str) -> None:
        self._location, self._key, self.path = location, key, f"{location}/{key}"

    @contextmanager
    def as_directory(self) -> Iterator[str]:
        """A temporary copy, which goes when the block ends."""
        bucket = Bucket(self._location)
        head = read_head(bucket)[1]
        staged = os.path.join(spool_of(self._location, head.spool), self._key) if head else None
        with tempfile.TemporaryDirectory(prefix="tuner-") as scratch:
            target = os.path.join(scratch, os.path.basename(self._key))
            damage = transfers.fetch(bucket, self._key, target, staged, waits=bool(head and head.writer))
            if damage == NOT_STORED:
                raise StorageError(
                    f"The checkpoint {self.path} is not in the bucket. It was deleted, or its machine was lost before "
                    "it had been sent. Use an earlier one."
                )
            if damage:
                raise StorageError(f"The checkpoint {self.path} is damaged: {damage}. Use an earlier one.")
            yield target

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        with self.as_directory() as folder:
            return Checkpoint(folder).to_directory(path)

    def load(self) -> Any:
        with self.as_directory() as folder:
            if not holds_object(local := Checkpoint(folder)):
                raise InputError(f"{self.path} holds files, not a pickled object. Read them with as_directory().")
            return local.load()
