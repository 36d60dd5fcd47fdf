"""`tuner.report()` inside a Python command: it asks the trial that started the command, over a socket."""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import Any

from tuner.execution.metrics import plain_result
from tuner.execution.session import SOCKET_VARIABLE, TrialContext
from tuner.model.checkpoint import Checkpoint
from tuner.model.resources import Resources


class CommandSession:
    def __init__(self) -> None:
        self._path = os.environ[SOCKET_VARIABLE]
        self._lock = threading.Lock()
        facts = self._ask({"want": "context"})
        self._metrics: list[str] = facts.pop("metrics")
        self.context = TrialContext(**{**facts, "_resources": Resources(tuple(facts["_resources"]))})

    def get_checkpoint(self) -> Checkpoint | None:
        path = self._ask({"want": "checkpoint"})
        return Checkpoint(path) if path else None

    def report(self, metrics: Any, checkpoint: Any) -> None:
        request = {"want": "report", "metrics": plain_result(metrics, self._metrics), "checkpoint": None}
        with ExitStack() as stack:
            if hasattr(checkpoint, "as_directory"):
                request["checkpoint"] = os.path.abspath(stack.enter_context(checkpoint.as_directory()))
            elif checkpoint is not None:
                from tuner.storage.checkpoints import put_into

                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=os.path.dirname(self._path)))
                put_into(folder, checkpoint)
                request["checkpoint"] = folder
            self._ask(request)

    def _ask(self, request: dict[str, Any]) -> Any:
        """A connection for each request, so that forks share nothing. One that is closed unanswered means stop."""
        answer = b""
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        with self._lock, suppress(OSError), socket.socket(socket.AF_UNIX) as line:
            line.connect(self._path)
            line.sendall(json.dumps(request).encode() + b"\n")
            with line.makefile("rb") as replies:
                answer = replies.readline()
        if not answer:
            raise SystemExit(0)  # through `finally` blocks, past `except Exception`, and with no traceback
        return json.loads(answer)
