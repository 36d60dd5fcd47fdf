"""`tuner.report()` inside a Python command: it asks the trial that started the command, over a socket."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any

from tuner.errors import TunerError
from tuner.execution.context import TrialContext
from tuner.execution.metrics import plain_result
from tuner.model.checkpoint import Checkpoint, OfferedCheckpoint
from tuner.model.resources import Resources
from tuner.storage.checkpoints import as_directory


class CommandSession:
    def __init__(self, socket_path: str) -> None:
        self._path = socket_path
        self._lock = threading.Lock()
        facts = self._ask({"want": "context"})
        self._metrics: list[str] = facts.pop("metrics")
        self.context = TrialContext(**{**facts, "_resources": Resources(tuple(facts["_resources"]))})

    def get_checkpoint(self) -> Checkpoint | None:
        path = self._ask({"want": "checkpoint"})
        return Checkpoint(path) if path else None

    def report_from(self, site: int, metrics: Any, checkpoint: Any) -> None:
        if isinstance(checkpoint, OfferedCheckpoint):
            plain = plain_result(metrics, self._metrics)
            self._ask({"want": "offer", "site": site, "metrics": plain}, checkpoint)
            return
        with as_directory(checkpoint, os.path.dirname(self._path)) as folder:
            plain = plain_result(metrics, self._metrics)
            self._ask({"want": "report", "site": site, "metrics": plain, "checkpoint": folder})

    def _ask(self, request: dict[str, Any], offer: OfferedCheckpoint | None = None) -> Any:
        """A connection for each request, so that forks share nothing. One that is closed unanswered means stop."""
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        with self._lock, socket.socket(socket.AF_UNIX) as line, ExitStack() as files:
            if (code := line.connect_ex(self._path)) and request["want"] == "context":  # the first request
                raise TunerError(
                    f"This program cannot reach its trial at {self._path} ({os.strerror(code)}), as happens under srun "
                    "or in a container. Mount that folder there; or unset TUNER_SOCKET, and print results as JSON."
                )
            answer = _exchange(line, request)
            if offer and answer == b'"save"\n':
                answer = _exchange(line, os.path.abspath(files.enter_context(offer.as_directory())))
        if not answer:
            raise SystemExit(0)  # through `finally` blocks, past `except Exception`, and with no traceback
        return json.loads(answer)


def _exchange(line: socket.socket, message: Any) -> bytes:
    try:
        line.sendall(json.dumps(message).encode() + b"\n")
        with line.makefile("rb") as replies:
            return replies.readline()
    except OSError:
        return b""
