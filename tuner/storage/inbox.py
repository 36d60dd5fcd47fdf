"""Requests to a running experiment, a file each. Its one writer acts on them, and journals those it accepts.

A request is renamed when it is taken, so the sender and the writer cannot both have it. Whether it was applied
is then settled by the journal alone.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.storage.disk import writing

INBOX = "inbox"
_MAX_BYTES = 2**20
SENT, TAKEN, REFUSED = ".sent", ".taken", ".refused"


def new_name() -> str:
    return f"{time.time_ns():x}-{os.urandom(4).hex()}"


def request_in(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(data) if len(data) <= _MAX_BYTES else None
    return None


class Inbox:
    poll_s = 0.05  # how often a sender looks

    def __init__(self, root: str) -> None:
        self._folder = Path(root, INBOX)

    def send(self, request: dict[str, Any]) -> str:
        """Gives its id. Ids sort by time."""
        name = new_name()
        with writing(str(self._folder)):
            with suppress(FileExistsError):
                self._folder.mkdir()
                shutil.copymode(self._folder.parent, self._folder)  # the writer may be another user of the folder
            draft = self._folder / f"{name}.new"
            draft.write_text(json.dumps(request))
            draft.rename(self._path(name, SENT))
        return name

    def is_open(self, name: str) -> bool:
        return self._path(name, SENT).exists() or self._path(name, TAKEN).exists()

    def is_in_doubt(self, name: str) -> bool:
        """Whether a writer that is gone may have applied it in lines that this machine cannot see."""
        return False

    def withdraw(self, name: str) -> bool:
        """False if it has been taken."""
        try:
            self._path(name, SENT).unlink()
        except FileNotFoundError:
            return False
        return True

    def refusal(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            reason = self._path(name, REFUSED).read_text(errors="replace")
            self._path(name, REFUSED).unlink()
            return reason
        return None

    def take(self) -> Iterator[tuple[str, Any]]:
        """For the writer. A request that cannot be read comes as None."""
        for name in sorted(path.stem for path in self._folder.glob(f"*{SENT}")):
            try:
                taken = self._path(name, SENT).rename(self._path(name, TAKEN))
            except OSError:
                continue
            request = None
            with suppress(OSError):
                request = request_in(taken.read_bytes()) if 0 < taken.stat().st_size <= _MAX_BYTES else None
            yield name, request

    def close(self, name: str, refusal: str | None = None) -> None:
        with suppress(OSError):
            if refusal is not None:
                self._path(name, REFUSED).write_text(refusal, errors="replace")
            self._path(name, TAKEN).unlink()

    def clear(self) -> None:
        """A new writer does not act on what was meant for the one before."""
        for path in self._folder.glob("*"):
            with suppress(OSError):
                path.unlink()

    def _path(self, name: str, state: str) -> Path:
        return self._folder / f"{name}{state}"
