"""Requests to an experiment in a bucket.

Objects cannot be renamed, so whoever first creates a request's `.taken` has it: the writer, or the sender who
withdraws it. Each writer has a folder of its own, so one that has lost the lease takes no other's requests.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tuner.errors import TunerError
from tuner.storage.bucket import commits
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.commits import Committer
from tuner.storage.bucket.lease import read_head
from tuner.storage.bucket.providers import BucketError
from tuner.storage.inbox import INBOX, REFUSED, SENT, TAKEN, Inbox, new_name, request_in


class BucketInbox(Inbox):
    poll_s = 0.25

    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self._token = bucket, ""
        self._seen: list[str] = []
        self._taken: set[str] = set()
        self._watcher: threading.Thread | None = None
        self._closing = threading.Event()

    def open(self, committer: Committer, token: str) -> None:
        self._committer, self._token = committer, token

    def stop(self) -> None:
        self._closing.set()

    def send(self, request: dict[str, Any]) -> str:
        head, name = read_head(self._bucket)[1], new_name()
        self._token = head.writer.token if head and head.writer else "nobody"
        self._bucket.put(self._key(name, SENT), json.dumps(request).encode())
        return name

    def is_open(self, name: str) -> bool:
        return self._bucket.version_of(self._key(name, SENT)) is not None

    def is_in_doubt(self, name: str) -> bool:
        return self.is_open(name)

    def withdraw(self, name: str) -> bool:
        if not self._bucket.put_if(self._key(name, TAKEN), b"withdrawn", None):
            return False
        was_open = self.is_open(name)
        self._remove(self._bucket, name)
        return was_open

    def refusal(self, name: str) -> str | None:
        if found := self._bucket.get(key := self._key(name, REFUSED)):
            self._bucket.delete([key])
        return found.data.decode(errors="replace") if found else None

    def take(self) -> Iterator[tuple[str, Any]]:
        """It makes requests only when a thread has seen something to take."""
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="tuner-inbox", daemon=True)
            self._watcher.start()
        seen, self._seen = self._seen, []
        for name in seen:
            try:
                if name in self._taken or not self._bucket.put_if(self._key(name, TAKEN), b"taken", None):
                    continue
                if (found := self._bucket.get(self._key(name, SENT))) is None:  # it was withdrawn just before
                    self._remove(self._bucket, name)
                    continue
            except BucketError:  # it will be seen again
                return
            self._taken.add(name)
            yield name, request_in(found.data)

    def close(self, name: str, refusal: str | None = None) -> None:
        def close() -> None:
            if refusal is not None:
                self._committer.bucket.put(self._key(name, REFUSED), refusal.encode(errors="replace"))
            self._remove(self._committer.bucket, name)

        self._committer.tasks.add(close)

    def clear(self) -> None:
        bucket = self._committer.bucket
        if stale := [key for key in bucket.under(INBOX) if not key.startswith(f"{INBOX}/{self._token}/")]:
            self._committer.commit()  # shows that none of them is a later writer's
            bucket.delete(stale)

    def _watch(self) -> None:
        while not self._closing.wait(commits.INTERVAL_S):
            with suppress(TunerError):
                keys = self._bucket.under(f"{INBOX}/{self._token}")
                self._seen = sorted(os.path.basename(key).removesuffix(SENT) for key in keys if key.endswith(SENT))

    def _remove(self, bucket: Bucket, name: str) -> None:
        for state in (SENT, TAKEN):  # in this order, or it could be taken again
            bucket.delete([self._key(name, state)])

    def _key(self, name: str, state: str) -> str:
        return f"{INBOX}/{self._token}/{name}{state}"
