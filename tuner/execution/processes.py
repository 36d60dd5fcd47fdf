"""Finds and ends an actor's processes, also those that outlive it in a session of their own."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import psutil

MARKER_VARIABLE = "TUNER_ACTOR"
_MAX_SOCKET_PATH = 103  # on macOS; Linux allows 107
# From a shutdown, a closed terminal, or a batch system whose time is nearly up.
SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def scratch_folder(marker: str) -> str:
    """Where an actor keeps its copies of code, data and checkpoints."""
    return os.path.join(tempfile.gettempdir(), f"tuner-{marker}")


def short_temp_folder(length: int, wanted: str | None = None) -> str:
    """A temporary folder whose path leaves `length` bytes within the limit for a Unix socket's path."""
    folders = (wanted or tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")
    fitting = (each for each in folders if len(os.fsencode(each)) + length <= _MAX_SOCKET_PATH)
    return next((each for each in fitting if each == wanted or os.access(each, os.W_OK)), folders[0])


def capture_path(marker: str) -> str:
    return f"{scratch_folder(marker)}.out"


def restore_sigterm() -> None:
    """Ray's handler would raise SystemExit in the user's code, which would look like its own doing."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)  # or its children could not be terminated


def run_at_death(command: list[str]) -> BinaryIO:
    """Leave a shell that runs the command once this process has died, however it dies.

    A line written to the returned pipe dismisses it. It is orphaned on purpose: Ray kills a worker's children.
    """
    watched, held = os.pipe()
    pipe = open(held, "wb", buffering=0)  # noqa: SIM115
    os.register_at_fork(after_in_child=pipe.close)
    shell = ["/bin/sh", "-c", 'exec 3<&0; (read -r line <&3 || exec "$@") &', "tuner-guard", *command]
    subprocess.run(shell, stdin=watched, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    os.close(watched)
    return pipe


def guard_actor(marker: str, descriptor: int) -> None:
    """Ray does not notice an actor's death while a fork holds its sockets, and the driver may be dead too."""
    run_at_death([sys.executable, __file__, marker, str(descriptor)])


@contextmanager
def killed_if_orphaned(pids: list[int]) -> Iterator[None]:
    """Kill these if this process dies inside the block. A negative number names a process group."""
    pipe = run_at_death(["/bin/sh", "-c", 'kill -9 "$@"', "kill", *map(str, pids)])
    try:
        yield
    finally:
        with suppress(OSError), pipe:
            pipe.write(b"\n")


@contextmanager
def not_outliving(processes: list[psutil.Process]) -> Iterator[None]:
    """Kill these when the block ends, or if this process dies inside it."""
    try:
        with killed_if_orphaned([process.pid for process in processes]):
            yield
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def clear_after(marker: str, descriptor: int) -> None:
    """Remove from this node what is left of an actor."""
    _kill_marked(marker, descriptor)
    shutil.rmtree(scratch_folder(marker), ignore_errors=True)
    with suppress(OSError):
        os.unlink(capture_path(marker))


def unsent_output_and_clear(marker: str, descriptor: int, offset: int) -> bytes:
    """`clear_after` for a dead actor on another node. Gives what it printed but did not live to send."""
    output = b""
    with suppress(OSError), open(capture_path(marker), "rb") as file:
        file.seek(offset)
        output = file.read()
    clear_after(marker, descriptor)
    return output


def kill_descendants(marker: str, descriptor: int) -> None:
    """Called by the worker itself, which can also see children that have dropped every mark."""
    _kill_all_children()
    clear_after(marker, descriptor)


def kill_children() -> None:
    """End and reap this process's children, and theirs. It costs little when there are none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                _kill_all_children()
                os.wait()


def _kill_all_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def _kill_marked(marker: str, descriptor: int) -> None:
    """Kill every other process that descends from the actor with this marker.

    A program that it started has the marker in its environment, or prints to the actor's output file. A fork
    shows only the environment that the actor began with, but holds that file under the actor's descriptor.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and (
                any(_writes_to_capture(process.pid, each, marker) for each in (descriptor, 1, 2))
                or process.environ().get(MARKER_VARIABLE) == marker
            ):
                process.kill()


def _writes_to_capture(pid: int, descriptor: int, marker: str) -> bool:
    """The driver holds the file too, perhaps under the same number, but only to read it."""
    link = f"/proc/{pid}/fd/{descriptor}"
    try:
        return marker in os.readlink(link) and bool(os.lstat(link).st_mode & stat.S_IWUSR)
    except OSError:
        return False


if __name__ == "__main__":
    _kill_marked(sys.argv[1], int(sys.argv[2]))
    shutil.rmtree(scratch_folder(sys.argv[1]), ignore_errors=True)
