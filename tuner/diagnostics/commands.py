"""The command that resumes, extends or reruns an experiment: in the shell if its folder names all that this needs."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tuner.common.values import placeholder_in
from tuner.errors import KeyPath
from tuner.settings.stored import FROM_SCRIPT, NOT_IN_A_RERUN, NOT_IN_AN_EXTENSION, OPTIONAL_CODE, unnamed_settings
from tuner.space.domains import Domain
from tuner.space.foreign import in_yaml
from tuner.space.reachable import domains_within
from tuner.space.tree import children
from tuner.storage.locations import is_uri
from tuner.storage.manifest import MANIFEST_FILE, Manifest


class Instruction(NamedTuple):
    """How the user can do something."""

    command: str  # to paste as it is; empty if there is none
    note: str = ""  # a sentence: what the names in a line of Python stand for, or what to do without a command

    def __str__(self) -> str:
        return f"{self.command}  # {self.note}" if self.command and self.note else self.command or self.note


_NO_FOLDER = Instruction("", "That needs a folder: give the Study a path.")


class Commands:
    """Reads the manifest only, so it runs none of the user's code."""

    def __init__(self, manifest: Manifest, location: str) -> None:
        self._location = location
        self._trainable = str(manifest.settings.get("trainable") or "")
        self.is_study = not (self._trainable or manifest.settings.get("command"))
        self._unnamed = unnamed_settings(manifest)
        self._has_folder = is_uri(location) or os.path.exists(os.path.join(location, MANIFEST_FILE))

    def shell(self, verb: str, *words: str) -> Instruction:
        return Instruction(shlex.join(["tuner", verb, self._location, *words])) if self._has_folder else _NO_FOLDER

    def resume(self, *, errored: bool = False) -> Instruction:
        if errored and self.is_study:
            return Instruction("", "A Study does not retry a trial: give its config to study.add().")
        if self.is_study or self._unnamed:
            return self._resume_in_python({"resume_errored": "True"} if errored else {})
        return self.shell("resume", *(["--errored"] if errored else []))

    def resume_with(self, path: KeyPath, value: Domain, settings: Mapping[str, float]) -> Instruction | None:
        """Go on with another value at a place in the space. None if no one line can say so."""
        if not (self.is_study or self._unnamed):
            if _holds_tuple(value):  # YAML would make it a list
                return None
            words = ["--set", f"config.{'.'.join(map(str, path))}={in_yaml(value)}"]
            for name, limit in settings.items():
                words += ["--num-samples", str(limit)] if name == "num_samples" else ["--set", f"{name}={limit}"]
            return self.shell("resume", *words)
        if domains_within(value.arguments) or placeholder_in(value.arguments) or any(type(key) is int for key in path):
            return None
        keywords = {"config": _edited("config", path, f"tuner.{value!r}"), "allow_changes": "True"}
        return self._resume_in_python({**keywords, **{name: repr(limit) for name, limit in settings.items()}})

    def rerun(self, top: int, seeds: int = 5) -> Instruction:
        needed = self._needed((*NOT_IN_A_RERUN, *OPTIONAL_CODE))
        if not needed:
            return self.shell("rerun", "--top", str(top), "--seeds", str(seeds))
        return self._python("rerun", [repr(self._location)], needed, {"top": str(top), "seeds": str(seeds)})

    def retrain(self, trial_id: str) -> Instruction:
        needed = self._needed((*NOT_IN_A_RERUN, *OPTIONAL_CODE))
        if not needed:
            return self.shell("rerun", trial_id)
        return self._python("rerun", [repr(self._location)], needed, {"trials": repr([trial_id])})

    def extend(self, config: Mapping[tuple[str, ...], int], stop: Mapping[str, float]) -> Instruction:
        """Of the best trial. `config` has at most one value, by its keys."""
        needed = self._needed(NOT_IN_AN_EXTENSION)
        if not needed:
            changes = [f"config.{'.'.join(path)}={value}" for path, value in config.items()]
            changes += [f"stop.{name}={limit}" for name, limit in stop.items()]
            return self.shell("extend", *(word for change in changes for word in ("--set", change)))
        keywords = {"stop": repr(dict(stop))} if stop else {}
        for path, value in config.items():
            keywords["config"] = _edited("config" if "config" in needed else "", path, repr(value))
        return self._python("extend", [repr(self._location)], needed, keywords)

    def _needed(self, unused: Iterable[str]) -> list[str]:
        needed = [name for name in self._unnamed if name not in unused]
        return ["trainable", *needed] if self.is_study else needed

    def _resume_in_python(self, keywords: dict[str, str]) -> Instruction:
        needed = list(dict.fromkeys([*self._unnamed, *keywords.keys() & {"config"}]))
        if self.is_study:
            return self._python("Study", [], needed, {**keywords, "path": repr(self._location)})
        folder, name = os.path.split(self._location)
        where = {"storage_path": repr(folder), "name": repr(name), "resume": "True"}
        return self._python("run", [], needed, {**where, **keywords})

    def _python(self, function: str, arguments: list[str], needed: list[str], keywords: dict[str, str]) -> Instruction:
        if not self._has_folder:
            return _NO_FOLDER
        names = {name: self._trainable_name() if name == "trainable" else name for name in needed}
        given = {**names, **keywords}
        if first := given.pop("config" if function == "Study" else "trainable", None):
            is_optuna = self._trainable.startswith(f"{FROM_SCRIPT}from_optuna(")
            arguments = [*arguments, f"tuner.from_optuna({first})" if is_optuna else first]
        call = f"tuner.{function}({', '.join([*arguments, *(f'{name}={value}' for name, value in given.items())])})"
        is_new = self.is_study and "trainable" in names
        own = [variable for name, variable in names.items() if not (is_new and name == "trainable")]
        parts = ["a function `train` that trains one config"] if is_new else []
        parts += [f"your script's {' and '.join(f'`{name}`' for name in own)}"] if own else []
        note = f"In Python, with {', and '.join(parts)}." if parts else "In Python."
        return Instruction(f"study = {call}" if function == "Study" else call, note)

    def _trainable_name(self) -> str:
        name = re.sub(r"^from_optuna\((.*)\)$", r"\1", self._trainable.removeprefix(FROM_SCRIPT))
        return name if name.isidentifier() and name not in ("config", "tuner", *self._unnamed) else "train"


def _holds_tuple(node: Any) -> bool:
    inner = node.arguments if isinstance(node, Domain) else [item for _, item in children(node)]
    return type(node) is tuple or any(map(_holds_tuple, inner))


def _edited(variable: str, path: KeyPath, value: str) -> str:
    """Python for a dict with that value at that place, and with the rest of `variable` if there is one."""
    if not path:
        return value
    inner = _edited(variable and f"{variable}[{path[0]!r}]", path[1:], value)
    return f"{{{variable and f'**{variable}, '}{path[0]!r}: {inner}}}"
