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
    """A trial as an object. tuner calls `step` until the trial ends, and saves it whenever it needs to."""

    config: dict[str, Any]
    iteration = 0  # steps completed, including those before a restart

    def __init__(self, config: dict[str, Any] | None = None, **parameters: Any) -> None:
        self.config = {} if config is None else config
        self.setup(self.config, **parameters)

    def setup(self, config: dict[str, Any]) -> None:
        """Build the model. What `with_parameters` was given arrives as further keywords."""

    def step(self) -> dict[str, Any]:
        """Train a little, and return the metrics. `{"done": True}` among them ends the trial."""
        raise NotImplementedError

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write files into the directory, or return a dict."""
        raise NotImplementedError

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Gets the dict that `save_checkpoint` returned, or else the directory."""
        raise NotImplementedError

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on a new config and return True, to be spared a new `setup` in a warm process."""
        return False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> ResourceSpec | None:
        """What a trial with this config needs, where the experiment does not say."""
        return None

    def cleanup(self) -> None:
        """Release what `setup` took."""

    def _wants_checkpoint(self) -> bool:
        """Asked after each step. A class that defines it is saved without any setting: then, and at its end."""
        return False

    def get_config(self) -> dict[str, Any]:
        return self.config

    @property
    def training_iteration(self) -> int:
        return self.iteration

    @property
    def trial_id(self) -> str:
        return get_context().get_trial_id()

    @property
    def trial_name(self) -> str:
        return get_context().get_trial_name()

    @property
    def trial_resources(self) -> Resources:
        return get_context().get_trial_resources()

    @property
    def logdir(self) -> str:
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
    """Let this process give a trainable by that name."""
    bound(trainable)  # refuses what cannot be a trainable
    _REGISTERED[name] = trainable


def registered(name: str) -> Any:
    if name in _REGISTERED:
        return _REGISTERED[name]
    guess = next((each for each in _REGISTERED if closest(name, [each.lower()])), None)
    fix = f"Did you mean {guess!r}?" if guess else "Write file.py:name or module:name, as in train.py:train."
    raise InputError(f"{name!r} does not name code. {fix}")


def with_parameters(trainable: Callable[..., Any], /, **parameters: Any) -> BoundTrainable:
    """Pass keywords to a function, or to a class's `setup`. Large arrays are shipped once, copy-on-write."""
    inner = bound(trainable)
    return dataclasses.replace(inner, parameters={**inner.parameters, **parameters})


def with_resources(
    trainable: Callable[..., Any], resources: ResourceSpec | Callable[[dict[str, Any]], ResourceSpec]
) -> BoundTrainable:
    """Say what each trial needs: as for `resources_per_trial`, or a function of the config that gives it."""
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
