"""`tuner stop`, `tuner add` and `tuner set`."""

from __future__ import annotations

from collections.abc import Sequence

from tuner import text
from tuner.cli.assignments import nested, values_of
from tuner.cli.output import say
from tuner.diagnostics.commands import Commands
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
