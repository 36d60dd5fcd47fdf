"""Ends a trial's process as a script ends. Python's own exit would take far longer, and Ray's does none of this."""

from __future__ import annotations

import atexit
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_STEP_S = 7.0  # for a trial's threads to end, and again for its exit handlers
# Not the abstract classes themselves, whose caches every fork would fill anew.
_FILE_BASES = (io.BufferedIOBase.__mro__[1], io.TextIOBase.__mro__[1])
_COMPRESSORS = ("gzip", "bz2", "lzma")  # their files are whole only once they are closed


def finish_as_a_script_would(inherited_files: Iterable[io.IOBase] = ()) -> None:
    """Wait for the threads, run the exit handlers and flush the files."""

    def give_up(number: int, frame: Any) -> None:
        raise TimeoutError(f"The trial has ended, and its process did not within {_STEP_S:g} s.")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, _STEP_S, _STEP_S)
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except TimeoutError as error:
        print(error, "Its threads are ended.", file=sys.stderr)
    atexit._run_exitfuncs()
    signal.setitimer(signal.ITIMER_REAL, 0)
    files = files_among(gc.get_objects())
    flush(files)
    for file in (each for each in files if type(each).__module__ in _COMPRESSORS):
        with suppress(Exception):
            file.close()
    flush([*files, *inherited_files])


def files_among(objects: list[Any]) -> list[io.IOBase]:
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _FILE_BASES)}
    return [each for each in objects if type(each) in kinds] if kinds else []


def flush(files: list[io.IOBase]) -> None:
    for file in files:
        with suppress(Exception):
            file.flush()
