"""Sends the spool's journal to the bucket, and holds the writer back while the bucket is away."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tuner.errors import warn
from tuner.storage.bucket import client, lease
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.lease import Lease
from tuner.storage.bucket.providers import BucketError
from tuner.storage.bucket.spool import STOPPING_FILE
from tuner.storage.bucket.threads import Tasks
from tuner.storage.disk import CannotWriteError
from tuner.storage.head import PARTS, Part
from tuner.storage.journal import JOURNAL_FILE

INTERVAL_S = 1.0  # GCS takes one write a second to an object
HOLD_S = 5.0  # nothing is acknowledged once the last commit is this old
_GRACE_S = 3.0  # for the bucket to come back, after a signal
_MAX_PART_BYTES = 8 * 2**20
_READERS_S = 30.0  # how long a part outlasts the last head that names it
_TICK_S = 0.02


class Committer:
    """Owns the thread that commits, which also renews the lease."""

    def __init__(self, bucket: Bucket, held: Lease, spool: str, is_interrupted: Callable[[], bool]) -> None:
        assert held.head.writer
        self._bucket, self._lease, self._spool, self._is_interrupted = bucket, held, spool, is_interrupted
        token = held.head.writer.token
        self._names = (f"{PARTS}/{token}-{number}" for number in itertools.count(1))
        self.size: int | None = None  # of the spool's journal, once lines may be sent
        self.error: Exception | None = None  # that ends this run
        self.has_raised = False  # whether the thread that writes the journal has been given that error
        self._caller = threading.get_ident()
        self.tasks = Tasks(16)  # requests that the loop does not wait for, such as deletions
        self.bucket = bucket.with_retries(self._should_retry, self.hold)  # for all other writes
        self._kept = 0  # how many of the bytes that the bucket had at the start still count
        self._manifest: bytes | None = None
        self._actions: list[Callable[[], None]] = []
        self._replaced: list[tuple[float, str]] = []
        self._problem: BucketError | None = None  # with the latest commit
        self._confirmed_at = time.monotonic()  # when the last commit that succeeded began
        self._outage_s, self._has_warned = 0.0, False
        self._wake, self._is_stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="tuner-commits", daemon=True)
        self._thread.start()

    def send_from(self, kept: int, size: int) -> None:
        self._kept, self.size = kept, size

    def after_commit(self, action: Callable[[], None]) -> None:
        self._actions.append(action)

    def commit(self, manifest: bytes | None = None) -> None:
        """Returns once the lines so far are in the bucket, and the manifest with them."""
        self._manifest = manifest or self._manifest
        asked_at = time.monotonic()
        self._wake.set()
        self._wait_until(lambda: self._confirmed_at >= asked_at)

    def hold(self) -> float:
        """Returns once the lease is known to be held. Gives how long that took."""
        if self.error is None and time.monotonic() - self._confirmed_at < HOLD_S:
            return 0.0
        return self._wait_until(lambda: time.monotonic() - self._confirmed_at < HOLD_S)

    def hold_results(self) -> None:
        """After a signal the last lines go to the spool without waiting, so that the run can stop."""
        if self.error is None and time.monotonic() - self._confirmed_at < HOLD_S:
            return
        self._caller = threading.get_ident()
        try:
            waited_s = self.hold()
        except _Interrupted:
            return
        if waited_s > INTERVAL_S:
            self._outage_s += waited_s

    def take_outage_s(self) -> float:
        self.hold_results()
        outage_s, self._outage_s = self._outage_s, 0.0
        return outage_s

    def fail(self, error: Exception) -> None:
        if self.error:  # a thread may fail after the run has closed, when the spool is a resume's
            return
        self.error = error
        with suppress(OSError):
            Path(self._spool, STOPPING_FILE).touch()

    def stop(self) -> None:
        """After an error the thread may be in a request, whose outcome no longer matters."""
        self._is_stopping = True
        self._wake.set()
        if not self.error:
            self._thread.join()

    def _wait_until(self, is_done: Callable[[], bool]) -> float:
        waited_s = 0.0
        while True:
            if self.error:
                self.has_raised |= threading.get_ident() == self._caller
                raise self.error
            if is_done():
                return waited_s
            cause = self._problem or f"{self._bucket.location} is slow to answer."
            self._give_up_if_due(cause, waited_s, time.monotonic() - self._confirmed_at)
            if waited_s > INTERVAL_S and time.monotonic() - self._confirmed_at > HOLD_S:
                self._warn(f"{cause} Trials wait at their next result, for up to {client.OUTAGE_LIMIT_S / 60:g} min.")
            before = time.monotonic()
            time.sleep(_TICK_S)
            waited_s += min(time.monotonic() - before, 1.0)  # any more was a suspension of this process

    def _give_up_if_due(self, cause: object, waited_s: float, away_s: float) -> None:
        way_out = f"What is not in the bucket yet is safe in {self._spool}. Resume on this machine once it is back."
        if waited_s > client.OUTAGE_LIMIT_S:
            self.fail(CannotWriteError(f"{cause} Gave up after {client.OUTAGE_LIMIT_S:g} s. {way_out}"))
        elif self._is_interrupted() and away_s > HOLD_S + _GRACE_S:
            self.fail(_Interrupted(f"{cause} {way_out}"))

    @property
    def was_interrupted(self) -> bool:
        return isinstance(self.error, _Interrupted)

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(text)

    def _should_retry(self, error: BucketError, failing_s: float) -> bool:
        """Even a refusal may pass: credentials get renewed, and a quota raised."""
        if failing_s > 3 * HOLD_S:
            self._warn(f"{error} Trying again, for up to {client.OUTAGE_LIMIT_S / 60:g} min.")
        self._give_up_if_due(error, failing_s, failing_s)
        return True  # `hold` comes before the next try, and raises once it has given up

    def _run(self) -> None:
        while not self.error:
            is_asked = self._wake.wait(INTERVAL_S)
            self._wake.clear()
            if self._is_stopping:
                return
            has_news = self._actions or self.size not in (None, self._kept)
            if is_asked or has_news or self._problem or time.monotonic() - self._confirmed_at > lease.BEAT_S * 0.75:
                try:
                    self._commit()
                except BucketError as error:
                    self._problem = error
                except Exception as error:
                    self.fail(error)
            if self.tasks.error:
                self.fail(self.tasks.error)

    def _commit(self) -> None:
        # Read in this order, so that each is covered by those after it.
        began, ready, manifest, size = time.monotonic(), len(self._actions), self._manifest, self.size
        old = head = self._lease.head
        if size is not None:
            head = replace(head, parts=self._parts_up_to(size))
        if manifest:
            head = replace(head, manifest=f"{next(self._names)}.json")
            self._bucket.put(head.manifest or "", manifest)
        self._lease.write(head)
        if size is not None:
            self._kept = size
        if self._manifest is manifest:
            self._manifest = None
        for action in self._actions[:ready]:
            self.tasks.add(action)
        del self._actions[:ready]
        if self._problem:
            self._has_warned = False
        self._confirmed_at, self._problem = began, None
        unused = {old.manifest, *(part.name for part in old.parts)} - {head.manifest, *(p.name for p in head.parts)}
        self._replaced += [(began, name) for name in unused if name and name != JOURNAL_FILE]
        if self._replaced and began - self._replaced[0][0] > 2 * _READERS_S:
            due = [name for at, name in self._replaced if began - at > _READERS_S]
            del self._replaced[: len(due)]
            self.tasks.add(lambda: self.bucket.delete(due))

    def _parts_up_to(self, size: int) -> list[Part]:
        """The new part takes in those of about its size, so n bytes are in O(log n) parts and sent O(log n) times."""
        parts, start = list[tuple[str, int]](), 0
        for part in self._lease.head.parts:
            if count := min(self._kept - start, self._kept if part.size is None else part.size):
                parts.append((part.name, count))
                start += count
        if size > start:
            while parts and parts[-1][1] < min(2 * (size - start), _MAX_PART_BYTES - (size - start)):
                start -= parts.pop()[1]
            parts.append((f"{next(self._names)}.jsonl", size - start))
            with open(os.path.join(self._spool, JOURNAL_FILE), "rb") as file:
                file.seek(start)
                self._bucket.put(parts[-1][0], file.read(size - start))
        return [Part(*part) for part in parts]


class _Interrupted(CannotWriteError):
    """A signal came during an outage."""
