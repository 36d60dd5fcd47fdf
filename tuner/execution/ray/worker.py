"""One worker as the driver sees it, from the request for its resources until its removal."""

from __future__ import annotations

import codecs
import os
import secrets
import time
from contextlib import suppress
from enum import Enum, auto
from typing import BinaryIO, NamedTuple

from tuner.execution.transport.messages import Hello
from tuner.model.executor import Failure, Job
from tuner.model.resources import Resources

_KEPT_BYTES = 64_000  # enough for a crash report, whose cause comes first


class State(Enum):
    REQUESTED = auto()  # Ray is looking for its resources, and an autoscaler can see that
    PLACED = auto()  # they are reserved; its process starts once there is a job for it
    STARTING = auto()
    IMPORTING = auto()  # it has connected, and loads the user's code
    IDLE = auto()
    BUSY = auto()
    STORING = auto()  # its trial's code has ended, and its files are on their way
    ABORTING = auto()  # told to unwind its trial; it gets no other
    RETIRING = auto()  # told to run its exit handlers and end
    ENDED = auto()  # its process has gone, and the cause is being found
    REMOVED = auto()


_NEXT = {
    State.REQUESTED: {State.PLACED, State.REMOVED},
    State.PLACED: {State.STARTING, State.REMOVED},
    State.STARTING: {State.IMPORTING, State.ENDED, State.REMOVED},
    State.IMPORTING: {State.IDLE, State.ENDED, State.REMOVED},
    State.IDLE: {State.BUSY, State.RETIRING, State.ENDED},
    State.BUSY: {State.IDLE, State.STORING, State.ABORTING, State.RETIRING, State.ENDED},
    State.STORING: {State.IDLE, State.RETIRING, State.ENDED},
    State.ABORTING: {State.RETIRING, State.ENDED},
    State.RETIRING: {State.ENDED},
    State.ENDED: {State.REMOVED},
    State.REMOVED: set(),
}
BEFORE_IDLE = (State.REQUESTED, State.PLACED, State.STARTING, State.IMPORTING)  # no trial has run in it


class Shape(NamedTuple):
    """A worker takes only jobs of its own shape."""

    asked: Resources  # what its trials are told that they have
    reserved: Resources  # more than that, where neighbours are to be kept away


class Worker:
    def __init__(self, number: int, shape: Shape) -> None:
        self.number, self.shape, self.marker = number, shape, secrets.token_hex(12)
        self.state = State.REQUESTED
        self.since = time.monotonic()  # of its state, or while it is busy of its last result
        self.deadline: float | None = None  # by when it must have left its state
        self.job: Job | None = None
        self.nodes: tuple[str, ...] = ()  # of its bundles; its process is on the first
        self.hello: Hello | None = None
        self.runs_user_code = False  # in the actor's own process
        self.failure: Failure | None = None  # what its job is to end with, once that is known
        self.started_at = self.starting_s = self.job_began = 0.0
        self.output = WorkerOutput()

    def move(self, state: State) -> None:
        assert state in _NEXT[self.state], f"worker {self.number} cannot go from {self.state.name} to {state.name}"
        self.state, self.since, self.deadline = state, time.monotonic(), None


class WorkerOutput:
    """What it has printed, as text, and how far its capture file has been sent."""

    def __init__(self) -> None:
        self.offset = 0
        self.recent = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._capture: BinaryIO | None = None

    def open_capture(self, path: str) -> None:
        with suppress(OSError):
            self._capture = open(path, "rb")  # noqa: SIM115
            os.unlink(path)

    def add(self, data: bytes, offset: int | None = None) -> str:
        self.offset = self.offset + len(data) if offset is None else offset
        self.recent = (self.recent + data)[-_KEPT_BYTES:]
        return self._decoder.decode(data)

    def unsent(self) -> bytes:
        """What a worker on the driver's node printed but did not live to send."""
        if self._capture is None:
            return b""
        self._capture.seek(self.offset)
        return self._capture.read()

    def close(self) -> None:
        if self._capture:
            self._capture.close()
