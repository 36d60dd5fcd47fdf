"""One writer for each experiment in a bucket.

The writer replaces the head every few seconds, each time on condition that it is unchanged. Another takes over once
it has watched the head stand still. Safety rests on the condition alone, and on no clock.
"""

from __future__ import annotations

import os
import time

import msgspec
from msgspec.structs import replace

from tuner.errors import InputError, warn
from tuner.storage.bucket.client import Bucket, Found, Version
from tuner.storage.bucket.providers import BucketError, no_conditional_writes
from tuner.storage.disk import CannotWriteError
from tuner.storage.head import PARTS, Head, head_in
from tuner.storage.manifest import MANIFEST_FILE

BEAT_S = 2.0  # the longest that a writer leaves the head unchanged
LEASE_S = 10.0
_silent: set[bytes] = set()  # heads that were watched in vain, so that a dashboard waits only once


class LeaseLostError(CannotWriteError):
    def __init__(self, location: str, head: Head | None) -> None:
        who = f"was taken over by {head.writer}" if head and head.writer else "was taken over or removed"
        super().__init__(
            f"{location} {who} while this driver was suspended or cut off. This one has stopped, and has changed "
            "nothing since. `tuner status` shows where the experiment stands."
        )


class Lease:
    """Held from the first `write` that succeeds. `version` is that of `experiment.json`, or None if there is none."""

    def __init__(self, bucket: Bucket, head: Head, version: Version | None) -> None:
        self.head, self._bucket, self._version = head, bucket, version
        self._writer = head.writer

    def write(self, head: Head) -> None:
        head = replace(head, beat=self.head.beat + 1)
        self._replace(msgspec.json.encode(head))
        self.head = head

    def end_with(self, manifest: bytes) -> None:
        """Put a plain manifest in the head's place."""
        self._replace(manifest)

    def _replace(self, data: bytes) -> None:
        for _ in range(3):
            if version := self._bucket.put_if(MANIFEST_FILE, data, self._version):
                self._version = version
                return
            found, head = read_head(self._bucket)
            if not (found and head and head.writer == self._writer):
                raise LeaseLostError(self._bucket.location, head)
            self._version = found.version  # an earlier write of ours had landed after all
        raise BucketError(f"Cannot write to {self._bucket.location}: the server refuses a valid condition.", True)


def read_head(bucket: Bucket) -> tuple[Found | None, Head | None]:
    found = bucket.get(MANIFEST_FILE)
    return found, head_in(found.data, f"{bucket.location}/{MANIFEST_FILE}") if found else None


def check_conditional_writes(bucket: Bucket) -> None:
    """Some servers ignore the conditions. This also tries each permission that a writer needs."""
    key = f"{PARTS}/{os.urandom(8).hex()}.probe"
    first = bucket.put(key, b"1")
    try:
        is_sound = (
            not bucket.put_if(key, b"2", None)
            and bucket.put_if(key, b"3", first)
            and not bucket.put_if(key, b"4", first)
        )
    finally:
        bucket.delete([key])
    if not is_sound:
        raise no_conditional_writes(bucket.location)


def seems_alive(bucket: Bucket, found: Found) -> bool:
    """For a reader. Two clocks that say "just written" are believed, and otherwise the head is watched."""
    if -BEAT_S < time.time() - found.modified < LEASE_S / 2:
        return True
    if found.data not in _silent and _changes_within(bucket, found, 1.5 * BEAT_S):
        return True
    _silent.add(found.data)
    return False


def wait_out(bucket: Bucket, found: Found, head: Head) -> None:
    """Returns once the head's writer has ended, or has been silent for the length of a lease."""
    if not _changes_within(bucket, found, 1.5 * BEAT_S):
        left_s = LEASE_S - 1.5 * BEAT_S
        warn(f"The last driver of {bucket.location}, {head.writer}, is silent. Taking over in {left_s:.0f} s.")
        if not _changes_within(bucket, found, left_s):
            return
    if (now := read_head(bucket)[1]) and now.writer:
        raise in_use(bucket.location, str(now.writer))


def in_use(location: str, writer: str) -> InputError:
    return InputError(
        f"{location} is in use by {writer}. Wait for that run to end, or stop it with `tuner stop`. "
        "`tuner status` and tuner.load() can read it meanwhile."
    )


def _changes_within(bucket: Bucket, found: Found, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(BEAT_S / 4)
        if (now := bucket.get(MANIFEST_FILE)) is None or now.data != found.data:
            return True
    return False
