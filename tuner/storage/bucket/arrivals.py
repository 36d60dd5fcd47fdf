"""Which checkpoints are in the bucket, as the driver knows it without a request."""

from __future__ import annotations

import threading
import time
from functools import partial

from tuner.errors import warn
from tuner.storage.bucket import transfers
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.staging import Staging
from tuner.storage.bucket.threads import Tasks


class Arrivals:
    """A checkpoint that a trial has reported is expected, until it has arrived or nobody is sending it."""

    def __init__(self, bucket: Bucket, staging: Staging) -> None:
        self._bucket, self._staging = bucket, staging
        self.stored: set[str] = set()
        self.count = 0  # of those that were ever expected
        self.tasks = Tasks(32)
        self._expected: dict[str, int] = {}  # in the order of their numbers
        self._watched: set[str] = set()  # those that other machines send
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._expected or key in self.stored

    def expect(self, key: str) -> None:
        with self._lock:
            if key in self:
                return
            self.count = self._expected[key] = self.count + 1
        self._watch_if_elsewhere(key)

    def note_sent(self, key: str) -> None:
        """From this machine."""
        with self._lock:
            self.stored.add(key)
            self._expected.pop(key, None)

    def check_oldest(self) -> None:
        """Something else may have removed it from the spool, and then it would be expected for ever."""
        with self._lock:
            oldest = next(iter(self._expected), None)
        if oldest:
            self._watch_if_elsewhere(oldest)

    def has_settled(self, count: int) -> bool:
        """Whether none of the first so many is still expected."""
        with self._lock:
            return next(iter(self._expected.values()), count + 1) > count

    def wait_for(self, key: str) -> None:
        """Until it is no longer expected."""
        while key in self._expected:
            self._bucket.check()
            time.sleep(0.05)

    def forget(self, key: str) -> None:
        with self._lock:
            self._expected.pop(key, None)
            self.stored.discard(key)

    def _watch_if_elsewhere(self, key: str) -> None:
        if key not in self._watched and not self._staging.holds(key):
            self._watched.add(key)
            self.tasks.add(partial(self._watch, key))

    def _watch(self, key: str) -> None:
        has_arrived = key in self._expected and transfers.wait_for(self._bucket, key) is not None
        if not has_arrived and key in self._expected:
            warn(f"The checkpoint {key} has not reached the bucket, and nothing is sending it. Its node may be gone.")
        with self._lock:
            if has_arrived and key in self._expected:
                self.stored.add(key)
            self._expected.pop(key, None)
            self._watched.discard(key)
