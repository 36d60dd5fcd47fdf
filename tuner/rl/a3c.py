"""A3C: asynchronous advantage actor-critic, here with GAE and Adam.

Mnih et al. (2016), "Asynchronous Methods for Deep Reinforcement Learning".
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tuner.distributed import AsyncOptimizer
from tuner.rl.algorithm import Algorithm
from tuner.rl.networks import standardised, tensors
from tuner.rl.rollout import RolloutWorker
from tuner.rl.settings import AlgorithmSettings, number, unused
from tuner.rl.trees import Array

_ROWS_FOR_SCALES = 8  # rows of each batch that the learner gets, to update its running means and deviations
_ROWS_UNTIL_SCALED = 400


@dataclass(frozen=True)
class A3CSettings(AlgorithmSettings):
    """`entropy_coeff` and `gamma` equal the paper's values for Atari.

    The other defaults are tuner's own, measured only on CartPole, by `benchmarks/rl.py`.
    """

    num_workers: int = number(2, fixed=True)
    num_cpus_for_learner: float = number(0.0, fixed=True)  # it only applies gradients
    n_step: int = unused()
    grads_per_step: int = number(50, 1)
    vf_loss_coeff: float = number(0.5)
    entropy_coeff: float = number(0.01)


class A3CWorker(RolloutWorker):
    """Adds the two methods that `AsyncOptimizer` calls."""

    settings: A3CSettings
    learn: Callable[[], None]  # only the local worker has it

    def compute_gradients(self, rows: dict[str, Array]) -> tuple[list[Array | None], dict[str, Any]]:
        network, settings = self.network, self.settings
        batch = tensors(rows, network.device)
        with network.learning():
            log_prob, entropy, vf_loss = network.assess(batch["obs"], batch["action"], batch["target"])
        policy_loss = -(log_prob * standardised(batch["advantage"])).mean()
        network.zero_grad()
        (policy_loss + settings.vf_loss_coeff * vf_loss - settings.entropy_coeff * entropy).backward()
        losses = {"policy_loss": policy_loss.item(), "vf_loss": vf_loss.item(), "entropy": entropy.item()}
        sampled = self.rng.integers(len(log_prob), size=_ROWS_FOR_SCALES)
        info = {"losses": losses, "obs": rows["obs"][sampled], "target": rows["target"][sampled]}
        gradients = [None if each.grad is None else each.grad.cpu().numpy() for each in network.parameters()]
        return [*gradients, *(each.cpu().numpy() for each in self._users_buffers())], info

    def apply_gradients(self, gradients: Sequence[Array | None]) -> None:
        """After the gradients come the buffers of the user's module, such as batch normalisation's statistics."""
        parameters, device = list(self.network.parameters()), self.network.device
        received = [None if each is None else torch.tensor(each, device=device) for each in gradients]
        for parameter, gradient in zip(parameters, received, strict=False):
            parameter.grad = gradient
        for buffer, values in zip(self._users_buffers(), received[len(parameters) :], strict=True):
            buffer.copy_(values)
        self.learn()

    def _users_buffers(self) -> list[torch.Tensor]:
        return [] if self.network.features is None else list(self.network.features.buffers())


class A3C(Algorithm[A3CSettings]):
    """Workers compute gradients on short rollouts, and the learner applies each as it arrives."""

    _settings_class, _worker_class = A3CSettings, A3CWorker

    def _build(self) -> None:
        super()._build()
        self.workers.local_worker().learn = self._apply_gradients
        self._async_optimizer = AsyncOptimizer(self.workers)

    def _train_once(self) -> dict[str, Any]:
        before, wanted = self._async_optimizer.stats()["num_steps_sampled"], self.settings.grads_per_step
        infos: list[dict[str, Any]] = []
        while len(infos) < wanted:
            # Nothing is learned until the scales are about right, so at first they are updated after each gradient.
            is_scaled = self.network.return_scale.count >= _ROWS_UNTIL_SCALED
            self._async_optimizer.grads_per_step = wanted - len(infos) if is_scaled else 1
            infos += (new := self._async_optimizer.step())
            self.network.update_scales(np.concatenate([info["obs"] for info in new]))
            self.network.return_scale.update(np.concatenate([info["target"] for info in new]))
        stats = self._async_optimizer.stats()
        self.timesteps_total += int(stats["num_steps_sampled"] - before)
        losses = {name: statistics.fmean(info["losses"][name] for info in infos) for name in infos[0]["losses"]}
        return {**losses, "mean_staleness": stats["mean_staleness"]}

    def _replace_experience(self, checkpoint: dict[str, Any]) -> None:
        super()._replace_experience(checkpoint)
        self._async_optimizer.reset()
