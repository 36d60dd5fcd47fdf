"""Ray's older experiment files: `name: {run: ..., env: ..., stop: ..., config: ...}`, perhaps several."""

from __future__ import annotations

from typing import Any

from tuner.cli.yaml_reader import Node
from tuner.errors import InputError, did_you_mean

RENAMED = {"run": "trainable", "repeat": "num_samples", "trial_resources": "resources_per_trial"}
_BUILT_IN: dict[str, str] = {}
_WHAT_TO_RUN = {"run", "trainable", "command"}


def names_experiments(top: dict[Any, Any]) -> bool:
    """Whether the top-level keys are the names of experiments, and not settings."""
    holders = [key for key, value in top.items() if isinstance(value, dict) and _WHAT_TO_RUN & value.keys()]
    return not _WHAT_TO_RUN & top.keys() and any(key not in ("config", "metric_patterns") for key in holders)


def modernised(experiment: Node) -> Node:
    """With today's keys. Each keeps its line, for errors."""
    children = dict(experiment.children)
    if (run := children.get("run")) and isinstance(run.value, str) and ":" not in run.value:
        if run.value.upper() not in _BUILT_IN:
            hint = f"It is not built in. {did_you_mean(run.value, _BUILT_IN)} " if _BUILT_IN else ""
            raise InputError(f"{run.value!r} names no code. {hint}Write your own as file.py:name.", ("run",))
        children["run"] = Node(_BUILT_IN[run.value.upper()], run.line)
    for old, new in RENAMED.items():
        if old in children:
            if new in children:
                raise InputError(f"is an older name for {new}, and both are given. Remove one.", (old,))
            children[new] = children.pop(old)
    if env := children.pop("env", None):
        config = children.get("config") or Node(None, env.line)
        if "env" in config.children:
            raise InputError("is also given under config. Remove one.", ("env",))
        if isinstance(config.value, dict | None):  # anything else is refused later
            children["config"] = Node.of_mapping({"env": env, **config.children}, config.line)
    return Node.of_mapping(children, experiment.line)
