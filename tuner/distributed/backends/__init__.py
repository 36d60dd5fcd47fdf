"""How the ranks of a data-parallel trial find each other, for each library."""

from __future__ import annotations

import importlib.util

from tuner.distributed.backends.base import Backend, Endpoint, endpoint_of_this_process
from tuner.distributed.backends.horovod import Horovod
from tuner.distributed.backends.tensorflow import TensorFlow
from tuner.distributed.backends.torch import Torch
from tuner.errors import InputError, did_you_mean

__all__ = ["Backend", "Endpoint", "backend_named", "endpoint_of_this_process"]

_NAMES = ("torch", "tensorflow", "horovod")


def backend_named(name: str, parameter_servers: int, shares_gpus: bool) -> Backend:
    if name not in _NAMES:
        raise InputError(f"{name!r} is not known. {did_you_mean(name, _NAMES)}", ("backend",))
    if parameter_servers and name != "tensorflow":
        raise InputError('is only for backend="tensorflow". Leave it out.', ("num_parameter_servers",))
    if shares_gpus and name == "tensorflow":
        raise InputError(
            'is not for backend="tensorflow", where each rank would train on every GPU that it sees. Leave it out.',
            ("share_cuda_visible_devices",),
        )
    if importlib.util.find_spec(name) is None:
        raise InputError(f"{name} is not installed. Run `pip install {name}`, on every node.", ("backend",))
    if name == "tensorflow":
        return TensorFlow(parameter_servers)
    return Torch(shares_gpus) if name == "torch" else Horovod(shares_gpus)
