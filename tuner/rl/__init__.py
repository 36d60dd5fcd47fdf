"""Reinforcement learning to tune. It needs PyTorch and Gymnasium, which the `rl` extra installs."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.rl.a3c import A3C
    from tuner.rl.apex import ApexDQN
    from tuner.rl.policy import Policy, load_policy
    from tuner.rl.ppo import PPO
    from tuner.rl.replay import PrioritizedReplayBuffer
    from tuner.rl.rollout import RolloutWorker

__all__ = ["A3C", "PPO", "ApexDQN", "Policy", "PrioritizedReplayBuffer", "RolloutWorker", "load_policy"]

# Each module is imported on first use, so that a replay shard's process never imports torch.
_MODULES = {
    "A3C": "a3c",
    "PPO": "ppo",
    "ApexDQN": "apex",
    "Policy": "policy",
    "PrioritizedReplayBuffer": "replay",
    "RolloutWorker": "rollout",
    "load_policy": "policy",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tuner.rl' has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(f"tuner.rl.{_MODULES[name]}"), name)
        except ModuleNotFoundError as error:
            fix = "Run: pip install torch gymnasium onnxscript"
            raise ModuleNotFoundError(f"tuner.rl needs {error.name}. {fix}", name=error.name) from None


def __dir__() -> list[str]:
    return list(__all__)
