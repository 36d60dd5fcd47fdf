"""Catches everything that an actor prints, from Python, C or a child process.

It goes to a file and not a pipe, so that a writer never blocks and what was printed before a crash survives.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

from tuner.execution.transport.messages import Output

_CHUNK = 2**18
_C_STDOUT = "__stdoutp" if sys.platform == "darwin" else "stdout"
_UNBUFFERED = 2
_FREE_EVERY = 2**22
_PUNCH_HOLE_KEEP_SIZE = 3


def reopen_streams() -> tuple[TextIO, TextIO]:
    """Each line is then one write, so the lines of processes that share a file do not run into each other."""
    sys.stdout, sys.stderr = (
        open(standard, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        for standard in (1, 2)
    )
    return sys.stdout, sys.stderr


def create_capture_file(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)


class OutputCapture:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._offset = self._freed = 0
        self._streams = sys.stdout, sys.stderr
        self.flush()
        for standard in (1, 2):
            os.dup2(self.descriptor, standard)
        self._streams = reopen_streams()
        # C's stdout holds back what it writes to a file, and a crash or Ray's abrupt exit would lose that.
        with suppress(ValueError):
            libc = ctypes.CDLL(None)
            libc.setvbuf(ctypes.c_void_p.in_dll(libc, _C_STDOUT), None, _UNBUFFERED, 0)
        faulthandler.enable(2, all_threads=False)

    def flush(self) -> None:
        for stream in self._streams:
            try:
                stream.flush()
            except ValueError:  # a trial has closed or detached it, and the next one needs it
                self._streams = reopen_streams()
            except OSError:
                pass

    def take(self) -> Iterator[Output]:
        size = os.lseek(self.descriptor, 0, os.SEEK_END)
        if size < self._offset:  # someone opened /dev/stdout for writing, which empties it
            self._offset = self._freed = 0
        while self._offset < size and (data := os.pread(self.descriptor, _CHUNK, self._offset)):
            self._offset += len(data)
            yield Output(data, self._offset)
        if self._offset - self._freed > _FREE_EVERY:
            self._free_sent()

    def empty(self) -> Iterator[Output]:
        """At a trial's end."""
        self.flush()
        yield from self.take()
        if self._offset:
            os.ftruncate(self.descriptor, 0)
            self._offset = self._freed = 0
            yield Output(b"", 0)

    def detach(self) -> None:
        """Whatever holds the file is taken for one of the trial's processes, and killed with them."""
        with open(os.devnull, "wb") as nothing:
            for descriptor in (1, 2, self.descriptor):
                os.dup2(nothing.fileno(), descriptor)

    def _free_sent(self) -> None:
        """Give back the disk space of what has been sent. Emptying the file would race with its writers."""
        self._freed = self._offset
        with suppress(AttributeError):  # only Linux has this call
            free = ctypes.CDLL(None).fallocate
            free(self.descriptor, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(self._offset))
