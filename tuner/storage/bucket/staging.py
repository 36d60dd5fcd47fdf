"""Checkpoints that are complete on this machine's disk, and wait to be sent.

Each has an empty file in `queue/`. The process that sends it holds a lock on that, so another can go on after a kill.
The lock only saves work: a checkpoint may be sent twice, and leaves the queue only once it has been sent.
"""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tuner.errors import InputError
from tuner.storage.bucket import transfers
from tuner.storage.bucket.client import Bucket, is_valid_name
from tuner.storage.bucket.threads import Tasks
from tuner.storage.disk import CannotWriteError, writing
from tuner.storage.files import TrialFiles
from tuner.storage.inventory import inventory_path

# `report()` waits while a machine has this many, or at least two that are this large together.
_MAX_COUNT, _MAX_BYTES = 256, 4 * 2**30
_POLL_S = 0.05


class Staging:
    def __init__(self, spool: str) -> None:
        self.files, self._queue = TrialFiles(spool), os.path.join(spool, "queue")

    def put(self, key: str, fill: Callable[[str], None], while_full: Callable[[], object]) -> None:
        while self._is_full():
            while_full()
            time.sleep(_POLL_S)

        def fill_and_check(folder: str) -> None:
            fill(folder)
            if bad := next((name for name in transfers.files_in(folder) if not is_valid_name(name)), None):
                raise InputError(f"A bucket cannot hold a file named {bad!r}. Give the checkpoint's file a plain name.")

        self.files.put(key, fill_and_check)
        self._enqueue(key)

    def holds(self, key: str) -> bool:
        return os.path.exists(inventory_path(self.files.path_of(key)))

    def queued(self) -> dict[str, str]:
        """By key, the path of its entry."""
        try:
            names = [name for name in os.listdir(self._queue) if "=" in name]  # NFS renames a deleted, open file
        except FileNotFoundError:
            return {}
        return {name.rpartition("=")[0].replace("+", "/"): os.path.join(self._queue, name) for name in sorted(names)}

    def recover(self) -> None:
        """With no trial running. A power cut may have cost entries, which are not synced."""
        for key in self.files.keys():  # noqa: SIM118
            if self.holds(key) and not self.files.is_unfinished(key):
                self._enqueue(key)
            else:
                self.files.delete([key])

    def remove(self, key: str, entry: str) -> None:
        Path(inventory_path(self.files.path_of(key))).unlink(missing_ok=True)
        self.files.delete([key])
        Path(entry).unlink(missing_ok=True)

    def _enqueue(self, key: str) -> None:
        folder = self.files.path_of(key)
        with writing(self._queue):
            size = sum(os.path.getsize(os.path.join(folder, name)) for name in transfers.files_in(folder))
            os.makedirs(self._queue, exist_ok=True)
            Path(self._queue, f"{key.replace('/', '+')}={size}").touch()

    def _is_full(self) -> bool:
        sizes = [int(entry.rpartition("=")[2]) for entry in self.queued().values()]
        return len(sizes) >= _MAX_COUNT or (len(sizes) >= 2 and sum(sizes) >= _MAX_BYTES)


class Sender:
    """Owns the threads that empty a machine's queue: in the driver on its own machine, and elsewhere in workers."""

    def __init__(self, bucket: Bucket, staging: Staging, on_sent: Callable[[str], object] = lambda key: None) -> None:
        self._bucket, self._staging, self._on_sent = bucket, staging, on_sent
        self._claimed: dict[str, float] = {}  # since when
        self._heartbeats: set[str] = set()
        self._claiming = threading.Lock()
        self._uploads, self._heartbeat_task = Tasks(32), Tasks(1)
        self._is_beating = False

    def send_queued(self) -> None:
        """Start on whatever nobody else is sending. Raises the error of an upload that has failed for good."""
        if self._uploads.error:
            raise self._uploads.error
        with self._claiming:
            for key, entry in self._staging.queued().items():
                if key not in self._claimed and (descriptor := _claim(entry)) is not None:
                    self._claimed[key] = time.monotonic()
                    self._uploads.add(partial(self._send, key, entry, descriptor))
            must_beat = self._claimed and not self._is_beating
            self._is_beating |= bool(must_beat)
        if must_beat:
            self._heartbeat_task.add(self._send_heartbeats)

    def finish(self) -> None:
        """Returns once all that it has started on is in the bucket."""
        while not self._uploads.wait(_POLL_S) and not self._uploads.error:
            pass
        if self._uploads.error:
            raise self._uploads.error
        if self._heartbeats:
            self._heartbeat_task.wait()

    def _send(self, key: str, entry: str, descriptor: int) -> None:
        try:
            if self._staging.holds(key):
                with writing(self._staging.files.path_of(key)):
                    transfers.upload(self._bucket, key, self._staging.files.path_of(key))
                self._on_sent(key)
            self._staging.remove(key, entry)
        except CannotWriteError:
            if self._staging.holds(key):  # otherwise another sender has finished it, and removed the files
                raise
        finally:
            os.close(descriptor)
            del self._claimed[key]

    def _send_heartbeats(self) -> None:
        """While uploads are slow, tell those who wait for them that they are still under way."""
        beaten_at = time.monotonic()
        while True:
            time.sleep(_POLL_S)
            with self._claiming:
                claimed = self._claimed.copy()
                self._is_beating = bool(claimed)
            if not claimed or (now := time.monotonic()) - beaten_at > transfers.HEARTBEAT_S:
                slow = {
                    transfers.heartbeat_key(key)
                    for key, since in claimed.items()
                    if now - since > transfers.HEARTBEAT_S / 2
                }
                done, beaten_at = self._heartbeats - slow, time.monotonic()
                self._heartbeats |= slow
                with suppress(Exception):  # the uploads meet the same trouble, and report it
                    for heartbeat in slow:
                        self._bucket.put(heartbeat, os.urandom(8).hex().encode())
                    self._bucket.delete(done)
                self._heartbeats -= done
            if not claimed:
                return


def _claim(entry: str) -> int | None:
    """Lock the entry, and give its descriptor. None if it has gone, or another process is sending it.

    A `lockf` lock belongs to the process. With `flock`, a resume would be kept out by a fork of a killed driver, or
    by a thread that a stopped run has left in this process.
    """
    with suppress(FileNotFoundError):
        descriptor = os.open(entry, os.O_RDWR)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        except OSError:  # a filesystem without locks
            pass
        return descriptor
    return None
