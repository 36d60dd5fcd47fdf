"""The things that can be tuned: a function or a `Trainable` class, with parameters and resources."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.errors import InputError, brief, closest
from tuner.execution.session import get_context
from tuner.model.resources import Resources

ResourceSpec = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Resources
BUILT_IN = {"PPO": "tuner.rl:PPO", "A3C": "tuner.rl:A3C", "ApexDQN": "tuner.rl:ApexDQN", "APEX": "tuner.rl:ApexDQN"}
_REGISTERED: dict[str, Any] = dict(BUILT_IN)


class Trainable:
    """The base class for a trainable that is written as a class.

    tuner calls `step` until the trial ends. If the class defines `save_checkpoint` and `load_checkpoint`, tuner can
    also save, pause and resume it between any two steps.
    """

    config: dict[str, Any]
    iteration = 0  # steps completed, including those before a restart

    def __init__(self, config: dict[str, Any] | None = None, **parameters: Any) -> None:
        self.config = {} if config is None else config
        self.setup(self.config, **parameters)

    def setup(self, config: dict[str, Any]) -> None:
        """Build the model. Whatever was given to `with_parameters` arrives as further keywords."""

    def step(self) -> dict[str, Any]:
        """Train for one iteration, and return a dict of metrics. `"done": True` among them ends the trial."""
        raise NotImplementedError

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Save the training state, either by writing files into `checkpoint_dir` or by returning a dict."""
        raise NotImplementedError

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Restore the training state from the dict that `save_checkpoint` returned, or else from its directory."""
        raise NotImplementedError

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Adopt a new config and return True, so that tuner can reuse this instance without another `setup`."""
        return False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> ResourceSpec | None:
        """Return the resources that a trial with this config needs. They apply where the experiment gives none."""
        return None

    def cleanup(self) -> None:
        """Release whatever `setup` acquired. tuner calls this when it is done with the instance."""

    def _wants_checkpoint(self) -> bool:
        """Asked after each step. A class that defines it is saved without any setting: then, and at its end."""
        return False

    def get_config(self) -> dict[str, Any]:
        """Return the trial's current config."""
        return self.config

    @property
    def training_iteration(self) -> int:
        """The number of steps completed, including those before a restart."""
        return self.iteration

    @property
    def trial_id(self) -> str:
        """The trial's id, such as `t00003`."""
        return get_context().get_trial_id()

    @property
    def trial_name(self) -> str:
        """The name that `trial_name_creator` gave the trial, or else its id."""
        return get_context().get_trial_name()

    @property
    def trial_resources(self) -> Resources:
        """The resources that the trial asked for."""
        return get_context().get_trial_resources()

    @property
    def logdir(self) -> str:
        """The path of a folder for the trial's own files."""
        return get_context().get_trial_dir()


@dataclasses.dataclass(frozen=True, eq=False)
class BoundTrainable:
    """A function or class, with what `with_parameters` and `with_resources` have added to it."""

    target: Callable[..., Any]
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    resources: Resources | Callable[[dict[str, Any]], ResourceSpec | None] | None = None

    def __call__(self, config: dict[str, Any]) -> Any:
        return self.target(config, **self.parameters)

    @property
    def name(self) -> str:
        target = getattr(self.target, "func", self.target)
        return str(getattr(target, "__name__", type(target).__name__)).strip("<>")

    @property
    def is_class(self) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, Trainable)

    @property
    def can_save(self) -> bool:
        """Whether a checkpoint can be had on request."""
        return self.defines("save_checkpoint") and self.defines("load_checkpoint")

    def defines(self, method: str) -> bool:
        return self.is_class and getattr(self.target, method) is not getattr(Trainable, method)


def bound(trainable: Any) -> BoundTrainable:
    if isinstance(trainable, BoundTrainable):
        return trainable
    if not callable(trainable):
        fix = "Pass its class, not an instance." if isinstance(trainable, Trainable) else "Pass it without calling it."
        raise InputError(f"a trainable is a function of the config or a Trainable class, got {brief(trainable)}. {fix}")
    is_class = isinstance(trainable, type) and issubclass(trainable, Trainable)
    subclasses = [each for each in trainable.__mro__ if each is not Trainable] if is_class else []
    has_request = any("default_resource_request" in vars(each) for each in subclasses)
    return BoundTrainable(trainable, resources=trainable.default_resource_request if has_request else None)


def register_trainable(name: str, trainable: Callable[..., Any], warn: bool = True) -> None:
    """Register a trainable, so that this process can pass its name in its place.

    `warn` is accepted for scripts written for Ray Tune, and has no effect.
    """
    bound(trainable)  # refuses what cannot be a trainable
    _REGISTERED[name] = trainable


def registered(name: str) -> Any:
    if name in _REGISTERED:
        return _REGISTERED[name]
    guess = next((each for each in _REGISTERED if closest(name, [each.lower()])), None)
    fix = f"Did you mean {guess!r}?" if guess else "Write file.py:name or module:name, as in train.py:train."
    raise InputError(f"{name!r} does not name code. {fix}")


def with_parameters(trainable: Callable[..., Any], /, **parameters: Any) -> BoundTrainable:
    """Return a trainable that passes these keywords to the function, or to the class's `setup`.

    Use it for data sets: a large array is sent to each node once, and trials share it copy-on-write.
    """
    inner = bound(trainable)
    return dataclasses.replace(inner, parameters={**inner.parameters, **parameters})


def with_resources(
    trainable: Callable[..., Any], resources: ResourceSpec | Callable[[dict[str, Any]], ResourceSpec]
) -> BoundTrainable:
    """Return a trainable whose trials reserve these resources.

    `resources` takes the same forms as `resources_per_trial`, or is a function of the config that returns one.
    """
    try:
        parsed = resources if callable(resources) else Resources.parse(resources)
    except InputError as error:
        raise error.under("resources") from None
    return dataclasses.replace(bound(trainable), resources=parsed)


def check_trainable(trainable: BoundTrainable) -> None:
    """Refuse what would fail in every trial."""
    target: Any = trainable.target
    name = trainable.name
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise InputError(f"{name} is async. Wrap it in a plain function that calls asyncio.run().")
    if isinstance(target, type) and not trainable.is_class:
        raise InputError(f"the class {name} must extend tuner.Trainable.")
    if trainable.is_class and not trainable.defines("step"):
        raise InputError(f"{name} has no step(). Define it, and return a dict of metrics from it.")
    if trainable.defines("save_checkpoint") and not trainable.can_save:
        raise InputError(f"{name} has save_checkpoint() but no load_checkpoint(). Define both.")
    takes_setup = trainable.is_class and not trainable.defines("__init__")
    try:
        signature = inspect.signature(target.setup if takes_setup else target, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*(["self", "config"] if takes_setup else ["config"]), **trainable.parameters)
    except TypeError as error:
        expected = ", ".join(["config", *trainable.parameters])
        raise InputError(
            f"{name}{'.setup' if takes_setup else ''}{signature} cannot be called with ({expected}): {error}. "
            "It gets the config as one dict; pass anything else through tuner.with_parameters()."
        ) from None
