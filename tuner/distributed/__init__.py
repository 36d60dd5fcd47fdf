"""Trials that are groups of processes."""

from tuner.distributed.messages import broadcast_message, check_message
from tuner.distributed.optimizers import AsyncOptimizer, SyncOptimizer, average_gradients, should_stop
from tuner.distributed.packing import pack, unpack
from tuner.distributed.parallel import data_parallel
from tuner.distributed.worker_set import WorkerSet

__all__ = [
    "AsyncOptimizer",
    "SyncOptimizer",
    "WorkerSet",
    "average_gradients",
    "broadcast_message",
    "check_message",
    "data_parallel",
    "pack",
    "should_stop",
    "unpack",
]
