"""The interface behind which an experiment is kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tuner.common.values import Objects
from tuner.errors import InputError
from tuner.model.events import Event
from tuner.storage.event_codec import format_needed, to_line
from tuner.storage.files import TrialFiles
from tuner.storage.inbox import Inbox
from tuner.storage.journal import JournalReader
from tuner.storage.manifest import Manifest


class Store(ABC):
    """One experiment's manifest, journal, writer's lock and trial files.

    Anyone may read. A writer calls `reopen` if it resumes, then `begin`, then `append`, and at last `close`.
    """

    location: str  # what users know the experiment by
    files: TrialFiles
    inbox: Inbox
    tail_kept_at: str | None = None  # where `begin` has set aside the journal's damaged end
    is_interrupted: Callable[[], bool] = staticmethod(lambda: False)  # then it does not wait for an outage's end
    _manifest: Manifest | None = None  # as stored, once this process is the writer

    @abstractmethod
    def exists(self) -> bool:
        """Whether it holds an experiment, even a damaged one."""

    @abstractmethod
    def read_manifest(self) -> Manifest: ...

    @abstractmethod
    def read_journal(self) -> JournalReader:
        """The lines so far."""

    def read_journal_from(self, offset: int) -> bytes:
        """Its bytes from there on, for a reader that follows a run. The last line may be torn."""
        return self.read_journal().tail(offset)

    def experiments_inside(self) -> list[str]:
        """The names of those that have this location as their `storage_path`."""
        return []

    def writer(self) -> str | None:
        """Who holds the lock now, in words."""
        return None

    def revision(self) -> str:
        """Changes whenever a reader would see something else."""
        return str(self.read_journal().size)

    def logger_folder(self, name: str) -> str:
        """For a logger in the writer's process: a local folder whose files are kept under that name."""
        return self.files.path_of(name)

    def reopen(self) -> tuple[Manifest, JournalReader]:
        """Become the writer of the experiment that it holds. Replay the journal before `begin`."""
        self._manifest, journal = self.read_manifest(), self.read_journal()
        journal.warns = False  # the writer says what it has done about the damage
        return self._manifest, journal

    def refuse_if_taken(self) -> None:
        if self.exists():
            running = f", which {writer} is running" if (writer := self.writer()) else ""
            raise InputError(
                f"{self.location} already holds an experiment{running}. "
                "Go on with it (resume=True, --resume, or Tuner.restore), or choose another name."
            )

    def begin(self, manifest: Manifest, objects: Objects, first: Event) -> None:
        """Store this run's first event and its manifest. Until now nothing in the store has changed."""
        self._objects = objects
        self._open_journal()
        self.append(first)
        version = max(self._manifest.format_version if self._manifest else 1, manifest.format_needed)
        self._set_manifest(replace(manifest, format_version=version))

    def append(self, event: Event) -> None:
        """Write an event. If it needs a newer format, raise the version first, or an older release would see damage."""
        line = to_line(event, self._objects)
        if self._manifest and (needed := format_needed(event)) > self._manifest.format_version:
            self._set_manifest(replace(self._manifest, format_version=needed))
        self._append_line(line)

    def update_manifest(self, **fields: Any) -> Manifest:
        assert self._manifest
        self._set_manifest(manifest := replace(self._manifest, **fields))
        return manifest

    @abstractmethod
    def after_sync(self, action: Callable[[], None]) -> None:
        """Run `action` once a power cut can no longer lose what has been appended so far."""

    def take_outage_s(self) -> float:
        """Wait while the store cannot be reached. Gives for how long that has held the run up since the last call."""
        return 0.0

    def discard_if_new(self) -> None:
        """Undo `begin`, if that created the experiment."""

    def close(self) -> None:
        """Sync the journal and release the lock."""

    def _set_manifest(self, manifest: Manifest) -> None:
        self._write_manifest(manifest)
        self._manifest = manifest

    def _open_journal(self) -> None:
        """Take the lock, if `reopen` has not, and get ready to append."""

    @abstractmethod
    def _append_line(self, line: bytes) -> None: ...

    def _write_manifest(self, manifest: Manifest) -> None:
        """Atomically, and only after the lines so far are synced."""
