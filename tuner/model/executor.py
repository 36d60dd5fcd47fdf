"""The contract between the runner and whatever runs trials."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from tuner.model.resources import Resources

CLEANUP_LIMIT_S = 15.0  # how long a stopped trial may spend in `finally` blocks and `cleanup()`


@dataclass(eq=False)
class Job:
    """One attempt at a trial: from its start or a checkpoint, until it ends, pauses or fails."""

    trial: int
    attempt: int
    config: dict[str, Any]
    seed: int
    resources: Resources
    name: str | None = None
    iteration: int = 0
    total_s: float = 0.0
    checkpoint: str | None = None
    offer: Offer | None = None


class Offer(NamedTuple):
    """What a define-by-run trial answers from, for the names that its config lacks."""

    units: dict[str, float]  # where in its range each is to lie
    seed: int  # for any other name


class Ask(NamedTuple):
    name: str
    value: Any
    distribution: dict[str, Any]


class Prune(NamedTuple):
    """A define-by-run trial gives itself up."""

    why: str


class Report(NamedTuple):
    iteration: int
    metrics: dict[str, Any]
    step_s: float
    total_s: float
    checkpoint: str | None = None  # its key in the store; it is synced already
    on_request: bool = False  # the checkpoint answers Reply.SAVE
    source: str | None = None  # the directory that the checkpoint was copied from
    call_site: int | None = None  # where in its code a function reported; None if the trial runs nothing after this
    is_looping: bool = False  # it has reported from that place before
    offers_checkpoint: bool = False  # the trial will answer Reply.SAVE, and is to be saved at its end
    is_temporary: bool = False  # the checkpoint may go once a later one has replaced it
    warnings: tuple[tuple[str, str], ...] = ()  # each with its topic


class Reply(Enum):
    CONTINUE = 1
    SAVE = 2  # send this report again, with a checkpoint
    PAUSE = 3
    STOP = 4


class FailureSource(Enum):
    TRIAL = 1
    WORKER = 2  # its worker could not serve it: run it again, at no cost to max_failures
    STORAGE = 3  # a disk is full or cannot be written: no trial can go on
    CHECKPOINT = 4  # the one that it was to start from is damaged: go back to the one before
    NODE = 5  # its machine went away: as WORKER, but fewer times, since the trial may be the cause
    MEMORY = 6  # it may have run out of memory: as TRIAL, unless its executor can give it fewer neighbours


class Failure(NamedTuple):
    summary: str  # one line
    details: str  # the traceback, as text
    source: FailureSource = FailureSource.TRIAL


class Listener(Protocol):
    """The runner, as an executor sees it. It is called only from inside `wait` and `retire_all`."""

    def on_import(self, job: Job) -> None:
        """Its worker has begun to import the user's code."""

    def on_begin(self, job: Job) -> None: ...

    def on_report(self, job: Job, report: Report) -> Reply: ...

    def on_ask(self, job: Job, ask: Ask) -> Reply: ...

    def on_prune(self, job: Job, prune: Prune) -> Reply: ...

    def may_go_on(self, job: Job) -> bool:
        """Lets deadlines pass while a job keeps `wait` from returning."""

    def on_output(self, job: Job, text: str) -> None: ...

    def on_waiting(self, job: Job) -> None:
        """None of the user's code runs for it now: it needs another worker, or its files are being sent."""

    def on_draining(self, job: Job) -> None:
        """Its node is about to go."""

    def on_exit(self, job: Job, failure: Failure | None) -> None:
        """Exactly once for each job."""

    def on_warning(self, text: str) -> None: ...


Message = Report | Ask | Prune  # from a trial, which waits for the reply


def reply_to(message: Message, job: Job, listener: Listener) -> Reply:
    if isinstance(message, Report):
        return listener.on_report(job, message)
    return listener.on_ask(job, message) if isinstance(message, Ask) else listener.on_prune(job, message)


class Executor(Protocol):
    """Owns the processes that run jobs."""

    is_concurrent: bool  # whether trials run while the runner does something else
    gpus: float  # how many it could give to trials

    def has_room(self) -> bool:
        """Whether a job started now would not have to queue."""

    def expect(self, count: int, resources: Resources | None) -> None:
        """So many more jobs would start if there were room. `resources` is None where it depends on the config."""

    def start(self, job: Job) -> None: ...

    def abort(self, job: Job) -> None:
        """Unwind a job without waiting for its next report, and kill it if it does not comply."""

    def wait(self, timeout_s: float, listener: Listener) -> None:
        """Block until something happens, and tell the listener of everything that has."""

    def wake(self, interrupt: bool = False) -> None:
        """Make `wait` return. Safe in threads and signal handlers; `interrupt` says that it is the latter."""

    def retire_all(self) -> None:
        """With no job left, let every process end in its own time, within a limit."""

    def close(self) -> None:
        """End every process at once."""
