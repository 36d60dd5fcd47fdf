"""The KEY=VALUE arguments of commands. Each value is read as YAML."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tuner.cli import yaml_reader
from tuner.cli.output import say_warning
from tuner.cli.yaml_space import with_domains
from tuner.errors import InputError, KeyPath, brief, closest, dotted

PLUGIN_SETTINGS = ("search_alg", "scheduler", "callbacks")


def values_of(assignments: Sequence[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        with _parsed(assignment, example="lr=0.01") as (key, value):
            values[key] = value
    return values


def baseline_of(assignments: Sequence[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        with _parsed(assignment, example="lr=0.001", flag="--baseline ") as (key, value):
            values[key] = with_domains(value, ("baseline", key))
    return values


def apply_overrides(data: dict[Any, Any], overrides: Sequence[str]) -> list[KeyPath]:
    """Apply each `a.b=value` to the data, and return the paths that changed."""
    paths = []
    for override in overrides:
        with _parsed(override, example="config.lr=0.01", flag="--set ") as (key, value):
            paths.append(_assign(data, key, value, ()))
    return paths


def nested(values: dict[str, Any], space: dict[str, Any]) -> dict[str, Any]:
    """`a.b` and `a/b` are the key b in a, unless the space has a key that is spelt so."""
    config: dict[str, Any] = {}
    for key, value in values.items():
        node, known = config, space
        rest = key if key in space or "config" in space else re.sub(r"^config[./]", "", key)
        while rest not in known and len(parts := re.split("[./]", rest, maxsplit=1)) == 2:
            head, rest = parts
            node, known = node.setdefault(head, {}), known[head] if isinstance(known.get(head), dict) else {}
            if not isinstance(node, dict):
                raise InputError(f"{key}: {head} has been given as a whole too. Give one or the other.")
        node[rest] = value
    return config


@contextmanager
def _parsed(assignment: str, example: str, flag: str = "") -> Iterator[tuple[str, Any]]:
    """Gives the key and the value. An error, also one from the block, quotes the argument."""
    key, equals, text = assignment.partition("=")
    try:
        if not equals or not key.strip():
            raise InputError(f"write KEY=VALUE, as in {flag}{example}.")
        yield key.strip(), yaml_reader.parse(text).value
    except InputError as error:
        raise InputError(f"{flag}{assignment}: {error}") from None


def _assign(container: Any, key: str, value: Any, path: KeyPath) -> KeyPath:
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
        say_warning(f"--set adds {dotted((*path, head))}. Did you mean {guess!r}?")
    name, rest = names.get(head, head), key[len(head) + 1 :]
    if not rest:
        container[name] = value
        return (*path, name)
    inner = container[name] if fits else None
    if inner is None or (isinstance(inner, str) and not path and name in PLUGIN_SETTINGS):
        inner = {} if inner is None else {"type": inner}
    if not isinstance(inner, dict | list):
        raise InputError(f"{dotted((*path, name))} is {brief(inner)}, which has no keys. Set it as a whole.")
    container[name] = copy.copy(inner)
    return _assign(container[name], rest, value, (*path, name))
