"""The trials' files of an experiment in a bucket, as its driver and its readers use them."""

from __future__ import annotations

import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tuner.errors import warn
from tuner.model.checkpoint import Checkpoint
from tuner.storage.bucket import transfers
from tuner.storage.bucket.arrivals import Arrivals
from tuner.storage.bucket.checkpoint import BucketCheckpoint
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.commits import Committer
from tuner.storage.bucket.logs import Logs
from tuner.storage.bucket.mirror import Mirror, mirrors_in
from tuner.storage.bucket.spool import Run
from tuner.storage.bucket.staging import Sender, Staging
from tuner.storage.bucket.threads import Tasks, in_parallel
from tuner.storage.bucket.worker_files import WorkerFiles
from tuner.storage.files import (
    CHECKPOINT_KEY,
    ERROR_LOG,
    OUTPUT_LOG,
    SET_ASIDE,
    TrialFiles,
    checkpoint_key,
    is_kept_by_tuner,
    trial_key,
    trials_in,
)
from tuner.storage.inventory import BEING_WRITTEN, inventory_path

_POLL_S, _QUIET_POLLS = 0.1, 500
_LOGGERS_S = 60.0  # how often the loggers' folders are sent


class BucketFiles(TrialFiles):
    """Paths are URIs. A reader only gets checkpoints; the rest needs `open`, and answers from memory where it can."""

    is_a_folder = False

    def __init__(self, location: str, run: Run | None = None) -> None:
        super().__init__(location)
        self._run = run
        self._committer: Committer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketFiles, (self.root, self._run)

    def open(self, committer: Committer, run: Run, is_resumed: bool) -> None:
        """Become the writer's. What the last driver left on this machine is sent first."""
        self._committer, self._run, self._bucket = committer, run, committer.bucket
        self._staging, self._logs = Staging(run.spool), Logs(self._bucket, run.spool)
        self._arrivals = Arrivals(self._bucket, self._staging)
        self._sender = Sender(self._bucket, self._staging, self._arrivals.note_sent)
        self._loggers: dict[str, Mirror] = {}
        self._unfinished: set[str] = set()  # in the bucket, at the start
        self._own: dict[str, set[str]] = {}  # the trials' own files at the start, by trial's key
        self._mirroring, self._closing = Tasks(1), threading.Event()
        if is_resumed:
            self._staging.recover()
            self._send_everything(run)
            self._list_stored()
        threading.Thread(target=self._send_steadily, args=[committer], name="tuner-files", daemon=True).start()

    def finish(self) -> None:
        """Send all that is left."""
        assert self._run
        self.settle()
        self.stop()
        self._mirroring.wait()
        for mirror in self._loggers.values():
            mirror.send()
            mirror.remove()
        self._send_everything(self._run)

    def stop(self) -> None:
        if self._committer:
            self._closing.set()

    def on_worker(self, scratch: str) -> TrialFiles:
        assert self._run
        return WorkerFiles(self.root, self._run, scratch, self._bucket if self._committer else None)

    def new_key(self, trial: int, attempt: int, iteration: int) -> str:
        return checkpoint_key(trial, self._stored_attempt(attempt), iteration)

    def put(self, key: str, fill: Callable[[str], None]) -> None:
        self._staging.put(key, fill, self._bucket.check)

    def get(self, key: str) -> Checkpoint:
        return BucketCheckpoint(self.root, key)

    def expect(self, key: str) -> None:
        self._arrivals.expect(key)

    def exists(self, key: str) -> bool:
        return key in self._arrivals

    def has_arrived(self, key: str) -> bool:
        return key in self._arrivals.stored

    def forget(self, key: str) -> None:
        self._arrivals.forget(key)

    def mark(self) -> int:
        return self._arrivals.count

    def has_settled(self, mark: int) -> bool:
        return self._arrivals.has_settled(mark)

    def settle(self) -> None:
        self._sender.send_queued()
        self._wait_until(lambda: self.has_settled(self.mark()))

    def damage(self, key: str) -> str | None:
        with tempfile.TemporaryDirectory(prefix="tuner-") as scratch:
            target, staged = os.path.join(scratch, "checkpoint"), self._staging.files.path_of(key)
            return transfers.fetch(self._bucket, key, target, staged, waits=True)

    def is_unfinished(self, key: str) -> bool:
        return key in self._unfinished or self._staging.files.is_unfinished(key)

    def delete(self, keys: Iterable[str]) -> None:
        def delete(key: str) -> None:
            if self._staging.files.is_unfinished(key):
                self._staging.files.delete([key])
                return
            self._arrivals.wait_for(key)  # or its upload would bring it back
            self._bucket.delete([*self._bucket.under(key), inventory_path(key)])
            self._arrivals.forget(key)

        in_parallel(delete, keys)

    def move(self, key: str, target: str) -> None:
        def move() -> None:
            self._arrivals.wait_for(key)
            self._copy({each: target + each[len(key) :] for each in self._bucket.under(key)})
            self.delete([key])

        assert self._committer
        self.expect(key)
        self._committer.after_commit(move)

    def set_aside(self, keys: Sequence[str], copies: Sequence[str] = ()) -> str:
        place = _place_aside()
        moved, copied = self._objects_of(keys), self._objects_of(copies)
        self._copy({each: f"{place}/{each}" for each in (*moved, *copied)})
        self._bucket.delete(moved)
        for key in {*keys, *(found[0] for each in moved if (found := _checkpoint_in(each)))}:
            self._arrivals.forget(key)
        return place

    def write_aside(self, name: str, data: bytes) -> str:
        self._bucket.put(key := f"{_place_aside()}/{name}", data)
        return key

    def keys(self, trial: int | None = None, attempt: int | None = None) -> list[str]:
        """Of one attempt, only those that are still on this machine."""
        if attempt is not None:
            return self._staging.files.keys(trial, self._stored_attempt(attempt))
        prefix = "" if trial is None else f"{trial_key(trial)}/"
        return sorted(key for key in self._arrivals.stored | self._unfinished if key.startswith(prefix))

    def trials(self) -> list[int]:
        return trials_in(self._own)

    def own_files(self, trial: int) -> list[str]:
        return [f"{trial_key(trial)}/{name}" for name in sorted(self._own.get(trial_key(trial), ()))]

    def append_log(self, trial: int, name: str, text: str) -> None:
        self._logs.append(f"{trial_key(trial)}/{name}", text)

    def end_of_log(self, trial: int, name: str, size: int) -> bytes:
        return Bucket(self.root).read_from(f"{trial_key(trial)}/{name}", -size) or b""

    def end_logs(self, trial: int) -> None:
        for name in (OUTPUT_LOG, ERROR_LOG):
            self._logs.end(f"{trial_key(trial)}/{name}")

    def logger_folder(self, name: str) -> str:
        assert self._run
        mirror = Mirror(self._bucket, self._run.spool, name)
        if name not in self._loggers:
            mirror.fetch()
            self._loggers[name] = mirror
        return mirror.path

    def _stored_attempt(self, attempt: int) -> int:
        assert self._run
        return self._run.stored_attempt(attempt)

    def _send_steadily(self, committer: Committer) -> None:
        mirrored_at = time.monotonic()
        try:
            while not self._closing.wait(_POLL_S):
                self._sender.send_queued()
                self._arrivals.check_oldest()
                self._logs.send_due()
                if time.monotonic() - mirrored_at > _LOGGERS_S and self._mirroring.wait(0):
                    mirrored_at = time.monotonic()
                    for mirror in list(self._loggers.values()):
                        self._mirroring.add(mirror.send)
                self._raise_any_error()
        except Exception as error:
            committer.fail(error)

    def _send_everything(self, run: Run) -> None:
        """It also waits for the checkpoints that another process is sending, and sends those that it gives up."""

        def is_sent() -> bool:
            self._sender.send_queued()
            return not self._logs.send_due(everything=True) and not self._staging.queued()

        self._wait_until(is_sent)
        self._sender.finish()
        in_parallel(lambda key: Mirror(self._bucket, run.spool, key).send_leftovers(), mirrors_in(run.spool))

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        for polls in itertools.count():
            if is_done():
                return
            self._bucket.check()
            self._raise_any_error()
            time.sleep(_POLL_S / 10)
            if polls == _QUIET_POLLS:
                warn(f"Waiting for the last files to reach {self.root}.")

    def _raise_any_error(self) -> None:
        if error := self._logs.tasks.error or self._arrivals.tasks.error or self._mirroring.error:
            raise error

    def _list_stored(self) -> None:
        """Note the checkpoints and files that earlier runs have stored, and delete their uploads' heartbeats."""
        heartbeats = []
        for key, entry in self._bucket.under("trials").items():
            _, trial, *names = key.split("/")
            own = self._own.setdefault(f"trials/{trial}", set())
            own.update(name for name in names[:1] if not is_kept_by_tuner(name))
            if found := _checkpoint_in(key):
                self._arrivals.stored.add(found[0])
                if found[1] and entry.size == len(BEING_WRITTEN):
                    self._unfinished.add(found[0])
            elif len(names) == 2 and is_kept_by_tuner(names[0]) and key == transfers.heartbeat_key(key):
                heartbeats.append(key)
        self._arrivals.stored -= self._unfinished
        self._bucket.delete(heartbeats)

    def _objects_of(self, keys: Sequence[str]) -> list[str]:
        def objects_of(key: str) -> list[str]:
            single = (each for each in (key, inventory_path(key)) if self._bucket.version_of(each))
            return [*self._bucket.under(key), *single]

        return sorted({each for found in in_parallel(objects_of, keys).values() for each in found})

    def _copy(self, targets: dict[str, str]) -> None:
        in_parallel(lambda key: self._bucket.copy(key, targets[key]), targets)


def _checkpoint_in(key: str) -> tuple[str, bool] | None:
    """The checkpoint that an object belongs to, and whether it is the inventory."""
    names = key.split("/")
    is_inventory = len(names) == 4 and names[3].startswith(".")
    owner = "/".join([*names[:3], names[3][1:].removesuffix(".json")] if is_inventory else names[:4])
    return (owner, is_inventory) if CHECKPOINT_KEY.fullmatch(owner) else None


def _place_aside() -> str:
    return f"{SET_ASIDE}/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}"
