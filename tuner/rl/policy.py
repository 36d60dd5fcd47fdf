"""A trained network, ready to act."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from tuner.errors import InputError, brief
from tuner.model.checkpoint import Checkpoint
from tuner.rl.environments import Spaces
from tuner.rl.networks import NETWORKS, Network


class Policy:
    def __init__(self, state: dict[str, Any]) -> None:
        self._network = NETWORKS[state["network"]](state["inputs"], Spaces(*state["spaces"]), state["hidden"])
        self._network.set_weights(state["weights"])
        self._rng = np.random.default_rng()

    def act(self, observation: Any, explore: bool = False) -> Any:
        """The action for one of the environment's own observations. With `explore`, PPO and A3C draw it."""
        spaces = self._network.spaces
        return spaces.decode(self._network.act(spaces.encode(observation).copy(), self._rng if explore else None))

    __call__ = act


def state_of(network: Network) -> dict[str, Any]:
    """It names none of tuner's classes, so it outlives changes to them."""
    inputs, spaces, hidden = network.blueprint
    kind = next(name for name, each in NETWORKS.items() if isinstance(network, each))
    return {
        "network": kind,
        "inputs": inputs,
        "spaces": tuple(spaces),
        "hidden": hidden,
        "weights": network.get_weights(),
    }


def load_policy(checkpoint: Checkpoint | str | os.PathLike[str]) -> Policy:
    """From a checkpoint of PPO, A3C or ApexDQN. This unpickles: load only what you trust."""
    checkpoint = Checkpoint(checkpoint) if isinstance(checkpoint, str | os.PathLike) else checkpoint
    state = checkpoint.load() if isinstance(checkpoint, Checkpoint) else None
    if not isinstance(state, dict) or "policy" not in state:
        raise InputError(
            f"{brief(checkpoint)} holds no policy. Run with checkpoint_at_end=True, and pass best_checkpoint."
        )
    return Policy(state["policy"])
