"""Scores a network by greedy episodes, on environments of its own and under the same seeds in every trial."""

from __future__ import annotations

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.common.global_rng import global_generators_seeded
from tuner.errors import InputError, brief
from tuner.rl.environments import Environment, Episode
from tuner.rl.nested import leaves
from tuner.rl.networks import Network
from tuner.rl.settings import AlgorithmSettings

_FIRST_SEED = 1_500_000_000


class Evaluator:
    """Episode `i` has the same seed whatever the trial, the iteration and the environment that runs it."""

    def __init__(self, settings: AlgorithmSettings, network: Network) -> None:
        self._network = network
        self.envs = [_new_environment(settings)]
        self._check_spaces(settings)

    def run(self, settings: AlgorithmSettings) -> list[Episode]:
        """An episode whose environment fails is run again. One that reaches `evaluation_max_steps` is cut off."""
        width = min(settings.evaluation_duration, settings.num_envs_per_worker)
        self.envs += [_new_environment(settings) for _ in range(width - len(self.envs))]
        waiting, episodes = deque(range(settings.evaluation_duration)), {}
        # Many environments ignore their seed, and draw from the global generators.
        with global_generators_seeded(np.random.default_rng(_FIRST_SEED)):
            running = {env: self._start(env, waiting.popleft()) for env in self.envs[:width]}
            while running:
                actions = self._network.act(np.stack([env.obs for env in running]), None)
                for env, action in zip(list(running), self._network.actions.decode(actions), strict=True):
                    outcome = env.step(action)
                    if outcome is None:
                        self._reset(env, env.seed)
                    elif outcome[1] or outcome[2] or env.episode.length >= settings.evaluation_max_steps:
                        episodes[running.pop(env)] = env.episode
                        if waiting:
                            running[env] = self._start(env, waiting.popleft())
        return [episodes[number] for number in sorted(episodes)]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _start(self, env: Environment, number: int) -> int:
        self._reset(env, _FIRST_SEED + number)
        return number

    def _reset(self, env: Environment, seed: int) -> None:
        with global_generators_seeded(np.random.default_rng(seed)):
            env.reset(self._network.observations, seed)

    def _check_spaces(self, settings: AlgorithmSettings) -> None:
        env, observed = self.envs[0], self._network.observations.env_space
        problem = None
        if env.action_space != self._network.actions.space:
            problem = f"actions {brief(env.action_space)}, and not {brief(self._network.actions.space)}"
        elif settings.preprocess is None and _layout(env.observation_space) != _layout(observed):
            problem = f"observations {brief(env.observation_space)}, and not {brief(observed)}"
        if problem:
            self.close()
            raise InputError(
                f"gives an environment with the {problem} as in training. Keep the spaces the same.",
                ("config", "evaluation_env_config"),
            )


def _new_environment(settings: AlgorithmSettings) -> Environment:
    with global_generators_seeded(np.random.default_rng(_FIRST_SEED)):  # it may draw its task as it is made
        return Environment(settings, is_for_tests=True)


def _layout(space: Any) -> list[Any]:
    return [(path, leaf.shape, gym.spaces.flatdim(leaf)) for path, leaf in leaves(space)]
