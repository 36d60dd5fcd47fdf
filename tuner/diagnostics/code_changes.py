"""Warns when the user's code or data is not what earlier trials ran with."""

from __future__ import annotations

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tuner.diagnostics.runtime import Advice
from tuner.execution.command import project_copy
from tuner.execution.command.command import Command
from tuner.execution.project_files import too_large
from tuner.execution.script import snapshot
from tuner.execution.script.fingerprint import Fingerprint, differences
from tuner.execution.script.own_code import file_of
from tuner.model.state import ExperimentState
from tuner.settings.experiment import Experiment

_FILES_A_CALL = 25
_MAX_NAMED = 8


class CodeWatch:
    """Fingerprints this run's code and data, compares that with the last run's, and watches the files for edits."""

    def __init__(self, experiment: Experiment, state: ExperimentState) -> None:
        self.fingerprint: dict[str, Any] = {}
        self._state, self._earlier = state, state.fingerprint
        self._watched: deque[tuple[str, str, Callable[[], bool]]] = deque()
        self._stamps: dict[str, object] = {}
        trainable = experiment.trainable
        if trainable is None or getattr(trainable.target, "__module__", None) == "tuner.simulation":
            return
        self._is_command = isinstance(trainable.target, Command)
        self._is_inline = experiment.settings.executor == "inline"
        kept = {} if self._is_command or self._is_inline else dict(snapshot.latest)
        snapshot.latest.clear()
        taken = Fingerprint(trainable, experiment.objects.by_place, kept)
        self.fingerprint, self._kept = taken.as_json(), {*kept, taken.script}
        self._watched.extend(taken.edit_tests())
        self._copied = dict(project_copy.latest) if self._is_command else {}
        project_copy.latest.clear()
        for path, data in self._copied.items():
            if path not in taken.paths.values():
                self._watched.append((os.path.relpath(path), path, functools.partial(_differs, path, data)))

    def since_last_run(self) -> Iterator[Advice]:
        changed = differences(self._earlier, self.fingerprint)
        if changed and (trials := self._started_trials()):
            more = f" and {len(changed) - _MAX_NAMED} more" if changed[_MAX_NAMED:] else ""
            yield Advice(
                "changed code",
                f"Changed since the last run began: {', '.join(changed[:_MAX_NAMED])}{more}. {trials} started with an "
                "older version, and what runs from now on uses the new one, so results may not be comparable. "
                "To keep them apart, start an experiment under another name.",
            )

    def since_start(self) -> Iterator[Advice]:
        """Each call looks at a few files in turn, and reads only those whose time or size has changed."""
        for _ in range(min(len(self._watched), _FILES_A_CALL)):
            name, path, is_edited = entry = self._watched.popleft()
            stamp = _stamp(path)
            if self._stamps.get(path, ()) != stamp and is_edited():
                yield Advice(f"edited {path}", f"{name} was changed during the run. {self._consequence(path)}")
            else:
                self._stamps[path] = stamp
                self._watched.append(entry)

    def _consequence(self, path: str) -> str:
        if not self._is_command and path in self._kept:
            return "Trials go on with the version from the run's start. A resume would use the new one."
        if self._is_inline and not self._is_command:
            if path in map(file_of, list(sys.modules.values())):
                return (
                    "Trials go on with the version that this process has imported. A new process would use the new one."
                )
            return "It has not been imported yet, so a trial that imports it gets the new version."
        trials = self._started_trials()
        before = f" {trials} had started when this was noticed." if trials else ""
        if path in self._copied:
            return (
                "Trials that start from now on use the new version on nodes that see this folder, and the version from "
                f"the run's start on the others, so results may not be comparable.{before} To give all nodes the new "
                "one, stop the run and resume it."
            )
        who = "Each trial" if self._is_command else "It is beyond the snapshot's limits, so each worker"
        return f"{who} that starts from now on runs the new version, and results may not be comparable.{before}"

    def _started_trials(self) -> str:
        started = [trial.trial_id for trial in self._state.trials if trial.attempts]
        if len(started) < 2:
            return "".join(f"Trial {each}" for each in started)
        return f"Trials {started[0]} {'and' if len(started) == 2 else 'to'} {started[-1]}"


def values_left_out(reasons: Mapping[str, str]) -> Iterator[str]:
    for name, reason in reasons.items():
        yield (
            f"The script has set {name}, but that value cannot be sent to the workers ({reason}), so trials see what "
            "importing the module gives. Set it inside the trial."
        )


def files_left_out(project: project_copy.ProjectCopy | None) -> Iterator[str]:
    if project and project.over_limit:
        yield (
            f"A node that does not see {project.launch_dir} runs the command in a copy. That leaves out "
            f"{too_large(project.over_limit, project_copy.MAX_BYTES)}"
        )


def _differs(path: str, data: bytes) -> bool:
    return not project_copy.file_holds(path, data)


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
