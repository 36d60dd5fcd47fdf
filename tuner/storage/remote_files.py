"""The trials' files on a node that cannot see the experiment's folder.

They travel as batches of operations, so that many small files cost one round trip and a large one little memory.
"""

from __future__ import annotations

import itertools
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tuner.model.checkpoint import Checkpoint
from tuner.storage.disk import flush_open_files, sync_tree, writing
from tuner.storage.files import TrialFiles, own_names, rename_own_logs, trial_key
from tuner.storage.inventory import inventory_path

CHUNK_BYTES = 8 * 2**20
_MAX_BATCH = 1000
_PARTIAL = ".tuner-partial"  # a file has this suffix until all of it has come, so that a cut upload replaces nothing

Operation = tuple[Any, ...]  # a name in `_OPERATIONS`, a key, and further arguments


class Entry(NamedTuple):
    key: str
    size: int | None  # None for a folder
    mode: int = 0
    changed_ns: int = 0


class RemoteFiles(TrialFiles):
    """Keeps copies under `root`. `call` does what `run_operations` does, on the `real` files."""

    def __init__(self, root: str, real: TrialFiles, call: Callable[[list[Operation]], list[Any]]) -> None:
        super().__init__(root, is_durable=False)
        self._real, self._call = real, call
        self._fetched: set[str] = set()  # checkpoints
        self._inherited: dict[str, Entry] = {}  # the trial's own files, as they were when this attempt began

    def put(self, key: str, fill: Callable[[str], None]) -> None:
        super().put(key, fill)
        try:
            listed = Path(inventory_path(self.path_of(key))).read_bytes()
            writes = self._writes(_list(self.root, key))
            self._store(key, itertools.chain([("begin_put", key)], writes, [("finish_put", key, listed)]))
        finally:
            self.delete([key])

    def get(self, key: str) -> Checkpoint:
        if key not in self._fetched:
            self._fetch(*self._call([("list", key)]))
            self._fetched.add(key)
        return super().get(key)

    def damage(self, key: str) -> str | None:
        return self._call([("damage", key)])[0]

    def begin_attempt(self, trial: int, attempt: int) -> None:
        if attempt > 1:
            try:
                self._fetch(*self._call([("list_own", trial_key(trial))]))
            except BaseException:
                self.delete([trial_key(trial)])
                raise
            self._inherited = {entry.key: entry for entry in _list_own(self.root, trial_key(trial))}

    def has_unstored(self, trial: int) -> bool:
        return bool(self._inherited) or self.exists(trial_key(trial))

    def end_attempt(self, trial: int) -> None:
        key, inherited, self._inherited = trial_key(trial), self._inherited, {}
        self.delete(self._fetched)
        self._fetched.clear()
        if not inherited and not self.exists(key):
            return
        flush_open_files()
        try:
            rename_own_logs(self.path_of(key))
            entries = _list_own(self.root, key)
            changed = [entry for entry in entries if inherited.pop(entry.key, None) != entry]
            removals = [("remove", gone) for gone in reversed(inherited)]
            if changed or removals:
                self._store(key, itertools.chain([("folder", key)], self._writes(changed), removals, [("sync", key)]))
        finally:
            self.delete([key])

    def _store(self, key: str, operations: Iterable[Operation]) -> None:
        with writing(self._real.path_of(key)):
            for batch in _batches(operations, lambda operation: len(operation[3]) if operation[0] == "write" else 0):
                self._call(batch)

    def _writes(self, entries: list[Entry]) -> Iterator[Operation]:
        for entry in entries:
            if entry.size is None:
                yield "folder", entry.key
            for offset in _offsets(entry):
                yield "write", entry.key, offset, _read(self.root, entry.key, offset), _mode_if_last(entry, offset)

    def _fetch(self, entries: list[Entry]) -> None:
        for folder in {entry.key if entry.size is None else os.path.dirname(entry.key) for entry in entries}:
            _folder(self.root, folder)
        chunks = ((entry, offset) for entry in entries for offset in _offsets(entry))
        for batch in _batches(chunks, lambda chunk: min(chunk[0].size - chunk[1], CHUNK_BYTES)):
            contents = self._call([("read", entry.key, offset) for entry, offset in batch])
            for (entry, offset), data in zip(batch, contents, strict=True):
                _write(self.root, entry.key, offset, data, _mode_if_last(entry, offset))


def run_operations(root: str, operations: list[Operation], within: str) -> list[Any]:
    """Only keys in the folder `within` are allowed."""
    for _, key, *_ in operations:
        if not f"{os.path.normpath(key)}/".startswith(f"{within}/"):
            raise PermissionError(f"{key} is not in {within}")
    return [_OPERATIONS[name](root, *arguments) for name, *arguments in operations]


def _batches(items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= CHUNK_BYTES or len(batch) >= _MAX_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _offsets(entry: Entry) -> range:
    return range(0) if entry.size is None else range(0, entry.size or 1, CHUNK_BYTES)


def _mode_if_last(entry: Entry, offset: int) -> int | None:
    return entry.mode if offset == _offsets(entry)[-1] else None


def _list(root: str, key: str) -> list[Entry]:
    """A file, or a folder and all that is in it. A link to a file counts as that file."""
    path = os.path.join(root, key)
    if os.path.isfile(path) and not key.endswith(_PARTIAL):
        status = os.stat(path)
        return [Entry(key, status.st_size, stat.S_IMODE(status.st_mode), status.st_mtime_ns)]
    if os.path.isdir(path) and not os.path.islink(path):
        return [Entry(key, None), *(each for name in sorted(os.listdir(path)) for each in _list(root, f"{key}/{name}"))]
    return []


def _list_own(root: str, key: str) -> list[Entry]:
    """What a trial's code has put in its folder."""
    return [entry for name in own_names(os.path.join(root, key)) for entry in _list(root, f"{key}/{name}")]


def _read(root: str, key: str, offset: int) -> bytes:
    with open(os.path.join(root, key), "rb") as file:
        file.seek(offset)
        return file.read(min(CHUNK_BYTES, max(os.fstat(file.fileno()).st_size - offset, 0)))


def _write(root: str, key: str, offset: int, data: bytes, final_mode: int | None) -> None:
    path = os.path.join(root, key)
    with open(path + _PARTIAL, "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(data)
    if final_mode is not None:
        with suppress(OSError):  # some filesystems have no modes
            os.chmod(file.name, final_mode & 0o777 | 0o600)
        if os.path.isdir(path):
            shutil.rmtree(path)
        os.replace(file.name, path)


def _folder(root: str, key: str) -> None:
    if os.path.isfile(path := os.path.join(root, key)):
        os.unlink(path)
    os.makedirs(path, exist_ok=True)


def _remove(root: str, key: str) -> None:
    with suppress(OSError):
        (os.rmdir if os.path.isdir(path := os.path.join(root, key)) else os.unlink)(path)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "list": _list,
    "list_own": _list_own,
    "read": _read,
    "write": _write,
    "folder": _folder,
    "remove": _remove,
    "sync": sync_tree,
    "begin_put": lambda root, key: TrialFiles(root).begin_put(key),
    "finish_put": lambda root, key, listed: TrialFiles(root).finish_put(key, listed),
    "damage": lambda root, key: TrialFiles(root).damage(key),
}
