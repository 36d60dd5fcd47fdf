"""Trains each algorithm with its learner on a stand-in for a GPU, in a process of its own.

The stand-in computes on the CPU, but as with CUDA its tensors cannot be mixed with the CPU's or read by numpy.
"""

import pickle

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from torch.utils import _pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.rl.tasks import bandit
from tuner.rl import A3C, PPO, Policy, RolloutWorker
from tuner.rl.algorithm import Algorithm
from tuner.rl.networks import tensors

_setup_privateuseone_for_python_backend("other")
DEVICE, aten = torch.device("other", 0), torch.ops.aten


class Elsewhere(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        tensor = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype, device=DEVICE)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        given = [each for each in _pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if op is not aten.copy_.default and any(type(each) is not cls and each.ndim for each in given):
            raise RuntimeError(f"{op} got tensors on two devices")
        leaves = kwargs.get("device") == torch.device("cpu")
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        inner_args, kwargs = _pytree.tree_map_only(cls, lambda each: each.inner, (args, kwargs))
        result = op(*inner_args, **kwargs)
        if op._schema.is_mutable and result is not None:
            return args[0]
        return result if leaves else _pytree.tree_map_only(torch.Tensor, cls, result)


def empty(size, dtype=None, **options):
    return Elsewhere(torch.empty(size, dtype=dtype))


def empty_strided(size, stride, dtype=None, **options):
    return Elsewhere(torch.empty_strided(size, stride, dtype=dtype))


def copy_from(source, target, non_blocking=False):
    target.inner.copy_(source)
    return target


library = torch.library.Library("aten", "IMPL")
for name, kernel in (("empty.memory_format", empty), ("empty_strided", empty_strided), ("_copy_from", copy_from)):
    library.impl(name, kernel, "PrivateUse1")
Algorithm._device = lambda self: DEVICE

OBSERVATIONS = Dict(view=Box(0, 255, (8, 8, 1), np.uint8), mode=Discrete(3))
ACTIONS = Tuple([MultiDiscrete([2, 3]), Box(0, np.inf, (2,))])


class Own(torch.nn.Embedding):
    def forward(self, batch):
        return super().forward(batch["mode"])


for algorithm, own in ((PPO, {}), (PPO, {"network": lambda space: Own(3, 2)}), (A3C, {"grads_per_step": 2})):
    config = bandit(OBSERVATIONS, ACTIONS, evaluation_interval=1, **own)
    del config["num_epochs"]
    learner = algorithm(config)
    learner.step()
    assert all(each.device == DEVICE for each in learner.network.parameters())
    saved = pickle.dumps(learner.save_checkpoint(""))
    assert b"Elsewhere" not in saved
    learner.load_checkpoint(pickle.loads(saved))
    learner.step()
    assert Policy(pickle.loads(saved)["policy"]).act(OBSERVATIONS.sample()) in ACTIONS

config = bandit(OBSERVATIONS, ACTIONS[0])
del config["num_epochs"]
sampler = RolloutWorker(0, config, "q")
network = sampler.network.to(DEVICE)
network.td_errors(tensors(sampler.sample(), DEVICE), network).sum().backward()
assert network.layers[0].weight.grad.cpu().any()
