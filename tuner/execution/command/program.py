"""A running program and its process group."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
import tty
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from tuner.errors import TunerError
from tuner.execution.command.output import Lines
from tuner.execution.command.tracebacks import ExceptionFinder
from tuner.execution.processes import MARKER_VARIABLE, killed_if_orphaned

_PATIENCE_S = 5.0  # after it is asked to end, and again after SIGTERM
_POLL_S = 0.05  # nothing signals that a process group has emptied
_CHECK_INTERVAL_S = 0.25
_LINES_KEPT = 30
_CHARACTERS_KEPT = 500  # of each line


class Program:
    """Its output is passed on to this process's, and each line to `on_line`."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], on_line: Callable[[str], None]):
        self.selector = selectors.DefaultSelector()  # each key's data is what to call when it can be read
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._on_line = on_line
        self._streams: dict[int, Lines] = {}
        self._finders: dict[Lines, ExceptionFinder] = {}  # standard output's first
        (stdout, its_stdout), (stderr, its_stderr) = _terminal(), os.pipe()
        for descriptor, name in ((stdout, "stdout"), (stderr, "stderr")):
            os.set_blocking(descriptor, False)
            self._streams[descriptor] = lines = Lines()
            self._finders[lines] = ExceptionFinder()
            self.selector.register(descriptor, selectors.EVENT_READ, partial(self._read, descriptor, name))
        try:
            self._process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=its_stdout, stderr=its_stderr, env=environment,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            self._release()
            raise TunerError(f"cannot run {arguments[0]}: {error.strerror}. {_fix_for(error)}") from None
        finally:
            os.close(its_stdout)
            os.close(its_stderr)
        self._guard = ExitStack()
        if MARKER_VARIABLE not in os.environ:  # an actor has a guard of its own
            self._guard.enter_context(killed_if_orphaned([-self._process.pid]))
        # Its own children may keep its output open, so the end of that does not tell when it has exited.
        self._exited, signal_exit = os.pipe()
        self.selector.register(self._exited, selectors.EVENT_READ, lambda: self.selector.unregister(self._exited))
        threading.Thread(target=self._close_on_exit, args=[signal_exit], daemon=True).start()

    @property
    def exception(self) -> str | None:
        """That of the Python traceback near the end of its output, if there is one."""
        return next((finder.exception for finder in reversed(self._finders.values()) if finder.exception), None)

    def run(self, check: Callable[[], None]) -> int:
        """Serve it until it exits, and give its exit code. `check` is called often, and may raise."""
        while self._process.returncode is None:
            self.serve(_CHECK_INTERVAL_S)
            check()
        self.serve_what_is_ready()
        # A process substitution, such as `> >(tee log)`, may be a moment behind.
        self._serve_until(lambda: not self._streams, 0.5)
        self._signal(signal.SIGKILL)
        self.serve_what_is_ready()
        for lines in self._streams.values():
            self._take(lines, "\n")
        return self._process.returncode

    def serve(self, timeout_s: float | None) -> bool:
        ready = self.selector.select(timeout_s)
        for key, _ in ready:
            if key.fd in self.selector.get_map():
                key.data()
        return bool(ready)

    def serve_what_is_ready(self) -> None:
        for _ in range(100):  # more than a pipe holds, but a program that never stops printing must not block this
            if not self.serve(0):
                return

    def end(self, was_asked: bool) -> None:
        """End the whole group. What it prints meanwhile is passed on, but is no result."""
        self._on_line = lambda line: None
        try:
            if was_asked:
                self._serve_until(lambda: self._process.returncode is not None, _PATIENCE_S)
            if self._process.returncode is None:
                self._signal(signal.SIGTERM)
                self._serve_until(lambda: not self._has_members(), _PATIENCE_S)
            self.serve_what_is_ready()
        finally:
            self._signal(signal.SIGKILL)
            self._guard.close()
            self._process.wait()
            self._release()
            os.close(self._exited)

    def _close_on_exit(self, descriptor: int) -> None:
        self._process.wait()
        os.close(descriptor)

    def _serve_until(self, is_done: Callable[[], bool], limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        while not is_done() and (left := deadline - time.monotonic()) > 0:
            self.serve(min(left, _POLL_S))

    def _has_members(self) -> bool:
        """Zombies do not count: nothing may be there to reap them."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _read(self, descriptor: int, stream: str) -> None:
        try:
            data = os.read(descriptor, 65536)
        except BlockingIOError:  # an earlier handler of this round has read it
            return
        except OSError:  # how a terminal says that its other end is closed
            data = b""
        lines = self._streams[descriptor]
        text = lines.decode(data)
        with suppress(OSError, ValueError):
            print(text, end="", file=getattr(sys, stream), flush=True)
        if not data:
            self.selector.unregister(descriptor)
            del self._streams[descriptor]
            os.close(descriptor)
        self._take(lines, text if data else f"{text}\n")

    def _take(self, lines: Lines, text: str) -> None:
        for line in filter(None, list(lines.completed_by(text))):
            self._finders[lines].take(line[:_CHARACTERS_KEPT])
            self.last_lines.append(line.lstrip()[:_CHARACTERS_KEPT])
            self._on_line(line.lstrip())

    def _release(self) -> None:
        self.selector.close()
        for descriptor in self._streams:
            os.close(descriptor)


def _terminal() -> tuple[int, int]:
    """Most languages hold back what they print to a pipe, and a result that comes late stops nothing."""
    try:
        ours, its = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(its)
    return ours, its


def _fix_for(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "Check its path and its #! line, on every node."
    return "Make it executable and give it a #! line, or put its interpreter first, as in `sh train.sh`."
