"""Makes environments, steps them, and makes them again when they fail."""

from __future__ import annotations

import copy
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np

from tuner.common.seeds import derived_seed
from tuner.errors import InputError, TunerError, brief
from tuner.rl.observations import Observations
from tuner.rl.settings import AlgorithmSettings, loaded
from tuner.rl.trees import Array

T = TypeVar("T")

_SOUND_STEPS = 1000  # after so many, as after a whole episode, earlier failures are no longer "in a row"
_LARGEST = float(np.finfo(np.float32).max)


class Spaces(NamedTuple):
    """Policies that were pickled in format 1 name this class."""

    observation: Any
    action: Any
    preprocess: Callable[[Any], Any] | None


class Episode(NamedTuple):
    reward: float
    length: int
    step_s: float  # spent in the environment's steps
    reset_s: float


class Environment:
    """One environment and its episode. If it raises, or gives a number that is not finite, it is made again."""

    obs: Array  # the latest, flat

    def __init__(self, settings: AlgorithmSettings, is_for_tests: bool = False) -> None:
        overrides = settings.evaluation_env_config if is_for_tests else None
        self._settings, self._options = settings, {**(settings.env_config or {}), **(overrides or {})}
        self._is_for_tests = is_for_tests
        self.frames = 0
        self._failures: list[str] = []
        self._failures_in_a_row = self.seed = 0
        self._last_failure = ""
        self._env: Any = None
        self.observation_space, self.action_space = self._persist(lambda env: (env.observation_space, env.action_space))

    @property
    def episode(self) -> Episode:
        return Episode(self._reward, self._length, self._step_s, self._reset_s)

    def first_observation(self) -> Any:
        return self._persist(lambda env: _observation_in(env.reset(seed=0)))

    def reset(self, observations: Observations, seed: int | None = None) -> None:
        if seed is not None:
            self.seed, self._needs_seed = seed, True

        def start(env: Any) -> None:
            self._encode, began = observations.new_encoder(), time.perf_counter()
            outcome = env.reset(seed=self.seed if self._needs_seed else None)
            self._reset_s = time.perf_counter() - began
            self.obs, self._needs_seed = self._encoded(_observation_in(outcome)), False

        self._persist(start)
        self._reward, self._length, self._step_s = 0.0, 0, 0.0

    def step(self, action: Any) -> tuple[float, bool, bool] | None:
        """The reward of `frame_skip` frames, terminated and truncated. None if it failed, and must be reset."""
        total, began = 0.0, time.perf_counter()
        try:
            for _ in range(self._settings.frame_skip):
                # An environment may change the action in place, and it is repeated.
                outcome = self._env.step(copy.deepcopy(action) if self._settings.frame_skip > 1 else action)
                if len(outcome) != 5:
                    problem = "must return (observation, reward, terminated, truncated, info) from step()."
                    raise InputError(problem, ("config", "env"))
                observation, reward, terminated, truncated, _ = outcome
                total += reward if type(reward) is float else float(np.asarray(reward).item())
                self.frames += 1
                if terminated or truncated:
                    break
            self._step_s += time.perf_counter() - began
            if not -_LARGEST < total < _LARGEST:
                raise ValueError(f"a reward is {total}")
            self.obs = self._encoded(observation)
        except InputError:
            raise
        except Exception as error:
            self._on_failure(error)
            return None
        self._reward += total
        self._length += 1
        if terminated or truncated or self._length == _SOUND_STEPS:
            self._failures_in_a_row = 0
        return total, bool(terminated), bool(truncated)

    def take_failures(self) -> list[str]:
        failures, self._failures = self._failures, []
        return failures

    def close(self) -> None:
        env, self._env = self._env, None
        with suppress(Exception):  # one that is broken may fail here too, and nothing is lost by that
            if env is not None:
                env.close()

    def _encoded(self, observation: Any) -> Array:
        flat = self._encode(observation)
        if flat.dtype != np.uint8 and not np.isfinite(flat).all():
            raise ValueError(f"an observation holds {flat[~np.isfinite(flat)][0]}. A preprocess can replace it")
        return flat

    def _persist(self, use: Callable[[Any], T]) -> T:
        while True:
            try:
                if self._env is None:
                    self._env, self._needs_seed = _make(self._settings.env, self._options), True
                return use(self._env)
            except InputError:
                raise
            except Exception as error:
                self._on_failure(error)

    def _on_failure(self, error: Exception) -> None:
        self._failures_in_a_row += 1
        # A new seed, so that it does not repeat itself. But a test episode first gets another try.
        if self._failures_in_a_row > 1 or not self._is_for_tests:
            self.seed = derived_seed(self.seed, "again")
        summary = traceback.format_exception_only(error)[-1].strip().rstrip(".")
        if self._failures_in_a_row > self._settings.max_env_failures:
            threads = (
                " With num_background_envs it is used from several threads."
                if self._settings.num_background_envs
                else ""
            )
            raise TunerError(
                f"The environment {name_of(self._settings.env)} has failed more than max_env_failures "
                f"({self._settings.max_env_failures}) times in a row, the last with {summary}.{threads}"
            ) from error
        if summary != self._last_failure:
            traceback.print_exception(error)  # for the trial's log
        self._last_failure = summary
        self._failures.append(summary)
        self.close()


class EnvironmentPool:
    """A worker's environments. With spares, one whose episode has ended is reset on a thread while a spare steps.

    Spares take over in a fixed order, so that a seed gives the same steps however long the resets take.
    """

    def __init__(self, settings: AlgorithmSettings, observations: Observations) -> None:
        self._observations, self._count = observations, settings.num_envs_per_worker
        spares = settings.num_background_envs
        self.all = [Environment(settings) for _ in range(self._count + spares)]
        self._threads = ThreadPoolExecutor(spares, "tuner-reset") if spares else None
        self._resets: deque[tuple[Environment, Future[None] | None]] = deque()
        self.active: list[Environment] = []

    def restart(self, seed: int) -> None:
        while self._resets:
            self._next_ready()
        for offset, env in enumerate(self.all):
            self._begin_reset(env, seed + offset)
        self.active = [self._next_ready() for _ in range(self._count)]

    def next_episode(self, index: int) -> None:
        self._begin_reset(self.active[index], None)
        self.active[index] = self._next_ready()

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for env in self.all:
            env.close()

    def _begin_reset(self, env: Environment, seed: int | None) -> None:
        reset = self._threads.submit(env.reset, self._observations, seed) if self._threads else None
        if reset is None:
            env.reset(self._observations, seed)
        self._resets.append((env, reset))

    def _next_ready(self) -> Environment:
        env, reset = self._resets.popleft()
        if reset:
            reset.result()
        return env


def name_of(env: Any) -> str:
    return env if isinstance(env, str) else getattr(getattr(env, "func", env), "__qualname__", brief(env))


def _observation_in(outcome: Any) -> Any:
    if not isinstance(outcome, tuple | list) or len(outcome) != 2:
        raise InputError(f"its reset() gave {brief(outcome)}. Return (observation, info).", ("config", "env"))
    return outcome[0]


def _make(env: Any, options: dict[str, Any]) -> Any:
    try:
        if isinstance(env, str) and ".py:" not in env:
            return gym.make(env, disable_env_checker=True, **options)
        made = loaded(env, "env")(**options)
    except (gym.error.Error, ImportError, TypeError) as error:
        fix = "Give a Gymnasium id, or a function or class that takes the keys of env_config as keywords."
        if isinstance(error, gym.error.UnregisteredEnv):
            fix += ' An id that your own code registers is written "module:Id", so that every process can find it.'
        raise InputError(
            f"cannot make {brief(env)}: {str(error).strip().rstrip('.?')}. {fix}", ("config", "env")
        ) from error
    if not isinstance(made, gym.Env):
        raise InputError(f"must make a gymnasium.Env, but gave {brief(made)}.", ("config", "env"))
    return made
