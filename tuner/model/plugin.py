"""What searchers and schedulers have in common."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, TypeVar

from tuner.errors import UnknownArgumentError, did_you_mean
from tuner.model.events import TrialEvent
from tuner.model.objective import Objective

P = TypeVar("P", bound="Plugin")


class Plugin:
    """Its constructor's arguments are recorded, and its state is rebuilt by replay, so it is never pickled."""

    metric: str | Sequence[str] | None = None
    mode: str | Sequence[str] | None = None
    objective = Objective()  #: The experiment's metrics and modes. It is set before `setup`.
    #: How many configs a searcher will be asked for, or how many trials a scheduler will get. It is set before `setup`.
    budget: int | None = None
    needs_metric = False  #: Whether it works only in an experiment that has a metric.
    multi_objective = True  #: Whether it can work with several metrics.

    _call: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
    _in_use = False

    def __new__(cls: type[P], *args: Any, **kwargs: Any) -> P:
        parameters = inspect.signature(cls.__init__).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in kwargs:
                if name not in parameters:
                    hint = "Give it as config." if name == "space" else did_you_mean(name, list(parameters)[1:])
                    raise UnknownArgumentError(f"{cls.__name__} has no such argument. {hint}", (name,))
        plugin = super().__new__(cls)
        plugin._call = (args, kwargs)
        return plugin

    def __init__(self, metric: str | Sequence[str] | None = None, mode: str | Sequence[str] | None = None) -> None:
        self.metric, self.mode = metric, mode

    def observe(self, event: TrialEvent) -> None:
        """Learn from an event about a trial.

        Only this method may change what later calls return, because a resume rebuilds the state by replaying the
        events.
        """


def arguments_of(plugin: Plugin) -> dict[str, Any]:
    """Its constructor's arguments by name, defaults included."""
    args, kwargs = plugin._call
    signature = inspect.signature(type(plugin).__init__)
    bound = signature.bind(plugin, *args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(value)
        elif kind is not inspect.Parameter.VAR_POSITIONAL or value:
            arguments[name] = value
    return arguments


def fresh_instance(plugin: P) -> P:
    """An instance with no state: the plug-in itself the first time, and then a new one with the same arguments."""
    if plugin._in_use:
        args, kwargs = plugin._call
        plugin = type(plugin)(*args, **kwargs)
    plugin._in_use = True
    return plugin
