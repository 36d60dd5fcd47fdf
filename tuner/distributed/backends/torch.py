"""torch.distributed: NCCL where each rank has a GPU of its own, and otherwise gloo."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from tuner.distributed.backends.base import LOOPBACK, Backend, Endpoint, prefer_loopback
from tuner.distributed.gpu_views import gpu_views
from tuner.execution.context import TrialContext


class Torch(Backend):
    can_rejoin = True

    @contextmanager
    def rendezvous(self, endpoints: list[Endpoint]) -> Iterator[list[dict[str, str]]]:
        endpoints = prefer_loopback(endpoints)
        master = endpoints[0]
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            # A TCP store would listen on every interface.
            store = f"file://{folder}/store" if master.address == LOOPBACK else f"tcp://{master.host_and_port}"
            shared = {"TUNER_STORE": store, "MASTER_ADDR": master.address, "MASTER_PORT": str(master.port)}
            # Unshared, ranks on CPUs too are each a node: Lightning's `devices=1` needs LOCAL_RANK to be 0.
            views = gpu_views([(endpoint.node, endpoint.gpus) for endpoint in endpoints], self.shares_gpus)
            yield [
                {
                    **shared,
                    "TUNER_INTERFACE": endpoint.interfaces.get(endpoint.address, ""),
                    "RANK": str(rank),
                    "WORLD_SIZE": str(len(endpoints)),
                    "LOCAL_RANK": str(view.local_rank),
                    "LOCAL_WORLD_SIZE": str(view.local_size),
                    "GROUP_RANK": str(view.group),
                    "NODE_RANK": str(view.group),
                }
                for rank, (endpoint, view) in enumerate(zip(endpoints, views, strict=True))
            ]

    def load(self) -> None:
        import torch  # noqa: F401

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        import torch.distributed

        rank, size = context.get_world_rank(), context.get_world_size()
        os.environ["TORCHELASTIC_RUN_ID"] = context.get_trial_id()  # without it, Lightning takes each rank for rank 0
        if interface := os.environ["TUNER_INTERFACE"]:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        gpus = ray.get_runtime_context().get_assigned_resources().get("GPU", 0) if torch.cuda.is_available() else 0
        device = f"cuda:{context.get_local_rank()}" if gpus else "cpu"
        if gpus:
            torch.cuda.set_device(device)  # which `.cuda()` and "cuda" then mean
        # NCCL refuses two ranks on one device.
        torch.distributed.init_process_group(
            "nccl" if gpus >= 1 else "gloo", os.environ["TUNER_STORE"], rank=rank, world_size=size
        )
        try:
            if gpus < 1:  # or a rank with nothing left to train would leave while the others are still connecting
                torch.distributed.barrier()
            yield dataclasses.replace(context, _device=device)
        finally:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()
