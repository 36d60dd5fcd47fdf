"""Hyperparameter tuning on Ray that never loses your work."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tuner.version import __version__

if TYPE_CHECKING:
    from tuner import schedulers, search
    from tuner.analysis import Analysis, load
    from tuner.analysis import Analysis as ExperimentAnalysis
    from tuner.engine.ask_tell import Study
    from tuner.errors import TunerError
    from tuner.execution.command.command import Command
    from tuner.execution.session import get_checkpoint, get_context, report
    from tuner.execution.trainable import Trainable, with_parameters, with_resources
    from tuner.launch import run
    from tuner.model.checkpoint import Checkpoint
    from tuner.model.hooks import Callback, Stopper
    from tuner.model.trial import Trial
    from tuner.space.constructors import (
        choice,
        grid_search,
        lograndint,
        loguniform,
        ordinal,
        qlograndint,
        qloguniform,
        qrandint,
        qrandn,
        quniform,
        randint,
        randn,
        sample_from,
        uniform,
    )  # fmt: skip

# Each name is imported when it is first used, so that `import tuner` costs almost nothing.
_HOMES = {
    "analysis": "Analysis load",
    "engine.ask_tell": "Study",
    "errors": "TunerError",
    "execution.command.command": "Command",
    "execution.session": "get_checkpoint get_context report",
    "execution.trainable": "Trainable with_parameters with_resources",
    "launch": "run",
    "model.checkpoint": "Checkpoint",
    "model.hooks": "Callback Stopper",
    "model.trial": "Trial",
    "space.constructors": "choice grid_search lograndint loguniform ordinal qlograndint qloguniform qrandint "
    "qrandn quniform randint randn sample_from uniform",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
_ALIASES = {"ExperimentAnalysis": "Analysis"}
_SUBPACKAGES = ("schedulers", "search")

__all__ = [
    "Analysis", "Callback", "Checkpoint", "Command", "ExperimentAnalysis", "Stopper", "Study", "Trainable", "Trial",
    "TunerError", "__version__", "choice", "get_checkpoint", "get_context", "grid_search", "load",
    "lograndint", "loguniform", "ordinal", "qlograndint", "qloguniform", "qrandint", "qrandn", "quniform",
    "randint", "randn", "report", "run", "sample_from", "schedulers", "search", "uniform",
    "with_parameters", "with_resources",
]  # fmt: skip

if not TYPE_CHECKING:  # or type checkers would accept any misspelt name

    def __getattr__(name: str) -> Any:
        real_name = _ALIASES.get(name, name)
        if name in _SUBPACKAGES:
            return importlib.import_module(f"tuner.{name}")
        if real_name not in _MODULE_OF:
            raise AttributeError(f"module 'tuner' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"tuner.{_MODULE_OF[real_name]}"), real_name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
