"""The store of an experiment in a folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from tuner.errors import InputError
from tuner.storage import lock
from tuner.storage.disk import read_from, replace_atomically, sync_path, writing
from tuner.storage.files import TrialFiles
from tuner.storage.head import PARTS, Head, head_in, joined
from tuner.storage.inbox import Inbox
from tuner.storage.journal import JOURNAL_FILE, Journal, JournalReader
from tuner.storage.manifest import MANIFEST_FILE, Manifest, decode_manifest, encode_manifest
from tuner.storage.store import Store

_OWN_FILES = (MANIFEST_FILE, JOURNAL_FILE, lock.LOCK_FILE)


def is_own_file(path: str) -> bool:
    """Whether the path is that of some experiment's manifest, journal or lock."""
    folder, name = os.path.split(os.path.realpath(path))
    return name in _OWN_FILES and _has_manifest(folder)


class LocalStore(Store):
    def __init__(self, folder: str) -> None:
        self.location, self.files, self.inbox = folder, TrialFiles(folder), Inbox(folder)
        self._journal_path, self._manifest_path = map(self.files.path_of, (JOURNAL_FILE, MANIFEST_FILE))
        self._held = ExitStack()
        self._found: JournalReader | None = None  # by a resume
        self._made_folders: list[str] | None = None  # set once a new experiment has claimed the folder

    def exists(self) -> bool:
        """A journal with only its first line is a start that never completed."""
        if os.path.lexists(self._manifest_path) or os.path.lexists(self.files.path_of("trials")):
            return True
        with suppress(OSError), open(self._journal_path, "rb") as file:
            file.readline()
            return bool(file.read(1))
        return False

    def read_manifest(self) -> Manifest:
        if not self.exists():
            raise InputError(f"There is no experiment in {self.location}. {_where_to_look(self.location)}")
        path = self.files.path_of(head.manifest or "") if (head := self._head()) else self._manifest_path
        return decode_manifest(Path(path).read_bytes, path)

    def read_journal(self) -> JournalReader:
        return JournalReader(self._journal_path, self._joined(head) if (head := self._head()) else None)

    def read_journal_from(self, offset: int) -> bytes:
        return super().read_journal_from(offset) if self._head() else read_from(self._journal_path, offset) or b""

    def experiments_inside(self) -> list[str]:
        return _experiments_in(self.location)

    def revision(self) -> str:
        journal = os.stat(self._manifest_path if self._head() else self._journal_path)
        return f"{journal.st_size}-{journal.st_mtime_ns}-{self.writer() is None}"

    def writer(self) -> str | None:
        return lock.writer_of(self.location)

    def reopen(self) -> tuple[Manifest, JournalReader]:
        self.read_manifest()  # so that a folder of something else gets no lock file
        self._held.enter_context(lock.acquire(self.location))
        manifest, self._found = super().reopen()
        return manifest, self._found

    def after_sync(self, action: Callable[[], None]) -> None:
        self._journal.after_sync(action)

    def discard_if_new(self) -> None:
        if self._made_folders is not None:
            with suppress(OSError):
                for name in _OWN_FILES:
                    Path(self.location, name).unlink(missing_ok=True)
                for path in self._made_folders:
                    os.rmdir(path)

    def close(self) -> None:
        self._held.close()

    def _open_journal(self) -> None:
        if self._manifest is None:
            self._claim_folder()
        elif head := self._head():
            replace_atomically(self._journal_path, self._joined(head))
            replace_atomically(self._manifest_path, encode_manifest(self._manifest))
            shutil.rmtree(self.files.path_of(PARTS), ignore_errors=True)
        if self._found and self._found.damaged_from:
            self.tail_kept_at = self.files.write_aside(f"{JOURNAL_FILE}.tail", self._found.tail())
        self._journal = Journal(self._journal_path, self._found.size if self._found else 0)
        self._held.callback(self._journal.close)

    def _head(self) -> Head | None:
        """A copy of an experiment that was killed in a bucket has one, until it is resumed."""
        return head_in(self._read(MANIFEST_FILE) or b"", self._manifest_path)

    def _joined(self, head: Head) -> bytes:
        return joined(head.parts, {part.name: self._read(part.name) for part in head.parts}, self.location)

    def _read(self, key: str) -> bytes | None:
        with suppress(OSError):
            return Path(self.files.path_of(key)).read_bytes()
        return None

    def _claim_folder(self) -> None:
        missing = [
            str(path) for path in (Path(self.location), *Path(self.location).parents) if not os.path.exists(path)
        ]
        with writing(self.location):
            os.makedirs(self.location, exist_ok=True)
        self._held.enter_context(lock.acquire(self.location))
        self.refuse_if_taken()
        self._made_folders = missing

    def _append_line(self, line: bytes) -> None:
        self._journal.append(line)

    def _write_manifest(self, manifest: Manifest) -> None:
        with writing(self._journal_path):
            sync_path(self._journal_path)
        replace_atomically(self._manifest_path, encode_manifest(manifest))
        if self._manifest is None:
            with writing(self.location):
                sync_path(os.path.dirname(self.location))


def _has_manifest(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, MANIFEST_FILE))


def _experiments_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(folder) if _has_manifest(os.path.join(folder, name)))
    return []


def _where_to_look(folder: str) -> str:
    usual = os.path.join(os.path.dirname(folder), "tuner_results", os.path.basename(folder))
    if _has_manifest(usual):
        return f"Did you mean {usual}?"
    for parent in (folder, os.path.dirname(folder)):
        if names := _experiments_in(parent):
            return f"The experiments in {parent} are: {', '.join(names[-10:])}."
    return f"Give the folder that holds {MANIFEST_FILE}, which is storage_path/name."
