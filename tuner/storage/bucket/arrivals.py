"""Which checkpoints are in the bucket, as the driver knows it without a request."""

from __future__ import annotations

import threading
import time
from functools import partial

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
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._expected or key in self.stored

    def expect(self, key: str) -> None:
        if key not in self:
            with self._lock:
                self.count = self._expected[key] = self.count + 1
            self.tasks.add(partial(self._watch, key))

    def has_settled(self, count: int) -> bool:
        """Whether none of the first so many is still expected."""
        with self._lock:
            return next(iter(self._expected.values()), count + 1) > count

    def wait_for(self, key: str) -> bool:
        """Whether it has arrived."""
        while self._staging.holds(key) and key not in self.stored:
            self._bucket.check()
            time.sleep(0.05)
        return key in self.stored or transfers.wait_for(self._bucket, key) is not None

    def forget(self, key: str) -> None:
        with self._lock:
            self._expected.pop(key, None)
            self.stored.discard(key)

    def _watch(self, key: str) -> None:
        has_arrived = key in self._expected and self.wait_for(key)
        with self._lock:
            if has_arrived and key in self._expected:
                self.stored.add(key)
            self._expected.pop(key, None)
