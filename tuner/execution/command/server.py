"""The trial's side of a command: it passes the program's results on, and answers its calls to tuner."""

from __future__ import annotations

import json
import os
import selectors
import shlex
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from re import Pattern
from typing import Any

from tuner.errors import TunerError
from tuner.execution import session
from tuner.execution.call_site import LineSites
from tuner.execution.command import project_copy
from tuner.execution.command.arguments import as_text
from tuner.execution.command.output import CHECKPOINT_FIELD, result_in, text_before_result
from tuner.execution.command.program import Program
from tuner.execution.command.saved_folders import SavedFolders
from tuner.execution.command.wandb_agent.environment import agent_environment
from tuner.execution.command.wandb_agent.logged import LoggedValues
from tuner.execution.command.wandb_agent.offline_runs import offline_runs_in, replay
from tuner.execution.processes import short_temp_folder
from tuner.execution.trial.attempt import Attempt, TrialStopped
from tuner.execution.trial.failures import OutOfMemoryError
from tuner.model.checkpoint import Checkpoint, OfferedCheckpoint

_MAX_VARIABLE_BYTES = 100_000  # Linux refuses a variable of over 128 KiB
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell passes the first on
_LOGGING_SITE = 1  # every step that is logged to wandb counts as a step of one loop
_SUMMARY_COUNTS = (
    "The line {line!r} is worded unlike the command's other results, but matches metric_patterns too. So it counts as "
    "a result, and as the trial's last value if no other follows. If that is not meant, make the pattern narrower."
)


class CommandTrial:
    """Runs the program once. Its results come from its output, its `tuner.report()` calls or what it logs to W&B."""

    def __init__(self, attempt: Attempt, patterns: Mapping[str, Pattern[str]], is_wandb: bool) -> None:
        self._attempt, self._patterns, self._is_wandb = attempt, patterns, is_wandb
        self._logged = LoggedValues(attempt.metrics, lambda result: self._report(_LOGGING_SITE, result, None))
        self._sites = LineSites()
        self._link: _CheckpointLink | None = None
        self._is_waiting = False  # in `tuner.report()`, for its answer

    def run(
        self, arguments_with: Callable[[str], list[str]], config: dict[str, Any], environment: Mapping[str, str]
    ) -> None:
        """`arguments_with` is given the path of the config's file."""
        context = self._attempt.context
        earlier_runs = offline_runs_in(context.get_trial_dir()) if self._is_wandb else []
        temp_folder = short_temp_folder(len("/tuner-12345678/socket"))
        with (
            tempfile.TemporaryDirectory(prefix="tuner-", dir=temp_folder) as scratch,
            socket.socket(socket.AF_UNIX) as self._server,
            closing(SavedFolders(context.get_trial_dir())) as self._saved,
        ):
            self._server.bind(os.path.join(scratch, "socket"))
            self._server.listen()
            variables = {**environment, **self._variables(config, scratch)}
            if self._is_wandb:
                variables = agent_environment(variables, config, context, scratch)
            arguments = arguments_with(variables["TUNER_CONFIG_FILE"])
            self._program = program = Program(arguments, variables, self._on_line)
            program.selector.register(self._server, selectors.EVENT_READ, self._on_call)
            try:
                code = program.run(self._attempt.check_deadlines)
                self._note_loading()
            finally:
                self._stop_listening()
                program.end(was_asked=self._is_waiting)
        if code:
            with suppress(TrialStopped):  # the error is what the user has to hear of
                self._logged.commit()
            # When tuner kills a program, `run` raises and gives no code. So this was the kernel, or a person.
            error = OutOfMemoryError if code in _KILLED else TunerError
            raise error(_exit_message(code, arguments, program.last_lines, program.exception))
        if self._is_wandb:
            self._report_last_logged(
                [run for run in offline_runs_in(context.get_trial_dir()) if run not in earlier_runs]
            )

    def _report_last_logged(self, offline_runs: list[str]) -> None:
        for run in () if self._logged.has_heard else offline_runs:  # a script that resets PYTHONPATH loses the hook
            replay(run, self._logged)
        self._logged.commit()
        if closing := self._logged.closing_result():
            self._attempt.report_from(None, {**closing, "done": True}, None)

    def _variables(self, config: dict[str, Any], scratch: str) -> dict[str, str]:
        context, text = self._attempt.context, as_text(config)
        variables = {
            session.SOCKET_VARIABLE: self._server.getsockname(),
            "TUNER_TRIAL_ID": context.get_trial_id(),
            "TUNER_TRIAL_DIR": context.get_trial_dir(),
            "TUNER_SAVE_DIR": self._saved.path,
            "TUNER_SEED": str(context.get_seed()),
            "TUNER_CONFIG_FILE": os.path.join(scratch, "config.json"),
        }
        with open(variables["TUNER_CONFIG_FILE"], "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
        if len(text) * (1 if text.isascii() else 4) < _MAX_VARIABLE_BYTES:  # UTF-8 takes up to 4 bytes a character
            variables["TUNER_CONFIG"] = text
        if saved := self._attempt.peek_checkpoint():
            self._link = _CheckpointLink(saved.path, os.path.join(scratch, "checkpoint"))
            variables["TUNER_CHECKPOINT"] = self._link.path
        return variables

    def _on_line(self, line: str) -> None:
        if self._is_wandb and not self._patterns:  # what it prints may repeat what it logs
            return
        metrics = result_in(line, self._patterns)
        name = metrics.pop(CHECKPOINT_FIELD, None)
        has_checkpoint = name is not None and name != ""
        if metrics:
            site = self._sites.site(metrics, text_before_result(line, self._patterns))
            if self._sites.is_summary and metrics.keys() & self._attempt.metrics:
                session.warn("summary line", _SUMMARY_COUNTS.format(line=line[:200]))
            self._report(site, metrics, self._saved.take(str(name)) if has_checkpoint else None)
        elif has_checkpoint:
            raise TunerError(
                f"A line names a checkpoint, but holds no result. Print {CHECKPOINT_FIELD} on the line of the result "
                f"that it belongs to.\nIts last output:\n  {line[:200]}"
            )

    def _report(self, site: int, metrics: dict[str, Any], checkpoint: Any) -> None:
        self._note_loading()
        self._attempt.report_from(site, metrics, checkpoint)

    def _note_loading(self) -> None:
        """If the program has read its checkpoint, tell the attempt, which would otherwise count from 0 again."""
        if self._link and self._link.was_used():
            self._attempt.get_checkpoint()
            self._link = None

    def _on_call(self) -> None:
        connection, _ = self._server.accept()
        with connection, connection.makefile("rb") as requests:
            line = requests.readline()
            if line.endswith(b"\n"):  # or else the caller has died
                self._is_waiting = True
                self._serve_earlier_output()
                answer = self._answer(json.loads(line), lambda: nullcontext(_ask_to_save(connection, requests)))
                self._is_waiting = False
                with suppress(OSError):
                    connection.sendall(json.dumps(answer).encode() + b"\n")

    def _serve_earlier_output(self) -> None:
        key = self._program.selector.unregister(self._server)
        try:
            self._program.serve_what_is_ready()
        finally:
            self._program.selector.register(self._server, key.events, key.data)

    def _answer(self, request: dict[str, Any], save: Callable[[], Any]) -> Any:
        if request["want"] == "offer":
            return self._report(request["site"], request["metrics"], OfferedCheckpoint(save))
        if request["want"] == "report":
            folder = request["checkpoint"]
            return self._report(request["site"], request["metrics"], folder and Checkpoint.from_directory(folder))
        if request["want"] == "wandb":
            return getattr(self._logged, request["call"])(**request["arguments"])
        if request["want"] == "checkpoint":
            saved = self._attempt.get_checkpoint()
            return saved and saved.path
        context = self._attempt.context
        return {**vars(context), "_resources": context.get_trial_resources().bundles, "metrics": self._attempt.metrics}

    def _stop_listening(self) -> None:
        self._program.selector.unregister(self._server)
        self._server.close()


def _ask_to_save(connection: socket.socket, replies: Any) -> str:
    """The folder that the program has written its offered checkpoint to."""
    with suppress(OSError, ValueError):
        connection.sendall(b'"save"\n')
        return json.loads(replies.readline())
    raise TunerError("The command failed while it saved a checkpoint. See its output.")


class _CheckpointLink:
    """A link to the checkpoint. Its access time tells whether the program went on from there or started over."""

    def __init__(self, target: str, path: str) -> None:
        self._link = path
        self.path = os.path.join(path, os.curdir)  # so that `cp -r` copies the files, and not the link
        os.symlink(target, path)
        self._reset()
        os.stat(path)
        if self.was_used():  # or else this filesystem keeps no access times, and the program has to be trusted
            self._reset()
        else:
            os.utime(path, follow_symlinks=False)

    def was_used(self) -> bool:
        return os.lstat(self._link).st_atime > 0

    def _reset(self) -> None:
        os.utime(self._link, (0, 1), follow_symlinks=False)


def _exit_message(code: int, arguments: Sequence[str], last_lines: Sequence[str], exception: str | None) -> str:
    how = f"exited with code {code}" if code > 0 else f"was killed: {signal.strsignal(-code)}"
    cause = f": {exception or last_lines[-1]}" if last_lines and code > 0 else ""
    if code in _KILLED:
        cause += ", perhaps for lack of memory"
    where = f"{project_copy.installed.note_for_error()}\n" if project_copy.installed else ""
    output = "".join(f"\n  {line}" for line in last_lines)
    return f"the command {how}{cause}\nIt was: {shlex.join(arguments)}\n{where}Its last output:{output or ' none'}"
