"""An experiment's YAML file as keywords for `run()`, with errors that give the file and the line."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from tuner.cli import yaml_reader
from tuner.cli.yaml_reader import YamlError
from tuner.cli.yaml_space import with_domains
from tuner.engine.checks import within
from tuner.engine.settings import check_names
from tuner.errors import InputError, Path, brief, closest, dotted
from tuner.execution.code import anchored
from tuner.progress.text import printable

_CODE_SETTINGS = ("trainable", "stop", "constraint")
_PLUGIN_SETTINGS = ("search_alg", "scheduler", "callbacks")


class ExperimentFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._from_flags: list[Path] = []
        try:
            with open(path, "rb") as file:
                data = file.read(yaml_reader.MAX_BYTES + 1)
        except OSError as error:
            fix = (
                "To go on with an experiment's folder, use `tuner resume`."
                if os.path.isdir(path)
                else "Check the path."
            )
            raise InputError(f"{path}: {error.strerror}. {fix}") from None
        with self.errors_located():
            self._root = yaml_reader.parse(yaml_reader.decode(data))
        if not isinstance(self._root.value, dict):
            found = "is empty" if self._root.value is None else f"holds {brief(self._root.value)}"
            raise InputError(
                f"{path}:{self._root.line}: the file {found}. Write settings, as in `trainable: train.py:train`."
            )

    def settings(self, overrides: Sequence[str], flags: Mapping[str, Any]) -> dict[str, Any]:
        data = dict(self._root.value)
        self._from_flags = [*apply_overrides(data, overrides), *((name,) for name in flags)]
        # Keys like these only hold anchors for the rest of the file.
        data = {key: value for key, value in data.items() if not str(key).startswith(("x-", "_", "."))}
        if "storage_path" in flags:
            data.pop("local_dir", None)
        return {**settings_from(data, os.path.dirname(os.path.abspath(self.path))), **flags}

    @contextmanager
    def errors_located(self) -> Iterator[None]:
        try:
            yield
        except YamlError as error:
            raise InputError(f"{self.path}:{error.line}: {error}") from None
        except InputError as error:
            if not error.path:
                raise
            if any(error.path[: len(path)] == path for path in self._from_flags):
                raise InputError(f"On the command line, {error}") from None
            raise InputError(f"{self.path}:{self._root.line_of(error.path) or 1}: {error}") from None


def settings_from(data: Mapping[Any, Any], folder: str) -> dict[str, Any]:
    """Domains are built, and files that hold code are found relative to `folder`."""
    check_names(data)
    settings = dict(data)
    for name, value in data.items():
        if name == "config":
            settings[name] = with_domains(value, (name,))
        elif name in _CODE_SETTINGS and isinstance(value, str):
            settings[name] = within(name, lambda reference: anchored(reference, folder), value)
        elif name in _PLUGIN_SETTINGS:
            settings[name] = within(name, lambda spec: _anchored_spec(spec, folder), with_domains(value, (name,)))
    return settings


def _anchored_spec(spec: Any, folder: str) -> Any:
    if isinstance(spec, list):
        return [_anchored_spec(item, folder) for item in spec]
    if isinstance(spec, dict) and "type" in spec:
        return {k: _anchored_spec(v, folder) if k == "type" or isinstance(v, dict) else v for k, v in spec.items()}
    return anchored(spec, folder) if isinstance(spec, str) and ":" in spec else spec


def apply_overrides(data: dict[Any, Any], overrides: Sequence[str]) -> list[Path]:
    """Apply each `a.b=value` to the data, and return the paths that changed."""
    paths = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {override}: write KEY=VALUE, as in --set config.lr=0.01.")
        try:
            paths.append(_assign(data, key.strip(), yaml_reader.parse(text).value, ()))
        except InputError as error:
            raise InputError(f"--set {override}: {error}") from None
    return paths


def _assign(container: Any, key: str, value: Any, path: Path) -> Path:
    """A key in the file may hold a dot itself. Containers are copied, since an alias may share them."""
    names = {str(name): name for name in (range(len(container)) if isinstance(container, list) else container)}
    fits = [name for name in names if key == name or key.startswith(f"{name}.")]
    if len(fits) > 1:  # a plain value has no keys, so it cannot be meant
        fits = [name for name in fits if key == name or isinstance(container[names[name]], dict | list)] or fits
    if len(fits) > 1:
        raise InputError(f"this is ambiguous, as the file has both {fits[0]!r} and {fits[1]!r}. Edit the file instead.")
    if not fits and isinstance(container, list):
        raise InputError(f"{dotted(path)} is a list. Give an index from 0 to {len(container) - 1}.")
    head = fits[0] if fits else key.partition(".")[0]
    if not fits and path[:1] == ("config",) and (guess := closest(head, names, 0.75)):
        click.echo(printable(f"Warning: --set adds {dotted((*path, head))}. Did you mean {guess!r}?"), err=True)
    name, rest = names.get(head, head), key[len(head) + 1 :]
    if not rest:
        container[name] = value
        return (*path, name)
    inner = container[name] if fits else None
    if inner is None or (isinstance(inner, str) and not path and name in _PLUGIN_SETTINGS):
        inner = {} if inner is None else {"type": inner}
    if not isinstance(inner, dict | list):
        raise InputError(f"{dotted((*path, name))} is {brief(inner)}, which has no keys. Set it as a whole.")
    container[name] = copy.copy(inner)
    return _assign(container[name], rest, value, (*path, name))
