"""PPO, with the clipped objective.

Schulman, Wolski, Dhariwal, Radford and Klimov (2017), "Proximal Policy Optimization Algorithms".
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tuner.errors import InputError
from tuner.rl.algorithm import Algorithm
from tuner.rl.networks import standardised, tensors
from tuner.rl.settings import AlgorithmSettings, number, unused


@dataclass(frozen=True)
class PPOSettings(AlgorithmSettings):
    """`clip_param`, `num_epochs`, `gamma`, `lambda_` and `hidden` equal the paper's values for MuJoCo.

    The other defaults are tuner's own, measured only on CartPole and Pendulum, by `benchmarks/rl.py`.
    """

    num_envs_per_worker: int = number(16, 1, fixed=True)
    rollout_length: int = number(256, 1)
    n_step: int = unused()
    num_epochs: int = number(10, 1)
    minibatch_size: int = number(256, 2)
    clip_param: float = number(0.2, 1e-6)
    vf_loss_coeff: float = number(0.5)
    entropy_coeff: float = number(0.0)
    train_batch_size: int = number(0)  # steps of all environments in one iteration; 0 leaves it to rollout_length

    def _completed(self, config: Mapping[str, Any]) -> PPOSettings:
        if not self.train_batch_size:
            return self
        environments = max(self.num_workers, 1) * self.num_envs_per_worker
        length = math.ceil(self.train_batch_size / environments)
        if config.get("rollout_length", length) != length:
            raise InputError(
                f"means a rollout_length of {length} for {environments} environments, and that differs. Give one.",
                ("config", "train_batch_size"),
            )
        return replace(self, rollout_length=length)


class PPO(Algorithm[PPOSettings]):
    """Each iteration samples with the current policy, and then trains on that batch for several epochs."""

    _settings_class = PPOSettings

    def _train_once(self) -> dict[str, Any]:
        settings, has_remotes = self.settings, self.settings.num_workers > 0
        # The local worker, number 0, samples only if there are no others.
        parts: list[Any] = self.workers.foreach(lambda each: each.sample() if each.index or not has_remotes else {})
        rows = {name: np.concatenate([part[name] for part in parts if part]) for name in parts[-1]}
        network, count = self.network, len(rows["obs"])
        batch = tensors(rows, network.device)
        batch["advantage"] = standardised(batch["advantage"])
        network.return_scale.update(rows["target"])
        network.update_scales(rows["obs"])

        minibatches = min(math.ceil(count / settings.minibatch_size), max(count // 2, 1))  # none of a single row
        with network.learning():
            for _ in range(settings.num_epochs):
                order = torch.as_tensor(self.workers.local_worker().rng.permutation(count), device=network.device)
                for indices in order.tensor_split(minibatches):
                    losses = self._losses({name: column[indices] for name, column in batch.items()})
                    bonus = settings.entropy_coeff * losses["entropy"]
                    self._gradient_step(losses["policy_loss"] + settings.vf_loss_coeff * losses["vf_loss"] - bonus)

        self.workers.sync_weights()
        self.timesteps_total += count
        return {name: loss.item() for name, loss in losses.items()}

    def _losses(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        log_prob, entropy, vf_loss = self.network.assess(batch["obs"], batch["action"], batch["target"])
        ratio, clip = (log_prob - batch["log_prob"]).exp(), self.settings.clip_param
        surrogate = torch.minimum(ratio * batch["advantage"], ratio.clamp(1 - clip, 1 + clip) * batch["advantage"])
        return {"policy_loss": -surrogate.mean(), "vf_loss": vf_loss, "entropy": entropy}
