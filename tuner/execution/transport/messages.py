"""What the driver and a worker tell each other, beside the jobs, results and replies of `model/executor.py`."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

from tuner.model.executor import Failure, Reply, Report


class Hello(NamedTuple):
    node: str
    capture: str | None  # the file of its output, if the driver's node has it
    capture_descriptor: int


class Welcome(NamedTuple):
    """The driver's environment, which only a worker on the driver's own node is given."""

    environment: dict[str, str]
    changed: frozenset[str]  # the names that the script has set


class Ready(NamedTuple):
    """It has imported the user's code."""


class Output(NamedTuple):
    data: bytes
    offset: int  # how much of the capture file has now been sent


class Unwinding(NamedTuple):
    """An abort has reached Python code, so the trial deserves time to clean up."""


class Storing(NamedTuple):
    """The user's code has ended, and its files are being sent. That may take any time."""


class Exit(NamedTuple):
    failure: Failure | None = None
    is_declined: bool = False  # the job has not begun, and needs another process
    is_reusable: bool = True  # the worker can take another job


class CannotFork(NamedTuple):
    """This experiment's trials need an actor each."""

    why: str


class Abort(NamedTuple):
    pass


class Retire(NamedTuple):
    pass


def encode(message: Any) -> bytes:
    # Pickling a class by name costs more than all the rest, so the commonest messages go without one.
    kind = type(message)
    return pickle.dumps(message.value if kind is Reply else tuple(message) if kind is Report else message, 5)


def decode(data: bytes) -> Any:
    message = pickle.loads(data)
    kind = type(message)
    return Reply(message) if kind is int else Report._make(message) if kind is tuple else message
