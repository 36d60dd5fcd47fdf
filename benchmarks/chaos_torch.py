"""The trainables of `chaos.py` that need PyTorch, which is slow to import."""

import torch.distributed
from chaos_trial import Noting, train

import tuner
import tuner.rl
from tuner.distributed import data_parallel


def _on_rank(config):
    torch.distributed.barrier()
    if tuner.get_context().get_world_rank() == 0:
        train(config)


on_two_ranks = data_parallel(_on_rank, num_workers=2, resources_per_worker={"cpu": 0.25})


class Learner(Noting, tuner.rl.PPO):
    extra_config_keys = ("log",)
