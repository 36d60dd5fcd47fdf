"""An algorithm's settings: a dataclass, filled from a trial's config."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle

from tuner.common.validators import flag, real, whole
from tuner.common.values import same
from tuner.errors import InputError, brief
from tuner.execution import import_by_name
from tuner.rl.rllib_keys import with_our_keys

S = TypeVar("S", bound="AlgorithmSettings")


def number(default: float | None, lowest: float = 0, highest: float = math.inf, fixed: bool = False) -> Any:
    """A numeric setting, which must be an integer unless its default is a float. `fixed` is as for `fixed()`."""
    return dataclasses.field(default=default, metadata={"range": (lowest, highest), "fixed": fixed})


def fixed(default: Any) -> Any:
    """A setting that cannot change without building the workers and networks again."""
    return dataclasses.field(default=default, metadata={"fixed": True})


@dataclass(frozen=True)
class AlgorithmSettings:
    """The validated settings that all algorithms have. Each algorithm's subclass adds its own, and its defaults."""

    env: Any = fixed(None)
    env_config: Mapping[str, Any] | None = fixed(None)
    frame_skip: int = number(1, 1, fixed=True)
    preprocess: Any = fixed(None)
    hidden: Sequence[int] = fixed((64, 64))
    seed: int | None = fixed(None)
    num_workers: int = number(1, fixed=True)
    num_envs_per_worker: int = number(8, 1, fixed=True)
    num_cpus_per_worker: float = number(1.0, 0.001, fixed=True)
    num_cpus_for_learner: float = number(1.0, fixed=True)
    rollout_length: int = number(32, 1)
    gamma: float = number(0.99, 0, 1)
    lambda_: float = number(0.95, 0, 1)
    n_step: int = number(3, 1)
    lr: float = number(1e-3)
    grad_clip: float = number(0.5, 1e-9)
    metrics_window: int = number(100, 1)
    network: Any = fixed(None)
    network_config: Mapping[str, Any] | None = fixed(None)
    frame_stack: int | None = number(None, 1, fixed=True)
    image_size: int | None = number(None, 8, fixed=True)
    grayscale: bool = fixed(False)
    num_gpus_for_learner: float = number(0.0, fixed=True)
    num_background_envs: int = number(0, fixed=True)
    max_env_failures: int = number(10, fixed=True)
    evaluation_interval: int | None = number(None)
    evaluation_duration: int = number(10, 1)
    evaluation_max_steps: int = number(10_000, 1)
    evaluation_env_config: Mapping[str, Any] | None = fixed(None)
    is_format_1: bool = dataclasses.field(default=False, init=False)  # no key: it goes on from such a checkpoint

    @classmethod
    def of(cls: type[S], config: Mapping[str, Any], extra_keys: Collection[str] = ()) -> S:
        if isinstance(extra_keys, str):
            raise InputError(f"must be a tuple of names, as in ({extra_keys!r},).", ("extra_config_keys",))
        config = {key: value for key, value in config.items() if key not in extra_keys}
        fields = {each.name.rstrip("_"): each for each in dataclasses.fields(cls) if each.init}
        values = {}
        try:
            for name, (path, value) in with_our_keys(config, fields).items():
                try:
                    values[fields[name].name] = _checked(fields[name], value)
                except InputError as error:
                    raise error.under(*path) from None
        except InputError as error:
            raise error.under("config") from None
        if values.get("env") is None:
            raise InputError('needs an env, as in {"env": "CartPole-v1"}.', ("config",))
        return cls(**values)._completed(config)

    def _completed(self: S, config: Mapping[str, Any]) -> S:
        """With the settings that follow from others."""
        return self

    def in_format_1(self: S, is_format_1: bool) -> S:
        settings = dataclasses.replace(self)
        object.__setattr__(settings, "is_format_1", is_format_1)
        return settings

    def fixed_values(self) -> list[Any]:
        return [getattr(self, each.name) for each in dataclasses.fields(self) if each.metadata.get("fixed")]


def are_same(left: Sequence[Any], right: Sequence[Any]) -> bool:
    # A function in a config is unpickled afresh for each trial.
    return all(same(a, b) or cloudpickle.dumps(a) == cloudpickle.dumps(b) for a, b in zip(left, right, strict=True))


def loaded(code: Any, key: str) -> Any:
    """The value of a setting that holds code, or names it."""
    try:
        return import_by_name.load(code) if isinstance(code, str) else code
    except InputError as error:
        raise error.under("config", key) from error


def unused() -> Any:
    """For a setting of the base class that an algorithm would ignore."""
    return dataclasses.field(default=None, init=False)


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    name = field.name
    if value is None and field.default is None:
        return None
    if "range" in field.metadata:
        lowest, highest = field.metadata["range"]
        return (real if type(field.default) is float else whole)(lowest, highest)(value)
    if type(field.default) is bool:
        return flag(value)
    if name == "hidden":
        if isinstance(value, str) or not isinstance(value, Sequence) or not value:
            raise InputError(f"must be a list of layer widths, such as [64, 64], got {brief(value)}.")
        return tuple(map(whole(1), value))
    if name.endswith("_config") and not isinstance(value, Mapping):
        owner = "network" if name == "network_config" else "environment"
        raise InputError(f"must be a dict of the {owner}'s keywords, got {brief(value)}.")
    if name in ("network", "preprocess") and not (callable(value) or isinstance(value, str)):
        raise InputError(f"must be a function, a class or file.py:name, got {brief(value)}.")
    return whole(0)(value) if name == "seed" else value
