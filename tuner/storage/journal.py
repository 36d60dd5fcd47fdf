"""The journal: append-only, written before anything is acknowledged, and synced off the event loop."""

from __future__ import annotations

import io
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO

from tuner.common.values import Objects
from tuner.errors import BadResultError, InputError, StorageError, warn
from tuner.model.events import Event, Requested
from tuner.model.state import OutOfOrderError
from tuner.storage import power_cut
from tuner.storage.disk import cannot_write, writing
from tuner.storage.event_codec import MALFORMED, from_line

JOURNAL_FILE = "journal.jsonl"
SYNC_INTERVAL_S = 1.0
_SMALL = 32 * 2**20


class JournalReader:
    """The whole lines that a journal held at one moment.

    A small journal is copied, so that results can still be read after the folder has gone.
    If reading meets what a power cut has left, the journal ends there, and `size` shrinks to match.
    """

    def __init__(self, path: str, data: bytes | None = None) -> None:
        self.path, self._data, self._is_file = path, data, data is None
        self.damaged_from: int | None = None  # the number of the first line that a power cut has cost
        self.warns = True
        with self._open() as file:
            self.file_size = file.seek(0, os.SEEK_END)
            self.size = _end_of_last_line(file, self.file_size)
            if self.size <= _SMALL and data is None:
                file.seek(0)
                self._data = file.read(self.size)
        if self.size == 0:  # the first line is synced before the experiment exists, so no crash can tear it
            raise StorageError(
                f"{path}:1: there is no whole line, so the experiment's results are gone. Restore it from a backup, "
                "or start again under another name."
            )

    def replay(self, objects: Objects, apply: Callable[[Event], object]) -> None:
        for number, event in enumerate(self.events(objects), 1):
            try:
                apply(event)
            except (OutOfOrderError, BadResultError) as error:
                raise self._damaged(number, error) from None

    def events(self, objects: Objects) -> Iterator[Event]:
        remaining = self.size
        with self._open() as file:
            for number, line in enumerate(file, 1):
                remaining -= len(line)
                if remaining < 0:
                    return
                try:
                    event = from_line(line, objects)
                except MALFORMED as error:
                    if number == 1 or not power_cut.explains(itertools.chain([line], file), self.size, objects):
                        raise self._damaged(number, error) from None
                    self._end_before(number, self.size - remaining - len(line))
                    return
                yield event

    def requests(self) -> list[Requested]:
        """Far quicker than reading every event."""
        with self._open() as file:
            if not any(line.startswith(b'{"event":"requested"') for line in file):
                return []
        return [event for event in self.events(Objects()) if type(event) is Requested]

    def tail(self, offset: int | None = None) -> bytes:
        """What the file holds from `offset` on, or else beyond the lines that count."""
        with open(self.path, "rb") if self._is_file else self._open() as file:
            file.seek(self.size if offset is None else offset)
            return file.read()

    def _end_before(self, number: int, offset: int) -> None:
        self.damaged_from, self.size = number, offset
        if self.warns:
            warn(
                f"{self.path}:{number}: the journal is damaged near its end, as a power cut can leave it. Only the "
                "lines before this one are used. A resume sets the rest aside and goes on."
            )

    def _open(self) -> BinaryIO:
        try:
            return open(self.path, "rb") if self._data is None else io.BytesIO(self._data)
        except OSError as error:
            raise StorageError(
                f"Cannot read {self.path}: {error.strerror}. It holds all of the experiment's results: "
                "restore it from a backup, or start again under another name."
            ) from None

    def _damaged(self, number: int, error: Exception) -> StorageError:
        way_out = "start again under another name"
        if number > 1:
            way_out = (
                f"keep what came before: in a copy of the folder, cut the file to its first {number - 1} "
                f"lines (head -n {number - 1}) and resume that"
            )
        return StorageError(
            f"{self.path}:{number}: this line is damaged ({error}). Nothing was changed. "
            'Repair the line and remove its "crc" key, if it has one; or restore the file from a backup; '
            f"or else {way_out}."
        )


def _end_of_last_line(file: BinaryIO, size: int) -> int:
    while size:
        start = file.seek(max(size - 65536, 0))
        if (found := file.read(size - start).rfind(b"\n")) >= 0:
            return start + found + 1
        size = start
    return 0


class Journal:
    """Appends to the first `size` bytes of the file. Anything after them is cut off."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size = path, size
        self._pid = os.getpid()
        with writing(path):
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            self._file.truncate(size)
        self._syncer = _Syncer(self._file)
        self._close = weakref.finalize(self, self._syncer.close)

    def append(self, line: bytes) -> None:
        """When this returns the line is with the operating system, where a SIGKILL cannot touch it."""
        if os.getpid() != self._pid:
            raise InputError(
                f"Only the process that opened an experiment can write to {self._path}, and this is a fork of it. "
                "Send results back to that process, or use threads."
            )
        try:
            if self._syncer.error:
                raise self._syncer.error
            written = self._file.write(line)
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            try:
                self._file.truncate(self._size)
            except OSError:  # a torn line can be trimmed only while it is the last
                self._syncer.error = error
            raise cannot_write(self._path, error) from error
        self._size += written
        self._syncer.is_due = True

    def after_sync(self, action: Callable[[], None]) -> None:
        """Run `action`, off this thread, once everything appended so far is on the disk."""
        self._syncer.defer(action)

    def close(self) -> None:
        if self._close.alive:
            self._close()
            if self._syncer.error:
                raise cannot_write(self._path, self._syncer.error)


class _Syncer:
    """Owns the thread that syncs the file, and another for the actions, so that a slow one never delays a sync."""

    def __init__(self, file: BinaryIO) -> None:
        self.is_due = False
        self.error: OSError | None = None
        self._file = file
        self._actions: list[Callable[[], None]] = []  # waiting for a sync
        self._released = queue.SimpleQueue[Callable[[], None] | None]()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self._start(self._run, "tuner-journal")

    def defer(self, action: Callable[[], None]) -> None:
        if len(self._threads) == 1:
            self._start(self._run_released, "tuner-cleanup")
        self._actions.append(action)

    def close(self) -> None:
        self._closing.set()
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def _start(self, target: Callable[[], None], name: str) -> None:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _run(self) -> None:
        try:
            with self._file:
                while not self._closing.wait(SYNC_INTERVAL_S):
                    self._sync()
                self._sync()
        finally:
            self._released.put(None)

    def _run_released(self) -> None:
        while action := self._released.get():
            action()

    def _sync(self) -> None:
        ready = len(self._actions)  # counted first: later ones wait for lines that this sync may miss
        if self.error or not (self.is_due or ready):
            return
        self.is_due = False
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self.error = error
            return
        for action in self._actions[:ready]:
            self._released.put(action)
        del self._actions[:ready]
