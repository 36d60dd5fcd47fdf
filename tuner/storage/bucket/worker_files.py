"""The trials' files of an experiment in a bucket, as the process that runs a trial uses them."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from tuner.model.checkpoint import Checkpoint
from tuner.storage import lock
from tuner.storage.bucket import client, transfers
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.lease import read_head
from tuner.storage.bucket.mirror import Mirror
from tuner.storage.bucket.providers import BucketError
from tuner.storage.bucket.spool import STOPPING_FILE, Run, spool_root
from tuner.storage.bucket.staging import Sender, Staging
from tuner.storage.disk import CannotWriteError, flush_open_files, writing
from tuner.storage.files import TrialFiles, checkpoint_key, trial_key


class WorkerFiles(TrialFiles):
    """On the driver's machine it only stages checkpoints, which the driver sends. Elsewhere it sends them itself."""

    is_a_folder = False

    def __init__(self, location: str, run: Run, scratch: str, bucket: Bucket | None = None) -> None:
        is_with_driver = lock.is_held_as(run.spool, run.lock_text)
        own = os.path.join(spool_root(), f"{os.path.basename(run.spool)}-worker")
        super().__init__(run.spool if is_with_driver else own)
        self._run, self._fetched_to = run, os.path.join(scratch, "fetched")
        self._bucket = bucket or Bucket(location).with_retries(self._should_retry)
        self._staging = Staging(self.root)
        self._sender = None if is_with_driver else Sender(self._bucket, self._staging)
        self._damage: dict[str, str | None] = {}  # of those that were fetched
        self._unsent: list[str] = []
        self._attempt = ExitStack()

    def new_key(self, trial: int, attempt: int, iteration: int) -> str:
        return checkpoint_key(trial, self._run.stored_attempt(attempt), iteration)

    def put(self, key: str, fill: Callable[[str], None]) -> None:
        self._staging.put(key, fill, self._send_queued if self._sender else self._bucket.check)
        if self._sender:
            self._unsent = [*filter(self._staging.holds, self._unsent), key]
            self._sender.send_queued()

    def damage(self, key: str) -> str | None:
        if key not in self._damage:
            target, staged = os.path.join(self._fetched_to, key), self._staging.files.path_of(key)
            self._damage[key] = transfers.fetch(self._bucket, key, target, staged, waits=True)
        return self._damage[key]

    def get(self, key: str) -> Checkpoint:
        self.damage(key)
        return Checkpoint(os.path.join(self._fetched_to, key))

    def trial_dir(self, trial: int) -> str:
        return self._mirror(trial).path

    def begin_attempt(self, trial: int, attempt: int) -> None:
        self._wait_for_turn(trial)
        self._send_queued()  # what a killed worker has left on this machine
        if attempt > 1:
            self._mirror(trial).fetch()
        else:  # a lost line may have given the number to another trial
            self._mirror(trial).remove()

    def has_unstored(self, trial: int) -> bool:
        return bool(self._sender and self._staging.queued()) or self._mirror(trial).has_files

    def end_attempt(self, trial: int) -> None:
        with self._attempt:
            self._store_the_rest(trial)

    def _wait_for_turn(self, trial: int) -> None:
        """A paused trial may start again while its last attempt is still sending the folder that they would share."""
        self._attempt.close()
        with writing(self.root):
            os.makedirs(self.root, mode=0o700, exist_ok=True)
            file = self._attempt.enter_context(open(self.path_of("attempts.lock"), "ab"))  # noqa: SIM115
        with suppress(OSError):  # a filesystem without locks
            fcntl.lockf(file, fcntl.LOCK_EX, 1, trial)

    def _store_the_rest(self, trial: int) -> None:
        shutil.rmtree(self._fetched_to, ignore_errors=True)
        self._damage.clear()
        if self._sender:
            self._sender.finish()
            while any(map(self._staging.holds, self._unsent)):  # another worker has started on it
                time.sleep(0.05)
                self._sender.send_queued()
                self._sender.finish()
        if (mirror := self._mirror(trial)).has_files:
            flush_open_files()
            try:
                head = read_head(self._bucket)[1]
                if not (head and head.writer and head.writer.token == self._run.token):
                    return  # the trial is another driver's now
                mirror.send()
            except CannotWriteError:
                if not self._is_stopping:
                    raise
                return  # a resume sends them
        mirror.remove()
        if self._sender:  # on the driver's machine, checkpoints may still be staged there
            self._remove_empty_folders(trial)

    def _remove_empty_folders(self, trial: int) -> None:
        folder = self.path_of(trial_key(trial))
        with suppress(OSError):
            for name in os.listdir(folder):
                os.rmdir(os.path.join(folder, name))
            os.rmdir(folder)

    def _send_queued(self) -> None:
        if self._sender:
            self._sender.send_queued()

    def _mirror(self, trial: int) -> Mirror:
        return Mirror(self._bucket, self.root, trial_key(trial))

    @property
    def _is_stopping(self) -> bool:
        return os.path.exists(self.path_of(STOPPING_FILE))

    def _should_retry(self, error: BucketError, failing_s: float) -> bool:
        return error.is_transient and failing_s < client.OUTAGE_LIMIT_S and not self._is_stopping
