"""Catches everything that an actor prints, from Python, C or a child process.

It goes to a file and not a pipe, so that a writer never blocks and the last words before a crash survive.
"""

from __future__ import annotations

import faulthandler
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from tuner.execution.ray.wire import Output

_CHUNK = 2**18


class Spool:
    def __init__(self, marker: str) -> None:
        self.path = os.path.join(tempfile.gettempdir(), f"tuner-{marker}.out")
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._offset = 0
        self._streams = sys.stdout, sys.stderr
        self.flush()
        for standard in (1, 2):
            os.dup2(self.descriptor, standard)
        self._streams = sys.stdout, sys.stderr = tuple(  # type: ignore[assignment]
            open(standard, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
            for standard in (1, 2)
        )
        faulthandler.enable(2, all_threads=False)

    def flush(self) -> None:
        for stream in self._streams:
            with suppress(OSError, ValueError):
                stream.flush()

    def take(self) -> Iterator[Output]:
        size = os.lseek(self.descriptor, 0, os.SEEK_END)
        if size < self._offset:  # someone opened /dev/stdout for writing, which empties it
            self._offset = 0
        while self._offset < size and (data := os.pread(self.descriptor, _CHUNK, self._offset)):
            self._offset += len(data)
            yield Output(data, self._offset)

    def empty(self) -> Iterator[Output]:
        """Between trials, so that the file does not grow for ever."""
        yield from self.take()
        if self._offset:
            os.ftruncate(self.descriptor, 0)
            self._offset = 0
            yield Output(b"", 0)

    def unlink(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
