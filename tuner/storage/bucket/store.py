"""The store of an experiment in a bucket."""

from __future__ import annotations

import os
import shutil
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tuner.errors import InputError, StorageError, warn
from tuner.model.events import Event, TrialEnded, TrialReported
from tuner.storage import lock
from tuner.storage.bucket import lease
from tuner.storage.bucket.client import Bucket, Found
from tuner.storage.bucket.commits import Committer
from tuner.storage.bucket.files import BucketFiles
from tuner.storage.bucket.inbox import BucketInbox
from tuner.storage.bucket.lease import Lease, LeaseLostError, read_head
from tuner.storage.bucket.providers import BucketError
from tuner.storage.bucket.spool import STOPPING_FILE, Run, spool_of, with_unsent_lines
from tuner.storage.bucket.threads import in_parallel
from tuner.storage.disk import CannotWriteError, read_from, replace_atomically, writing
from tuner.storage.head import PARTS, Head, MissingPartError, Part, Writer, joined
from tuner.storage.journal import JOURNAL_FILE, Journal, JournalReader
from tuner.storage.manifest import MANIFEST_FILE, Manifest, decode_manifest, encode_manifest
from tuner.storage.store import Store

T = TypeVar("T")
_writing: dict[str, BucketFiles] = {}  # by location, those of the experiments that this process is the writer of


class BucketStore(Store):
    """The writer appends to a journal in its spool, which a `Committer` sends on."""

    files: BucketFiles
    inbox: BucketInbox

    def __init__(self, location: str) -> None:
        self.location, self._bucket = location, Bucket(location)
        self.files, self.inbox = BucketFiles(location), BucketInbox(self._bucket)
        self._me = Writer(os.urandom(8).hex(), os.getpid(), socket.gethostname())
        self._held = ExitStack()
        self._spool = ""
        self._committer: Committer | None = None
        self._journal: Journal | None = None
        self._found: JournalReader | None = None  # by a resume
        self._stored_manifest = b""
        self._stored_size = self._size = 0  # of the journal: in the bucket at the start, and in the spool now
        self._head_before: Head | None = None  # of a run that did not end cleanly
        self._has_written = self._is_discarded = False

    def exists(self) -> bool:
        if self.location.count("/") == 2:
            raise InputError(f"{self.location} is a whole bucket. {self._experiments_in(self.location)}")
        objects, folders = self._bucket.children()
        return MANIFEST_FILE in objects or JOURNAL_FILE in objects or "trials" in folders

    def read_manifest(self) -> Manifest:
        def read(found: Found | None, head: Head | None) -> bytes:
            if found is None:
                if not self.exists():
                    raise InputError(f"There is no experiment in {self.location}. {self._where_to_look()}")
                raise MissingPartError(self.files.path_of(MANIFEST_FILE))
            if (data := self._bucket.read(head.manifest or "") if head else found.data) is None:
                raise MissingPartError(self.files.path_of((head and head.manifest) or ""))
            return data

        self._stored_manifest = data = self._consistently(read)
        return decode_manifest(lambda: data, self.files.path_of(MANIFEST_FILE))

    def read_journal(self) -> JournalReader:
        """On the writer's machine it has the lines that are not in the bucket yet."""
        contents: dict[str, bytes | None] = {}

        def read(found: Found | None, head: Head | None) -> bytes:
            stored = self._read_stored(head, contents)
            return with_unsent_lines(stored, spool_of(self.location, head.spool)) if head else stored

        data = Path(self._spool, JOURNAL_FILE).read_bytes() if self._committer else self._consistently(read)
        return JournalReader(self.files.path_of(JOURNAL_FILE), data)

    def read_journal_from(self, offset: int) -> bytes:
        def read(found: Found | None, head: Head | None) -> bytes:
            is_here = head and _is_here(head, spool := spool_of(self.location, head.spool))
            if is_here and (data := read_from(os.path.join(spool, JOURNAL_FILE), offset)):
                return data
            pieces, start = [], offset
            for part in head.parts if head else [Part(JOURNAL_FILE, None)]:
                if part.size is None or start < part.size:
                    if (data := self._bucket.read_from(part.name, start)) is None:
                        raise MissingPartError(self.files.path_of(part.name))
                    pieces.append(data[: None if part.size is None else part.size - start])
                start = max(start - (part.size or 0), 0)
            return b"".join(pieces)

        return self._consistently(read)

    def experiments_inside(self) -> list[str]:
        return _experiments_among(self._bucket, sorted(self._bucket.children()[1]))

    def revision(self) -> str:
        found, head = read_head(self._bucket)
        if head:
            return f"{head.manifest}-{head.parts[-1].name}-{self._writer_in(found, head) is None}"
        return "-".join((self._bucket.version_of(JOURNAL_FILE) or {}).values()).replace('"', "")

    def writer(self) -> str | None:
        return self._writer_in(*read_head(self._bucket))

    def logger_folder(self, name: str) -> str:
        return _writing[self.location].logger_folder(name)

    def reopen(self) -> tuple[Manifest, JournalReader]:
        self.read_manifest()
        lease.check_conditional_writes(self._bucket)
        while not self._try_takeover():
            pass
        assert self._committer
        stored = self._read_stored(self._lease.head, {})
        self._stored_size, path = len(stored), os.path.join(self._spool, JOURNAL_FILE)
        data = with_unsent_lines(stored, self._spool)
        if data is stored:
            replace_atomically(path, stored)
        self._open_files(is_resumed=True)
        manifest, self._found = super().reopen()
        return manifest, self._found

    def append(self, event: Event) -> None:
        super().append(event)
        if type(event) is TrialReported and event.checkpoint:
            self.files.expect(event.checkpoint)
        if type(event) is TrialEnded or (type(event) is TrialReported and event.reason):
            self.files.end_logs(event.trial)

    def after_sync(self, action: Callable[[], None]) -> None:
        assert self._committer
        self._committer.after_commit(action)

    def take_outage_s(self) -> float:
        return self._committer.take_outage_s() if self._committer else 0.0

    def discard_if_new(self) -> None:
        self._is_discarded = self._found is None and self._committer is not None

    def close(self) -> None:
        if os.getpid() != self._me.pid:
            return
        with self._held:
            committer, self._committer = self._committer, None
            if committer:
                self._finish(committer)
            elif self._is_new_spool and not self._has_written:  # it never became the writer
                shutil.rmtree(self._spool, ignore_errors=True)

    def _consistently(self, read: Callable[[Found | None, Head | None], T]) -> T:
        """The writer deletes parts that it has replaced, so a reader that misses one starts from the new head."""
        found, head = read_head(self._bucket)
        while True:
            try:
                return read(found, head)
            except MissingPartError:
                before, (found, head) = head, read_head(self._bucket)
                if _names_in(head) == _names_in(before):
                    raise

    def _read_stored(self, head: Head | None, contents: dict[str, bytes | None]) -> bytes:
        """`contents` has the parts that were read before."""
        parts = head.parts if head else [Part(JOURNAL_FILE, None)]
        contents.pop(JOURNAL_FILE, None)  # the one name whose contents change
        contents.update(in_parallel(self._bucket.read, {part.name for part in parts} - contents.keys()))
        return joined(parts, contents, self.location)

    def _writer_in(self, found: Found | None, head: Head | None) -> str | None:
        if not (found and head and head.writer):
            return None
        spool = spool_of(self.location, head.spool)
        if _is_here(head, spool):
            return lock.writer_of(spool)
        return str(head.writer) if lease.seems_alive(self._bucket, found) else None

    def _try_takeover(self) -> bool:
        """Take the lease. False if another driver wrote meanwhile."""
        found, head = read_head(self._bucket)
        if head and found and head.writer:
            if not _is_here(head, spool := spool_of(self.location, head.spool)):
                lease.wait_out(self._bucket, found, head)
            elif writer := lock.writer_of(spool):
                raise lease.in_use(self.location, writer)
        if head:
            has_spool = os.path.isdir(spool := spool_of(self.location, head.spool)) and not lock.writer_of(spool)
            name = head.spool if has_spool else self._me.token
            new = replace(head, writer=self._me, spool=name, takeovers=head.takeovers + 1)
        else:
            takeovers = self.read_manifest().takeovers
            new = self._first_head(found.data if found else b"", [Part(JOURNAL_FILE, None)], takeovers)
        self._head_before = head
        self._lock_spool(new.spool)
        try:
            self._take_lease(new, found)
        except LeaseLostError:
            self._held.close()
            return False
        return True

    def _first_head(self, manifest: bytes, parts: list[Part], takeovers: int) -> Head:
        name = f"{PARTS}/{os.urandom(8).hex()}.json"
        self._bucket.put(name, manifest)
        return Head(manifest=name, parts=parts, writer=self._me, spool=self._me.token, takeovers=takeovers)

    @property
    def _is_new_spool(self) -> bool:
        return self._spool.endswith(self._me.token)

    def _lock_spool(self, name: str) -> None:
        self._spool = spool_of(self.location, name)
        try:
            os.makedirs(self._spool, mode=0o700, exist_ok=True)
        except OSError as error:
            raise CannotWriteError(
                f"Cannot make {self._spool}, where writes wait for the bucket: {error.strerror}. "
                "Set TUNER_SPOOL_DIR to a folder on this machine's own disk."
            ) from None
        self._held.enter_context(lock.acquire(self._spool))
        with writing(self._spool):
            Path(self._spool, STOPPING_FILE).unlink(missing_ok=True)

    def _take_lease(self, head: Head, found: Found | None) -> None:
        self._lease = Lease(self._bucket, head, found.version if found else None)
        self._lease.write(head)
        self._has_written = True
        self._committer = Committer(self._bucket, self._lease, self._spool, lambda: self.is_interrupted())
        self.inbox.open(self._committer, self._me.token)

    def _open_files(self, is_resumed: bool) -> None:
        assert self._committer
        run = Run(self._spool, lock.owner_text(self._spool), self._me.token, self._lease.head.takeovers)
        self.files.open(self._committer, run, is_resumed)
        _writing[self.location] = self.files
        self._held.callback(_writing.pop, self.location, None)

    def _open_journal(self) -> None:
        if self._found is None:
            lease.check_conditional_writes(self._bucket)
            self._lock_spool(self._me.token)
        elif self._found.damaged_from:
            self.tail_kept_at = self.files.write_aside(f"{JOURNAL_FILE}.tail", self._found.tail())
        self._size = self._found.size if self._found else 0
        self._journal = Journal(os.path.join(self._spool, JOURNAL_FILE), self._size)
        self._held.callback(self._journal.close)
        if self._committer:
            self._committer.send_from(min(self._stored_size, self._size), self._size)

    def _append_line(self, line: bytes) -> None:
        assert self._journal
        if committer := self._committer:
            committer.hold_results()
        self._journal.append(line)
        self._size += len(line)
        if committer:
            committer.size = self._size

    def _write_manifest(self, manifest: Manifest) -> None:
        if self._committer:
            data = encode_manifest(replace(manifest, takeovers=self._lease.head.takeovers))
            self._committer.commit(data)
        else:
            self._create(data := encode_manifest(manifest))
        self._stored_manifest = data

    def _create(self, manifest: bytes) -> None:
        """The experiment comes to exist with its first head, and only if no other has."""
        first = Part(f"{PARTS}/{self._me.token}-0.jsonl", self._size)
        self._bucket.put(first.name, Path(self._spool, JOURNAL_FILE).read_bytes())
        head = self._first_head(manifest, [first], takeovers=0)
        try:
            self._take_lease(head, None)
        except LeaseLostError:  # its parts stay: the write may have landed, and another driver taken over since
            self.refuse_if_taken()
            raise
        assert self._committer
        self._committer.send_from(self._size, self._size)
        self._open_files(is_resumed=False)

    def _finish(self, committer: Committer) -> None:
        was_reported = committer.error is not None and committer.has_raised
        self.inbox.stop()
        try:
            if self.is_interrupted() and sys.exc_info()[0] is KeyboardInterrupt:  # the second one
                warn(f"What is not in the bucket yet is in {self._spool}. A resume on this machine sends it.")
                return
            if self._journal:
                self.files.finish()
                committer.commit()
                while not committer.tasks.wait(0.1):
                    committer.hold()
            committer.hold()
            committer.stop()
            if committer.error:
                raise committer.error
            self._hand_back()
        except CannotWriteError as error:
            if committer.was_interrupted:
                warn(str(error))
            elif not was_reported:
                raise
        finally:
            committer.fail(StorageError(f"{self.location} is closed."))  # for any thread that is still at work
            committer.stop()
            self.files.stop()

    def _hand_back(self) -> None:
        """Everything is committed. Each step leaves an experiment that can be read and resumed."""
        held, bucket = self._lease, self._bucket
        if self._journal is None and self._head_before:  # that run's spool may still have lines for a later resume
            held.write(replace(held.head, writer=None, spool=self._head_before.spool))
            if self._is_new_spool:
                shutil.rmtree(self._spool, ignore_errors=True)
            return
        try:
            parts = bucket.under(PARTS)  # listed before the last write, so that none of them is a later writer's
            if self._is_discarded:
                held.write(replace(held.head, manifest=None))
                bucket.delete([MANIFEST_FILE])
            else:
                if self._journal:
                    self._write_whole_journal()
                held.end_with(self._stored_manifest)
            bucket.delete(parts)
        except BucketError as error:
            warn(f"{error} All results are in the bucket, but the journal is left in parts until the next resume.")
        shutil.rmtree(self._spool, ignore_errors=True)

    def _write_whole_journal(self) -> None:
        """Its version is read before the lease is shown to hold, so this cannot replace a later writer's journal."""
        data = Path(self._spool, JOURNAL_FILE).read_bytes()
        while True:
            version = self._bucket.version_of(JOURNAL_FILE)
            self._lease.write(self._lease.head)
            if self._bucket.put_if(JOURNAL_FILE, data, version):
                return

    def _where_to_look(self) -> str:
        return self._experiments_in(self.location, os.path.dirname(self.location))

    def _experiments_in(self, *parents: str) -> str:
        for parent in parents:
            with suppress(BucketError):
                bucket = Bucket(parent)
                if names := _experiments_among(bucket, sorted(bucket.children()[1])[-10:]):
                    return f"The experiments in {parent} are: {', '.join(names)}."
        return f"Give the URI that holds {MANIFEST_FILE}, which is storage_path/name."


def _experiments_among(bucket: Bucket, names: list[str]) -> list[str]:
    found = in_parallel(bucket.version_of, [f"{name}/{MANIFEST_FILE}" for name in names])
    return [name for name in names if found[f"{name}/{MANIFEST_FILE}"]]


def _is_here(head: Head, spool: str) -> bool:
    """Whether the writer ran on this machine, so that the spool's lock tells at once if it lives."""
    return head.writer is not None and head.writer.host == socket.gethostname() and os.path.isdir(spool)


def _names_in(head: Head | None) -> tuple[str | None, list[Part]] | None:
    return (head.manifest, head.parts) if head else None
