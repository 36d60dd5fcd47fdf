"""Writes a network's greedy policy as an ONNX model."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from tuner.errors import KeyPath, TunerError
from tuner.rl.nested import leaves
from tuner.rl.networks import Network


class _Greedy(nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batches: list[Tensor]) -> list[Tensor]:
        actions = self.network.actions
        logits, reals = self.network.greedy(self.network.observations.flatten(batches))
        choices = logits.argmax(-1) if actions.head_sizes else reals
        columns = actions.decode_leaves(choices, reals.double(), torch.from_numpy)
        dtypes = [torch.from_numpy(np.empty(0, leaf.dtype)).dtype for _, leaf in actions.leaves]
        return [column.to(dtype) for column, dtype in zip(columns, dtypes, strict=True)]


def export_onnx(network: Network, path: str | os.PathLike[str]) -> None:
    """It has an input for each leaf of the observations, and an output for each leaf of the actions."""
    if not importlib.util.find_spec("onnxscript"):
        raise ModuleNotFoundError("Policy.export needs onnxscript. Run: pip install onnxscript", name="onnxscript")
    inputs = leaves(network.observations.space)
    examples = [torch.zeros(2, *leaf.shape, dtype=_dtype_of(leaf)) for _, leaf in inputs]
    batch = torch.export.Dim("batch", max=2**31)  # PyTorch 2.6 refuses one without a bound
    shapes = ([{0: batch}] + [{0: torch.export.Dim.DYNAMIC}] * (len(inputs) - 1),)
    try:
        # Given the module itself, an older PyTorch would trace only the branch that the examples take.
        program = torch.export.export(_Greedy(network).eval(), (examples,), dynamic_shapes=shapes, strict=False)
        model = torch.onnx.export(
            program,
            (examples,),
            input_names=[_name("observation", place) for place, _ in inputs],
            output_names=[_name("action", place) for place, _ in network.actions.leaves],
            dynamic_shapes=shapes,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise TunerError(
            f"PyTorch cannot export this network: {cause}. Its forward() must be one that torch.export can trace, "
            "with no branch on the values of its inputs."
        ) from error
    model.save(path, external_data=False)


def _dtype_of(leaf: Any) -> torch.dtype:
    return torch.int64 if isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete) else torch.float32


def _name(root: str, path: KeyPath) -> str:
    return ".".join(map(str, (root, *path)))
