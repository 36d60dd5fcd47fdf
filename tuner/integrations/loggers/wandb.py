"""A Weights & Biases run for each trial, all in one group."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tuner.analysis.results import Results
from tuner.common.seeds import derived_seed
from tuner.errors import InputError, TunerError, brief, did_you_mean, needs_package
from tuner.integrations.loggers.async_logger import AsyncLogger, Entry, TrialSnapshot
from tuner.model.objective import show_value
from tuner.storage.locations import store_at

_MODES = ("online", "offline", "disabled")
_MAX_OPEN = 100  # each open run holds files and threads, and thousands of trials may be paused
_WRITER = os.path.join(os.path.dirname(__file__), "wandb_writer.py")
# By its path, which spares it the import of tuner; and not as a script, where this file would hide the library.
_RUN_WRITER = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
# These variables describe a run or a sweep of the user's own.
_NOT_INHERITED = re.compile(r"WANDB_(SERVICE|RUN_ID|NAME|CONFIG_PATHS|FORK_FROM|RESUME.*|SWEEP.*|LAUNCH.*)")


class WandbCallback(AsyncLogger):
    """Logs a Weights & Biases run for each trial, all in one group.

    `project` and `group` default to W&B's environment variables, and then to the name of the experiment. `mode` is
    "online", "offline" or "disabled".

    The logger calls `wandb` in a process of its own, because the library keeps one current run for a whole process. In
    the driver, a script or an inline trial that calls `wandb.init` would be given the logger's runs.
    """

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        tags: Sequence[str] | None = None,
        mode: str | None = None,
    ) -> None:
        with needs_package("wandb"):
            found = importlib.util.find_spec("wandb")
            if found is None or found.origin is None:  # a folder of runs has that name too
                raise ModuleNotFoundError("No module named 'wandb'")
        if mode is not None and mode not in _MODES:
            raise InputError(f"{brief(mode)} is not known. {did_you_mean(mode, _MODES)}", ("mode",))
        if tags is not None and not isinstance(tags, list | tuple):
            raise InputError(f"must be a list of names, got {brief(tags)}.", ("tags",))
        texts = {"project": project, "entity": entity, "group": group, "mode": mode}
        self._options: dict[str, Any] = {name: str(text) for name, text in texts.items() if text is not None}
        self._options.update({"tags": [str(tag) for tag in tags]} if tags else {})
        self._spec = {"type": "wandb", **self._options}
        self._process: subprocess.Popen[str] | None = None

    def _connect(self, results: Results) -> set[str]:
        name, folder = os.path.basename(results.location), store_at(results.location).logger_folder("wandb")
        options = {
            "project": os.environ.get("WANDB_PROJECT") or re.sub(r"[/\\#?%:]", "_", name)[:128],
            "entity": os.environ.get("WANDB_ENTITY") or None,
            "group": os.environ.get("WANDB_RUN_GROUP") or name,
            **self._options,
        }
        self._open: set[str] = set()
        self._waiting: dict[str, tuple[TrialSnapshot, list[Entry]]] = {}  # for room among the open runs
        self._log_path = os.path.join(folder, "logger.log")
        os.makedirs(folder, exist_ok=True)
        environment = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
        with open(self._log_path, "ab") as log:
            # With no terminal it cannot ask for a login, and Ctrl-C leaves it to end the runs.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _RUN_WRITER, _WRITER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={
                    "WANDB_ERROR_REPORTING": "false",
                    **environment,
                    "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                },
                text=True,
                start_new_session=True,
            )
        destination = derived_seed(options["project"], options["entity"] or "", options["group"])
        return set(self._call("connect", folder, f"{destination:08x}", options))

    def _begin(self, trial: TrialSnapshot, entries: list[Entry]) -> None:
        self._waiting[trial.trial_id] = trial, entries
        if trial.trial_id in self._open or len(self._open) < _MAX_OPEN:
            self._open_run(trial.trial_id)

    def _append(self, trial_id: str, entry: Entry) -> None:
        if trial_id in self._waiting:
            self._waiting[trial_id][1].append(entry)
        else:
            self._call("log", trial_id, [entry])

    def _finish(self, trial: TrialSnapshot) -> None:
        summary = {"stop_detail": trial.detail, **(trial.best.values if trial.best else {})}
        self._close_run(trial.trial_id, "failed" if trial.has_failed else "finished", summary)
        if self._waiting and len(self._open) < _MAX_OPEN:
            self._open_run(next(iter(self._waiting)))

    def _disconnect(self, results: Results) -> None:
        for trial_id in [*self._open, *self._waiting]:
            self._close_run(trial_id, "interrupted", {})
            self._note_progress()
        self._call("flush")

    def _release(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError):
                process.communicate("null\n")  # a fork of the driver may hold the pipe open

    def _open_run(self, trial_id: str) -> None:
        trial, entries = self._waiting.pop(trial_id)
        self._open.add(trial_id)
        self._call("begin", trial_id, trial.name, trial.config, trial.started)
        self._call("log", trial_id, entries)

    def _close_run(self, trial_id: str, outcome: str, summary: dict[str, Any]) -> None:
        if trial_id in self._waiting:
            self._open_run(trial_id)
        self._open.remove(trial_id)
        self._call("finish", trial_id, outcome, summary)

    def _call(self, *request: Any) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request, default=show_value, skipkeys=True), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise TunerError(f"the process that writes to W&B has ended. Its output is in {self._log_path}")
        problem, answer = json.loads(line)
        if problem:
            raise TunerError(problem)
        return answer
