"""Steps several environments with one network, and turns the steps into training batches."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tuner.common.seeds import derived_seed
from tuner.execution.session import get_context
from tuner.rl import returns
from tuner.rl.building import build_network
from tuner.rl.environments import EnvironmentPool, Episode
from tuner.rl.networks import QNetwork, tensors
from tuner.rl.settings import AlgorithmSettings
from tuner.rl.trees import Array

_MAX_NUMBERS = 2**23  # of the observations in one pass through the network, which bounds its memory for images


class Rollout(NamedTuple):
    """Arrays indexed by step and environment. `next_obs` is where the step led, also if the episode ended there."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array


class RolloutWorker:
    """A worker for a `WorkerSet`, which owns a network and environments. Episodes carry on from one call to the next.

    With `network="q"` it acts at random with the chance `epsilons[index_worker]`.
    """

    def __init__(
        self,
        index_worker: int,
        config: AlgorithmSettings | Mapping[str, Any],
        network: str = "actor_critic",
        epsilons: Sequence[float] = (),
    ) -> None:
        self.index = index_worker
        self.settings = settings = config if isinstance(config, AlgorithmSettings) else AlgorithmSettings.of(config)
        self.epsilon = epsilons[min(index_worker, len(epsilons) - 1)] if epsilons else 0.0
        seed = derived_seed(get_context().get_seed() if settings.seed is None else settings.seed, index_worker)
        self.rng = np.random.default_rng(seed)
        self.network: Any = build_network(settings, network, seed)
        self._pool: EnvironmentPool | None = None  # made on first use, since a learner may never sample
        self._has_learners_network = index_worker == 0
        self.restart()

    def get_weights(self) -> list[Array]:
        return self.network.get_weights()

    def set_weights(self, weights: Sequence[Array]) -> None:
        self.network.set_weights(weights)

    def restart(self, seed: int | None = None) -> None:
        """Drop the episodes under way."""
        if seed is not None:
            self.rng = np.random.default_rng(derived_seed(seed, self.index))
        self._restart_seed: int | None = int(self.rng.integers(2**30))
        self._episodes: list[Episode] = []
        self._steps, self._seconds = 0, 0.0

    def rollout(self, steps: int) -> Rollout:
        """Where an environment fails, the step before counts as truncated, and a new episode takes its place."""
        self._pool = pool = self._pool or EnvironmentPool(self.settings, self.network.observations)
        if self._restart_seed is not None:
            pool.restart(self._restart_seed)
            self._restart_seed = None
        began, shape, layout = time.perf_counter(), (steps, len(pool.active)), self.network.observations
        obs, next_obs = (np.empty((*shape, layout.size), layout.dtype) for _ in range(2))
        reward, terminated, truncated = np.empty(shape), np.empty(shape, bool), np.empty(shape, bool)
        chosen = []
        for step in range(steps):
            obs[step] = [env.obs for env in pool.active]
            chosen.append(actions := self._act(obs[step]))
            for index, action in enumerate(self.network.actions.decode(actions)):
                while (outcome := pool.active[index].step(action)) is None:
                    if step:
                        truncated[step - 1, index] = not terminated[step - 1, index]
                    pool.next_episode(index)
                    obs[step, index] = pool.active[index].obs
                    actions[index : index + 1] = self._act(obs[step, index : index + 1])
                    [action] = self.network.actions.decode(actions[index : index + 1])
                reward[step, index], terminated[step, index], truncated[step, index] = outcome
                next_obs[step, index] = pool.active[index].obs
                if outcome[1] or outcome[2]:
                    self._episodes.append(pool.active[index].episode)
                    pool.next_episode(index)
        self._steps += steps
        self._seconds += time.perf_counter() - began
        return Rollout(obs, np.stack(chosen), reward, next_obs, terminated, truncated)

    def sample(self) -> dict[str, Array]:
        """`rollout_length` steps of each environment: with GAE, or for a Q network n-step returns and priorities."""
        rollout = self.rollout(self.settings.rollout_length)
        with torch.no_grad():
            return self._for_replay(rollout) if isinstance(self.network, QNetwork) else self._with_advantages(rollout)

    def take_stats(self) -> dict[str, Any]:
        """Since the last call: the episodes that have ended, the failures, and the speed while it was sampling."""
        frames, failures = 0, []
        for env in self._pool.all if self._pool else ():
            frames, env.frames = frames + env.frames, 0
            failures += env.take_failures()
        stats = {
            "episode_rewards": [episode.reward for episode in self._episodes],
            "episode_lengths": [episode.length for episode in self._episodes],
            "episode_times_s": [episode.step_s for episode in self._episodes],
            "reset_times_s": [episode.reset_s for episode in self._episodes],
            "env_failures": failures,
            "steps_per_env": self._steps,
            "frames_per_second": frames / self._seconds if self._seconds else 0.0,
        }
        self._episodes, self._steps, self._seconds = [], 0, 0.0
        return stats

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _adopt(self, settings: AlgorithmSettings, network: bytes | None) -> None:
        self.settings = settings
        if network and not self._has_learners_network:
            self.network, self._has_learners_network = pickle.loads(network), True

    def _act(self, obs: Array) -> Array:
        actions = self.network.act(obs, self.rng)
        if self.epsilon:
            explores = self.rng.random(len(actions)) < self.epsilon
            random_actions = self.rng.integers(self.network.actions.head_sizes, size=actions.shape)
            actions[explores] = random_actions[explores]
        return actions

    def _with_advantages(self, rollout: Rollout) -> dict[str, Array]:
        network, settings, shape = self.network, self.settings, rollout.reward.shape
        batch = _flat(obs=rollout.obs, action=rollout.action)
        parts = [network.log_prob_and_value(part["obs"], part["action"]) for part in self._in_parts(batch)]
        log_prob, values = (torch.cat(column).cpu().numpy().reshape(shape) for column in zip(*parts, strict=True))
        # Within an episode, the next observation's value is that of the next step.
        next_values, is_cut = np.roll(values, -1, 0), rollout.truncated.copy()
        is_cut[-1] = True
        last = self._in_parts({"obs": rollout.next_obs[is_cut]})
        next_values[is_cut] = torch.cat([network.value(part["obs"]) for part in last]).cpu().numpy()
        advantage = returns.advantages(
            rollout.reward, values, next_values, rollout.terminated, rollout.truncated, settings.gamma, settings.lambda_
        )
        return {**batch, **_flat(log_prob=log_prob, advantage=advantage, target=advantage + values)}

    def _for_replay(self, rollout: Rollout) -> dict[str, Array]:
        gamma, n = self.settings.gamma, self.settings.n_step
        clips = getattr(self.settings, "clip_rewards", False)  # applies to each reward, not to the n-step sum
        rewards = rollout.reward.clip(-1, 1) if clips else rollout.reward
        sums, last, discounts = returns.n_step_returns(rewards, rollout.terminated, rollout.truncated, gamma, n)
        next_obs = rollout.next_obs[last, np.arange(last.shape[1])]
        batch = _flat(obs=rollout.obs, action=rollout.action, reward=sums, next_obs=next_obs, discount=discounts)
        self.network.update_reward_scale(sums)
        errors = [self.network.td_errors(part, self.network) for part in self._in_parts(batch)]
        return {**batch, "priority": torch.cat(errors).abs().cpu().numpy()}

    def _in_parts(self, batch: dict[str, Array]) -> Iterator[dict[str, torch.Tensor]]:
        count = max(_MAX_NUMBERS // self.network.observations.size, 1)
        for first in range(0, len(batch["obs"]), count):
            yield tensors({name: rows[first : first + count] for name, rows in batch.items()}, self.network.device)


def _flat(**columns: Array) -> dict[str, Array]:
    rows = {name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()}
    return {name: column.astype(np.float32) if column.dtype == float else column for name, column in rows.items()}
