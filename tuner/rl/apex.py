"""Ape-X: deep Q-learning from prioritized replay, which many workers fill."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch

from tuner.distributed import WorkerSet
from tuner.distributed.worker_set import Remote
from tuner.errors import InputError
from tuner.rl.algorithm import Algorithm
from tuner.rl.environments import Spaces
from tuner.rl.networks import tensors
from tuner.rl.replay import ReplayShard
from tuner.rl.rollout import RolloutWorker
from tuner.rl.settings import Settings, fixed, number, unused
from tuner.rl.trees import Array

_BATCHES_PER_DRAW = 16  # a call to a shard costs about as much as an update


@dataclass(frozen=True)
class ApexSettings(Settings):
    hidden: Sequence[int] = fixed((128, 128))
    num_workers: int = number(2, 1, fixed=True)
    num_cpus_per_worker: float = number(0.5, 0.001, fixed=True)
    rollout_length: int = number(64, 1)
    lambda_: float = unused()
    lr: float = number(5e-4)
    grad_clip: float = number(10.0, 1e-9)
    exploration_epsilon: float = number(0.4, 0, 1, fixed=True)
    num_replay_shards: int = number(1, 1, fixed=True)
    buffer_size: int = number(500_000, 1, fixed=True)
    prioritized_replay_alpha: float = number(0.6, 0, 1, fixed=True)
    prioritized_replay_beta: float = number(0.4, 0, 1)
    clip_rewards: bool = fixed(False)
    compress_observations: bool = fixed(False)
    learning_starts: int = number(2_000, 1)
    train_batch_size: int = number(128, 1)
    steps_per_update: float = number(16.0, 0.01)
    target_update_interval: int = number(100, 1)
    weight_sync_interval: int = number(32, 1)
    timesteps_per_iteration: int = number(10_000, 1)


class ApexDQN(Algorithm[ApexSettings]):
    """The learner trains while the workers sample and the shards draw. `steps_per_update` keeps them in step."""

    _settings_class = ApexSettings

    @classmethod
    def _check_spaces(cls, spaces: Spaces) -> None:
        if not spaces.is_discrete:
            raise InputError(
                f"ApexDQN needs Discrete actions, and these are {spaces.action}. Use PPO.", ("config", "env")
            )

    def _worker_params(self) -> dict[str, Any]:
        """Each worker has its own constant rate, from `exploration_epsilon` down to its eighth power."""
        count, highest = self.settings.num_workers, self.settings.exploration_epsilon
        powers = np.linspace(1, 8, count) if count > 1 else [3]
        return {"network": "q", "epsilons": [0.0, *(highest**power for power in powers)]}

    def _counts_episodes_of(self, index_worker: int) -> bool:
        """The third of the workers that explore least."""
        return index_worker > self.settings.num_workers - math.ceil(self.settings.num_workers / 3)

    def setup(self, config: dict[str, Any]) -> None:
        super().setup(config)
        settings = self.settings
        shard = {
            "capacity": math.ceil(settings.buffer_size / settings.num_replay_shards),
            "alpha": settings.prioritized_replay_alpha,
            "compress_observations": settings.compress_observations,
            "seed": int(self.workers.local_worker().rng.integers(2**30)),
        }
        self._shards = WorkerSet(ReplayShard, shard, settings.num_replay_shards, False, resources_per_worker={"cpu": 0})
        self._target = copy.deepcopy(self.network)
        self._add_to, self._draw_from = (itertools.cycle(self._shards._remotes) for _ in range(2))
        self.num_updates = 0
        self._empty_queues()

    def _empty_queues(self) -> None:
        self._sampling: dict[Any, Remote] = {}
        self._drawing: dict[Remote, Any] = {}
        self._additions: dict[Remote, list[Any]] = {shard: [] for shard in self._shards._remotes}
        self._unsent_priorities: dict[Remote, list[Any]] = {}
        self._stored, self._owed_updates = 0, 0.0

    def _train_once(self) -> dict[str, Any]:
        settings, losses = self.settings, []
        goal = self.timesteps_total + settings.timesteps_per_iteration
        while self.timesteps_total < goal:
            steps = self._store_next_sample()
            self.timesteps_total += steps
            self._stored += steps
            if self._stored >= settings.learning_starts:
                self._owed_updates += steps / settings.steps_per_update
            while self._owed_updates >= _BATCHES_PER_DRAW:
                self._owed_updates -= _BATCHES_PER_DRAW
                losses += self._learn_from(next(self._draw_from))
        return {"td_loss": float(np.mean(losses)) if losses else None, "num_updates": self.num_updates}

    def _store_next_sample(self) -> int:
        self._keep_workers_busy()
        [call], _ = ray.wait(list(self._sampling))
        batch = next(self.workers._collect(self._sampling.pop(call), call), None)
        self._keep_workers_busy()
        if batch is None:  # the worker had died
            return 0
        self.network.observation_scale.update(batch["obs"])
        self._additions[next(self._add_to)].append((batch, batch.pop("priority")))
        return len(batch["obs"])

    def _keep_workers_busy(self) -> None:
        for remote in self.workers._remotes:
            if remote not in self._sampling.values():
                self._sampling[self.workers._submit(remote, RolloutWorker.sample)] = remote

    def _learn_from(self, shard: Remote) -> list[float]:
        if shard not in self._drawing:
            self._ask(shard, [])
        rows = next(self._shards._collect(shard, self._drawing.pop(shard)), None)
        if rows is None:  # it is empty, or has been replaced by an empty one
            self._unsent_priorities.pop(shard, None)
            return []
        self._ask(shard, self._unsent_priorities.pop(shard, []))
        columns = {name: column.chunk(_BATCHES_PER_DRAW) for name, column in tensors(rows).items()}
        errors = [self._update(dict(zip(columns, parts, strict=True))) for parts in zip(*columns.values(), strict=True)]
        self._unsent_priorities[shard] = [(rows["indices"], np.concatenate(errors))]
        return [float(np.mean(each**2)) for each in errors]

    def _ask(self, shard: Remote, priorities: list[Any]) -> None:
        additions, self._additions[shard] = self._additions[shard], []
        wanted, beta = _BATCHES_PER_DRAW * self.settings.train_batch_size, self.settings.prioritized_replay_beta
        self._drawing[shard] = self._shards._submit(shard, ReplayShard.exchange, additions, priorities, wanted, beta)

    def _update(self, batch: dict[str, torch.Tensor]) -> Array:
        if self.num_updates % self.settings.target_update_interval == 0:
            self._target.load_state_dict(self.network.state_dict())
        errors = self.network.errors(batch, self._target)
        # Not Huber's loss, which would treat the rare ends of episodes as outliers.
        self._descend((errors.square() / 2 * batch["weights"] / batch["weights"].max()).mean())
        self.num_updates += 1
        if self.num_updates % self.settings.weight_sync_interval == 0:
            self.workers._publish()
        return errors.detach().abs().numpy()

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Without the replay buffer, which fills again."""
        own = {"target": self._target.get_weights(), "num_updates": self.num_updates}
        return {**super().save_checkpoint(checkpoint_dir), **own}

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().load_checkpoint(checkpoint)
        self._target.set_weights(checkpoint["target"])
        self.num_updates = checkpoint["num_updates"]

    def _drop_experience(self) -> None:
        super()._drop_experience()
        self._shards.foreach(ReplayShard.clear)
        self._empty_queues()

    def cleanup(self) -> None:
        self._shards.stop()
        super().cleanup()
