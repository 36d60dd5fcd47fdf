"""The trials' `output.log` and `error.txt`. New text waits in the spool, and is then added to the object."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.threads import Tasks
from tuner.storage.bucket.transfers import files_in

# An object is written whole, so the pause grows with the log's age. That keeps the bytes sent near linear.
_LEAST_S, _MOST_S, _SHARE_OF_AGE = 2.0, 600.0, 0.1
_SENDING = ".sending"


@dataclass
class _Log:
    began: float
    due: float
    is_sending: bool = False


class Logs:
    def __init__(self, bucket: Bucket, spool: str) -> None:
        self._bucket, self._folder = bucket, os.path.join(spool, "logs")
        self._began: dict[str, float] = {}  # of those whose trials have not ended
        self._unsent: dict[str, _Log] = {}
        self._lock = threading.Lock()
        self.tasks = Tasks(16)
        for name in files_in(self._folder):  # left by a driver that was killed
            self._unsent[name.removesuffix(_SENDING).replace("+", "/")] = _Log(0.0, 0.0)

    def append(self, key: str, text: str) -> None:
        with self._lock, suppress(OSError):  # if the disk is full, the journal will say so
            if key not in self._unsent:
                os.makedirs(self._folder, exist_ok=True)
                began = self._began.setdefault(key, time.monotonic())
                self._unsent[key] = _Log(began, _next_time(began))
            with open(self._path_of(key), "a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def end(self, key: str) -> None:
        self._began.pop(key, None)
        if log := self._unsent.get(key):
            log.began, log.due = time.monotonic(), 0.0

    def send_due(self, everything: bool = False) -> bool:
        """Gives whether any text is still unsent."""
        with self._lock:
            now = time.monotonic()
            due = [key for key, log in self._unsent.items() if not log.is_sending and (everything or log.due <= now)]
            for key in due:
                self._unsent[key].is_sending = True
        for key in due:
            self.tasks.add(partial(self._send, key))
        return bool(self._unsent)

    def _send(self, key: str) -> None:
        path, log = self._path_of(key), self._unsent[key]
        sending = Path(path + _SENDING)
        with self._lock, suppress(FileNotFoundError):
            if not (was_cut_off := sending.exists()):
                os.rename(path, sending)
        text = sending.read_bytes() if sending.exists() else b""
        while text:  # on a condition, so that no other writer's text is lost
            found = self._bucket.get(key, is_bulk=True)
            if found and was_cut_off and found.data.endswith(text):
                break
            if self._bucket.put_if(key, found.data + text if found else text, found.version if found else None):
                break
        sending.unlink(missing_ok=True)
        with self._lock:
            log.is_sending, log.due = False, _next_time(log.began)
            if not os.path.exists(path):
                del self._unsent[key]

    def _path_of(self, key: str) -> str:
        return os.path.join(self._folder, key.replace("/", "+"))


def _next_time(began: float) -> float:
    now = time.monotonic()
    return now + min(max(_LEAST_S, _SHARE_OF_AGE * (now - began)), _MOST_S)
