"""Finds and ends an actor's processes, also those that outlive it in a session of their own."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress

import psutil

MARKER_VARIABLE = "TUNER_ACTOR"


def scratch_folder(marker: str) -> str:
    """Where an actor on another node keeps its copies of code and checkpoints."""
    return os.path.join(tempfile.gettempdir(), f"tuner-{marker}")


def clear_after(marker: str, descriptor: int) -> None:
    """Remove from this node what is left of an actor."""
    _kill_marked(marker, descriptor)
    shutil.rmtree(scratch_folder(marker), ignore_errors=True)


def _kill_marked(marker: str, descriptor: int) -> None:
    """Kill every other process that descends from the actor with this marker.

    A program that it started has the marker in its environment. A fork of it does not, since the system
    shows only the environment that a program began with; but a fork still holds the actor's output file.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and (
                marker in _open_file(process.pid, descriptor) or process.environ().get(MARKER_VARIABLE) == marker
            ):
                process.kill()


def kill_descendants(marker: str, descriptor: int) -> None:
    """Called by the actor itself, which can also see children that have dropped both marks."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    clear_after(marker, descriptor)


def _open_file(pid: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""
