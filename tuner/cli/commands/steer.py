"""`tuner stop`, `tuner add` and `tuner set`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tuner import text
from tuner.cli import yaml_reader
from tuner.cli.output import say
from tuner.diagnostics.commands import Commands
from tuner.errors import InputError
from tuner.storage.locations import store_at
from tuner.study.requests import send


def stop(directory: str, trials: Sequence[str]) -> None:
    store = store_at(directory)
    send(store, stop=list(trials))
    if trials:
        say(f"Stopped {', '.join(trials)}.")
    else:
        say(f"The experiment is stopping. To go on: {Commands(store.read_manifest(), store.location).resume()}")


def add(directory: str, assignments: Sequence[str]) -> None:
    store = store_at(directory)
    config = nested(values_of(assignments), store.read_manifest().space)
    send(store, add=config)
    say(f"It will try {text.pairs(config)} next.")


def set_limits(directory: str, assignments: Sequence[str]) -> None:
    send(store_at(directory), set=(limits := values_of(assignments)))
    say(f"It now has {text.pairs(limits)}.")


def values_of(assignments: Sequence[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{assignment}: write KEY=VALUE, as in lr=0.01.")
        try:
            values[key.strip()] = yaml_reader.parse(value).value
        except InputError as error:
            raise InputError(f"{assignment}: {error}") from None
    return values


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
