"""What a trial calls while it runs."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from tuner import errors
from tuner.execution.call_site import site_of_call
from tuner.execution.context import TrialContext
from tuner.model.checkpoint import Checkpoint


class Session(Protocol):
    """What this module's functions reach in a trial's own process, a rank, a worker or a command."""

    context: TrialContext

    def report_from(self, site: int, metrics: Any, checkpoint: Any) -> None:
        """Record a result. `site` stands for the place in the user's code that it comes from."""

    def get_checkpoint(self) -> Checkpoint | None: ...


current: Session | None = None  # not thread-local: a trial may report from any of its threads
is_apart_from_ray = False  # in a forked trial, which starts again in another process if it so much as asks about Ray
after_each_trial: list[Callable[[], object]] = []
after_each_rank: list[Callable[[], object]] = []  # in a rank's process, while the other ranks may still run
_disowned: WeakKeyDictionary[threading.Thread, bool] = WeakKeyDictionary()  # whether each has been told
_warned_of: set[str] = set()  # outside any trial
SOCKET_VARIABLE = "TUNER_SOCKET"  # set for a Command's program


def disown_threads(except_for: list[threading.Thread]) -> None:
    """A trial has ended, and the threads that it started must not report into the next. A pool's are lent to each."""
    for thread in threading.enumerate():
        target = getattr(thread, "_target", None)
        is_in_pool = getattr(target, "__module__", None) in ("concurrent.futures.thread", "multiprocessing.pool")
        if thread not in except_for and not is_in_pool:
            _disowned.setdefault(thread, False)


def _is_disowned() -> bool:
    if not _disowned or (thread := threading.current_thread()) not in _disowned:
        return False
    if not _disowned[thread]:
        _disowned[thread] = True
        print(f"The trial that started {thread.name} has ended, so its reports are dropped.", file=sys.stderr)
    return True


def warn(topic: str, text: str) -> None:
    """For tuner's own trainables. In a trial it reaches the driver, which gives it once a run for each topic."""
    if (warnings := getattr(current, "warnings", None)) is not None:
        warnings[topic] = text
    elif topic not in _warned_of:
        _warned_of.add(topic)
        errors.warn(text)


def active() -> Session | None:
    """The trial that this process runs; None outside one."""
    global current
    if current is None and SOCKET_VARIABLE in os.environ:
        from tuner.execution.command_session import CommandSession

        current = CommandSession(os.environ[SOCKET_VARIABLE])
    return current


def report(metrics: Mapping[str, Any] | float | None = None, checkpoint: Any = None, **more: Any) -> None:
    """Record a result, with a checkpoint if one is given. Once this returns, neither can be lost.

    `metrics` is a dict or one number, and keywords add further metrics. `checkpoint` is a `Checkpoint`, or any object
    that can be pickled.

    If the trial is to stop or pause, this does not return: it unwinds the function, past any `except Exception` but
    through `finally` blocks. At the trial's full length it does return, so that the code after the loop runs. Outside a
    trial it does nothing.
    """
    session = active()
    if session is None or _is_disowned():
        return
    if metrics is None:
        metrics = more
    elif more:
        metrics = {**metrics, **more}  # type: ignore[dict-item]
    session.report_from(site_of_call(), metrics, checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """Return the checkpoint that the trial should continue from, or None on a fresh start or outside a trial."""
    return session.get_checkpoint() if (session := active()) else None


def get_context() -> TrialContext:
    """Return facts about the running trial, such as its id, folder, seed and resources."""
    return session.context if (session := active()) else TrialContext()
