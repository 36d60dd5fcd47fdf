"""`extend()`: finished trials trained further from their checkpoints, within their own experiment."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.results import Results
from tuner.errors import InputError
from tuner.launch import Outcome, conclude, launch
from tuner.rerun_configs import Configs, with_values
from tuner.settings.fields import given_settings
from tuner.space.reachable import domains_within
from tuner.storage.locations import store_at
from tuner.study.extensions import ExtensionRequest, Trials

_OF_THE_SEARCH = (
    "metric", "mode", "scope", "num_samples", "search_alg", "scheduler", "name", "storage_path", "local_dir", "resume",
    "allow_changes", "resume_errored", "restart_errored", "seed", "points_to_evaluate", "warm_start", "constraint",
    "repeats",
)  # fmt: skip


def extend(
    path: str | os.PathLike[str],
    trainable: Callable[..., Any] | str | None = None,
    *,
    trials: Trials = None,
    top: int | None = None,
    config: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Analysis:
    """Train finished or stopped trials further from their checkpoints, and return the experiment's `Analysis`.

    By default this extends the best trial; `trials` names others, and `top` takes that many of the best configs. The
    scheduler does not stop them. `config` replaces values in their configs, such as the number of epochs, and `stop`
    may say how far to train. Other `settings` are those of `run()`, and hold for this call only.

    If the configs hold objects, such as classes, give the search's whole `config` again, with the new values in it.
    """
    request = ExtensionRequest(trials, top, config)
    if domains_within(config):
        configs = Configs(Results.load(path), config)
        if configs.by_name and not configs.has_new_domain:
            request = ExtensionRequest(trials, top, with_values({}, configs.given), configs.by_name)
    return conclude(launch_extension(path, request, {"trainable": trainable, **settings}))


def launch_extension(path: str | os.PathLike[str], request: ExtensionRequest, keywords: Mapping[str, Any]) -> Outcome:
    for name in given_settings(keywords).keys() & _OF_THE_SEARCH:
        raise InputError("is about the search, and extend runs no search. Leave it out.", (name,))
    folder, name = os.path.split(store_at(path).location)
    return launch({**keywords, "storage_path": folder, "name": name, "resume": True}, os.getcwd(), extension=request)
