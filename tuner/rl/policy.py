"""A trained network, ready to act."""

from __future__ import annotations

import copy
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.errors import InputError, TunerError, brief
from tuner.model.checkpoint import Checkpoint
from tuner.rl.actions import Actions
from tuner.rl.export import export_onnx
from tuner.rl.nested import rows_of
from tuner.rl.networks import NETWORKS, Network, QNetwork
from tuner.rl.observations import Observations
from tuner.rl.pickling import dumps_with_code
from tuner.rl.trees import Array

_PYTHON = "{}.{}".format(*sys.version_info)


class Policy:
    """Owns a copy of a trained network, and needs neither Ray nor an environment. It can be pickled."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._network = _network_in(state)
        self._rng = np.random.default_rng()
        self._encoders: dict[int, Callable[[Any], Array]] = {}  # by row

    def act(self, observation: Any, explore: bool = False) -> Any:
        """The action for one of the environment's own observations, or a batch of actions for a batch.

        With `explore`, PPO and A3C draw it. Where frames are stacked, each row goes on from that of the last call.
        """
        observations, actions = self._network.observations, self._network.actions
        rows = rows_of(observations.env_space, observation)
        try:
            flat = [self._encoder(row)(each) for row, each in enumerate([observation] if rows is None else rows)]
        except (LookupError, TypeError, ValueError, TunerError) as error:
            raise InputError(
                f"act() takes an observation from {brief(observations.env_space, 200)}, or a batch of them, and got "
                f"{brief(observation)}: {error}"
            ) from error
        batch = np.array(flat, observations.dtype).reshape(len(flat), observations.size)
        if not np.isfinite(batch).all():
            raise InputError("act() got an observation that is not finite.")
        chosen = self._network.act(batch, self._rng if explore else None)
        return actions.decode(chosen)[0] if rows is None else actions.decode_batch(chosen)

    __call__ = act

    def reset(self, rows: Any = None) -> None:
        """Forget the stacked frames and what `preprocess` remembers, at an episode's start: of these rows, or all."""
        picked = np.atleast_1d(list(self._encoders) if rows is None else rows)
        for row in np.flatnonzero(picked) if picked.dtype == bool else picked:
            self._encoders.pop(int(row), None)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model from a batch of preprocessed observations to greedy actions."""
        export_onnx(self._network, path)

    def _encoder(self, row: int) -> Callable[[Any], Array]:
        row = row if self._network.observations.may_have_state else 0
        if row not in self._encoders:
            self._encoders[row] = self._network.observations.new_encoder()
        return self._encoders[row]

    def __getstate__(self) -> dict[str, Any]:
        return policy_state(self._network)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if old := state.get("_network"):  # pickled in format 1
            inputs, spaces, hidden = old.blueprint
            kind = "q" if isinstance(old, QNetwork) else "actor_critic"
            state = {
                "network": kind,
                "inputs": inputs,
                "spaces": spaces,
                "hidden": hidden,
                "weights": old.get_weights(),
            }
        Policy.__init__(self, state)


def policy_state(network: Network, is_format_1: bool = False) -> dict[str, Any]:
    """What a checkpoint holds of a network. The module is pickled apart, so that a resume need not load it."""
    module = network if network.device.type == "cpu" else copy.deepcopy(network).cpu()
    return {
        "weights": network.get_weights(),
        "module": dumps_with_code(module),
        "python": _PYTHON,
        "is_format_1": is_format_1,
    }


def was_trained_in_format_1(state: dict[str, Any]) -> bool:
    """Such a network takes images flat, and does not scale the actions of a Box with an open side."""
    return bool(state.get("is_format_1", True))


def weights_in(state: dict[str, Any]) -> list[Array]:
    if state.get("network") == "q":  # in format 1, and so without its `largest_reward`
        return [np.zeros((), np.float32), *state["weights"]]
    return state["weights"]


def _network_in(state: dict[str, Any]) -> Network:
    if "module" in state:
        if state["python"] != _PYTHON and b"_make_function" in state["module"]:
            raise InputError(
                f"This policy holds code of your own, compiled by Python {state['python']}, and this is {_PYTHON}. "
                "Load it there, and export it to ONNX if it must run here."
            )
        return pickle.loads(state["module"])
    observed, action_space, preprocess = state["spaces"]
    source = observed if preprocess is None else gym.spaces.Box(-np.inf, np.inf, (state["inputs"],))
    observations = Observations(observed, preprocess, source, finds_images=False)
    network = NETWORKS[state["network"]](observations, Actions(action_space, is_format_1=True), state["hidden"])
    network.set_weights(weights_in(state))
    return network


def load_policy(checkpoint: Checkpoint | str | os.PathLike[str]) -> Policy:
    """From a checkpoint of PPO, A3C or ApexDQN. This unpickles: load only what you trust."""
    checkpoint = Checkpoint(checkpoint) if isinstance(checkpoint, str | os.PathLike) else checkpoint
    state = checkpoint.load() if isinstance(checkpoint, Checkpoint) else None
    if not isinstance(state, dict) or "policy" not in state:
        raise InputError(f"{brief(checkpoint)} holds no policy. Pass the best_checkpoint of PPO, A3C or ApexDQN.")
    return Policy(state["policy"])
