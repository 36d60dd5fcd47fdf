"""The experiments of a YAML file as keywords for `run()`, with errors that give the file and the line."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tuner.cli import ray_tune_form, yaml_reader
from tuner.cli.assignments import PLUGIN_SETTINGS, apply_overrides
from tuner.cli.other_formats import refuse_other_formats
from tuner.cli.wandb_sweep.sweep import Sweep, is_sweep
from tuner.cli.yaml_reader import Node, YamlError
from tuner.cli.yaml_space import with_domains
from tuner.common.validators import checked
from tuner.errors import InputError, KeyPath, brief
from tuner.execution.command.command import split
from tuner.execution.command.wandb_agent.macros import AGENT
from tuner.execution.import_by_name import anchored
from tuner.execution.trainable import BUILT_IN
from tuner.settings.fields import check_names
from tuner.settings.ray_tune_keywords import translated

_CODE_SETTINGS = ("trainable", "optuna_objective", "stop", "constraint", "trial_name_creator")


def experiments_in(path: str) -> list[FileExperiment]:
    root = read_file(path)
    if is_sweep(root.value):
        return [sweep_experiment(path, root)]
    try:
        refuse_other_formats(root.value)
    except InputError as error:
        raise InputError(f"{path}:{root.line_of(error.path)}: {error.message}") from None
    if not ray_tune_form.names_experiments(root.value):
        return [FileExperiment(path, root, None)]
    return [FileExperiment(path, _without_anchor_holders(node), key) for key, node in root.children.items()]


def sweep_experiment(path: str, root: Node) -> FileExperiment:
    sweep = Sweep(path, root)
    return FileExperiment(path, sweep.experiment, None, os.getcwd(), sweep.warnings)


def read_file(path: str) -> Node:
    try:
        with open(path, "rb") as file:
            root = yaml_reader.parse(yaml_reader.decode(file.read(yaml_reader.MAX_BYTES + 1)))
    except OSError as error:
        fix = "To go on with an experiment's folder, use `tuner resume`." if os.path.isdir(path) else "Check the path."
        raise InputError(f"{path}: {error.strerror}. {fix}") from None
    except YamlError as error:
        raise InputError(f"{path}:{error.line}: {error}") from None
    if not isinstance(root.value, dict):
        found = "is empty" if root.value is None else f"holds {brief(root.value)}"
        raise InputError(f"{path}:{root.line}: the file {found}. Write settings, as in `trainable: train.py:train`.")
    return _without_anchor_holders(root)


def _without_anchor_holders(node: Node) -> Node:
    if not isinstance(node.value, dict):
        return node
    children = {key: each for key, each in node.children.items() if not str(key).startswith(("x-", "_", ".", "$"))}
    return Node.of_mapping(children, node.line)


class FileExperiment:
    def __init__(self, path: str, node: Node, name: Any, folder: str = "", warnings: Sequence[str] = ()) -> None:
        """Its code is found relative to `folder`, which is the file's own unless given."""
        self._folder, self.warnings = folder or os.path.dirname(os.path.abspath(path)), warnings
        self.path, self.name = path, None if name is None else str(name)
        self._node, self._from_flags = node, list[KeyPath]()
        with self.errors_located():
            if not isinstance(node.value, dict):
                raise InputError("is beside named experiments, but is not one. Indent it under each.", (name,))
            self._node = ray_tune_form.modernised(node)

    @property
    def data(self) -> dict[Any, Any]:
        return self._node.value

    def settings(self, overrides: Sequence[str], flags: Mapping[str, Any]) -> dict[str, Any]:
        data = {**({"name": self.name} if self.name else {}), **self._node.value}
        self._from_flags = [*apply_overrides(data, overrides), *((name,) for name in flags)]
        if "storage_path" in flags:
            data.pop("local_dir", None)
        return {**settings_from(data, self._folder), **flags}

    @contextmanager
    def errors_located(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not error.path:
                raise
            if any(error.path[: len(path)] == path for path in self._from_flags):
                raise InputError(f"On the command line, {error}") from None
            raise InputError(f"{self.path}:{self._node.line_of(error.path) or self._node.line}: {error}") from None


def settings_from(data: Mapping[Any, Any], folder: str) -> dict[str, Any]:
    """Domains are built, and files that hold code are found relative to `folder`."""
    check_names(data := translated(data))
    settings = dict(data)
    for name, value in data.items():
        if name == "config":
            settings[name] = with_domains(value, (name,))
            if str(data.get("trainable")).removeprefix("tuner.rl:") in BUILT_IN and isinstance(value, dict):
                for key in ("env", "preprocess", "network"):
                    if ".py:" in str(value.get(key)) and isinstance(value[key], str):
                        settings[name][key] = anchored(value[key], folder)
        elif name == "command" and value is not None:
            settings[name] = _with_script_anchored(checked(name, split, value), folder)
        elif name in _CODE_SETTINGS and isinstance(value, str) and (":" in value or name != "trainable"):
            settings[name] = checked(name, lambda reference: anchored(reference, folder), value)
        elif name in PLUGIN_SETTINGS:
            settings[name] = checked(name, lambda spec: _anchored_spec(spec, folder), with_domains(value, (name,)))
    return settings


def _with_script_anchored(words: list[str], folder: str) -> list[str]:
    """The script is the first word that names a file in `folder`. Other paths are the script's own business."""
    for index, word in enumerate(words):
        is_on_path = index == (words[0] == AGENT) and os.sep not in word and shutil.which(word)
        if not os.path.isabs(word) and not is_on_path and os.path.isfile(path := os.path.join(folder, word)):
            return [*words[:index], os.path.normpath(path), *words[index + 1 :]]
    return words


def _anchored_spec(spec: Any, folder: str) -> Any:
    if isinstance(spec, list):
        return [_anchored_spec(item, folder) for item in spec]
    if isinstance(spec, dict) and "type" in spec:
        return {k: _anchored_spec(v, folder) if k == "type" or isinstance(v, dict) else v for k, v in spec.items()}
    return anchored(spec, folder) if isinstance(spec, str) and ":" in spec else spec
