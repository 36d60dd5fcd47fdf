"""Ape-X: deep Q-learning from prioritized replay, which many workers fill.

Horgan et al. (2018), "Distributed Prioritized Experience Replay".
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import lz4.block
import numpy as np
import ray
import torch

from tuner.distributed import WorkerSet
from tuner.distributed.worker_set import RemoteWorker
from tuner.execution import session
from tuner.execution.machine_limits import TooLittleMemoryError, usable_memory
from tuner.execution.ray.connection import may_have_other_nodes
from tuner.rl.algorithm import Algorithm
from tuner.rl.environments import Environment
from tuner.rl.networks import Network, tensors
from tuner.rl.policy import weights_in
from tuner.rl.replay import ReplayShard
from tuner.rl.rollout import RolloutWorker
from tuner.rl.settings import AlgorithmSettings, fixed, number, unused
from tuner.rl.trees import Array

_BATCHES_PER_DRAW = 16  # a call to a shard costs about as much as an update


@dataclass(frozen=True)
class ApexSettings(AlgorithmSettings):
    """`n_step`, the exploration rates and the two exponents of prioritized replay equal the paper's values for Atari.

    The other defaults are tuner's own, measured only on CartPole, by `benchmarks/rl.py`.
    """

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
    save_replay: bool = False


class ApexDQN(Algorithm[ApexSettings]):
    """The learner trains while the workers step their environments and the replay shards draw batches.

    It owns the shards and the target network, and makes one update for every `steps_per_update` steps sampled.
    """

    _settings_class, _network_kind = ApexSettings, "q"

    @classmethod
    def _check_memory(cls, settings: ApexSettings, network: Network) -> None:
        """A transition holds two observations. How well they compress is judged by the first of an episode."""
        if session.current is None and may_have_other_nodes(None):
            return  # the trial checks, once it is on a node
        observations, memory = network.observations, _memory_for_replay(settings)
        size = observations.size * np.dtype(observations.dtype).itemsize
        if 2 * size * settings.buffer_size > memory and settings.compress_observations:
            with closing(Environment(settings)) as env:
                env.reset(observations, seed=0)
            size = len(lz4.block.compress(env.obs.tobytes()))
        if (needed := 2 * size * settings.buffer_size) > memory:
            other = ", although compress_observations is set" if settings.compress_observations else ""
            fix = "" if settings.compress_observations else ", or set compress_observations"
            raise TooLittleMemoryError(
                f"{settings.buffer_size:,} transitions need {needed / 2**30:,.1f} GiB{other}, and there is "
                f"{memory / 2**30:,.1f} GiB of memory. Lower it to about {memory // (4 * size):,}{fix}.",
                ("config", "buffer_size"),
            )

    def _worker_params(self) -> dict[str, Any]:
        """Each worker has its own constant exploration rate, from `exploration_epsilon` down to its eighth power."""
        count, highest = self.settings.num_workers, self.settings.exploration_epsilon
        powers = np.linspace(1, 8, count) if count > 1 else [3]
        return {"epsilons": [0.0, *(highest**power for power in powers)]}

    def _counts_episodes_of(self, index_worker: int) -> bool:
        """The third of the workers that explore least."""
        return index_worker > self.settings.num_workers - math.ceil(self.settings.num_workers / 3)

    def _build(self) -> None:
        super()._build()
        settings = self.settings
        self._check_memory(settings, self.network)
        shard = {
            "capacity": math.ceil(settings.buffer_size / settings.num_replay_shards),
            "alpha": settings.prioritized_replay_alpha,
            "compress_observations": settings.compress_observations,
            "seed": int(self.workers.local_worker().rng.integers(2**30)),
        }
        self._shards = WorkerSet(
            ReplayShard, shard, settings.num_replay_shards, local_worker=False, resources_per_worker={"cpu": 0}
        )
        self._on_network_shared()
        self._shards_to_fill = itertools.cycle(self._shards._remotes)
        self._shards_to_draw = itertools.cycle(self._shards._remotes)
        self.num_updates = 0
        self._reset_queues()

    def _on_network_shared(self) -> None:
        self._target = copy.deepcopy(self.network)

    def _reset_queues(self) -> None:
        self._sample_calls: dict[Any, RemoteWorker] = {}
        self._draw_calls: dict[RemoteWorker, Any] = {}
        self._unsent_batches: dict[RemoteWorker, list[Any]] = {shard: [] for shard in self._shards._remotes}
        self._unsent_priorities: dict[RemoteWorker, list[Any]] = {}
        self._steps_stored, self._updates_due = 0, 0.0

    def _train_once(self) -> dict[str, Any]:
        settings, losses = self.settings, []
        goal = self.timesteps_total + settings.timesteps_per_iteration
        while self.timesteps_total < goal:
            steps = self._store_next_sample()
            self.timesteps_total += steps
            self._steps_stored += steps
            if self._steps_stored >= settings.learning_starts:
                self._updates_due += steps / settings.steps_per_update
            while self._updates_due >= _BATCHES_PER_DRAW:
                self._updates_due -= _BATCHES_PER_DRAW
                losses += self._learn_from(next(self._shards_to_draw))
        return {"td_loss": float(np.mean(losses)) if losses else None, "num_updates": self.num_updates}

    def _store_next_sample(self) -> int:
        self._dispatch_sampling()
        [call], _ = ray.wait(list(self._sample_calls))
        batch = next(self.workers._collect(self._sample_calls.pop(call), call), None)
        self._dispatch_sampling()
        if batch is None:  # the worker had died
            return 0
        self.network.update_scales(batch["obs"])
        self.network.update_reward_scale(batch["reward"])
        self._unsent_batches[next(self._shards_to_fill)].append((batch, batch.pop("priority")))
        return len(batch["obs"])

    def _dispatch_sampling(self) -> None:
        for remote in self.workers._remotes:
            if remote not in self._sample_calls.values():
                self._sample_calls[self.workers._submit(remote, RolloutWorker.sample)] = remote

    def _learn_from(self, shard: RemoteWorker) -> list[float]:
        """Train on the shard's last draw while it makes the next. Gives the loss of each update."""
        if shard not in self._draw_calls:
            self._request_draw(shard, [])
        rows = next(self._shards._collect(shard, self._draw_calls.pop(shard)), None)
        if rows is None:  # it is empty, or has been replaced by an empty one
            self._unsent_priorities.pop(shard, None)
            return []
        self._request_draw(shard, self._unsent_priorities.pop(shard, []))
        columns = {name: each.chunk(_BATCHES_PER_DRAW) for name, each in tensors(rows, self.network.device).items()}
        batches = [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]
        with self.network.learning():
            errors = [self._update(batch) for batch in batches]
        self._unsent_priorities[shard] = [(rows["indices"], np.concatenate(errors))]
        return [float(np.mean(each**2)) for each in errors]

    def _request_draw(self, shard: RemoteWorker, priorities: list[Any]) -> None:
        batches, self._unsent_batches[shard] = self._unsent_batches[shard], []
        wanted, beta = _BATCHES_PER_DRAW * self.settings.train_batch_size, self.settings.prioritized_replay_beta
        self._draw_calls[shard] = self._shards._submit(
            shard, ReplayShard.update_and_sample, batches, priorities, wanted, beta
        )

    def _update(self, batch: dict[str, torch.Tensor]) -> Array:
        if self.num_updates % self.settings.target_update_interval == 0:
            self._target.load_state_dict(self.network.state_dict())
        errors = self.network.td_errors(batch, self._target)
        # Squared error, because the Huber loss would treat the rare ends of episodes as outliers.
        self._gradient_step((errors.square() / 2 * batch["weights"] / batch["weights"].max()).mean())
        self.num_updates += 1
        if self.num_updates % self.settings.weight_sync_interval == 0:
            self.workers._publish_weights()
        return errors.detach().abs().nan_to_num(0, 0).cpu().numpy()

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        checkpoint = super().save_checkpoint(checkpoint_dir)
        checkpoint |= {"target": self._target.get_weights(), "num_updates": self.num_updates}
        if self.settings.save_replay:
            checkpoint["replay"] = [self._state_of(shard) for shard in self._shards._remotes]
        return checkpoint

    def _state_of(self, shard: RemoteWorker) -> dict[str, Any] | None:
        """None if the shard has died."""
        batches, self._unsent_batches[shard] = self._unsent_batches[shard], []
        call = self._shards._submit(shard, ReplayShard.add_and_get_state, batches)
        return next(self._shards._collect(shard, call), None)

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().load_checkpoint(checkpoint)
        self._target.set_weights(weights_in({**checkpoint["policy"], "weights": checkpoint["target"]}))
        self.num_updates = checkpoint["num_updates"]

    def _replace_experience(self, checkpoint: dict[str, Any]) -> None:
        """Without `save_replay` the buffer starts empty, and learning waits for `learning_starts` new steps."""
        super()._replace_experience(checkpoint)
        self._shards.foreach(ReplayShard.clear)
        self._reset_queues()
        for shard, state in zip(self._shards._remotes, checkpoint.get("replay", ()), strict=False):
            call = self._shards._submit(shard, ReplayShard.take_over, state)
            if restored := next(self._shards._collect(shard, call), 0):
                self._steps_stored += restored
            elif state and state["columns"]:
                session.warn("replay", "The saved replay buffer has other settings than the trial's, and is not used.")

    def _release(self) -> None:
        self._shards.stop()
        super()._release()


def _memory_for_replay(settings: ApexSettings) -> int:
    """That of this machine; or on a cluster, of as many of the largest nodes as there are shards."""
    nodes = sorted(node["Resources"].get("memory", 0) for node in ray.nodes()) if ray.is_initialized() else []
    return max(usable_memory(), int(sum(nodes[-settings.num_replay_shards :])))
