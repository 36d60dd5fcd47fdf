"""Horovod over gloo, with its rendezvous server in the trial's process."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from tuner.distributed.backends.base import Backend, Endpoint, prefer_loopback
from tuner.execution.context import TrialContext


class Horovod(Backend):
    @contextmanager
    def rendezvous(self, endpoints: list[Endpoint]) -> Iterator[list[dict[str, str]]]:
        from horovod.runner.common.util.hosts import SlotInfo
        from horovod.runner.http.http_server import RendezvousServer

        endpoints = prefer_loopback(endpoints)
        views = self.views(endpoints)
        local_ranks = [view.local_rank for view in views]
        slots = [
            SlotInfo(
                hostname=f"host-{view.group}",  # Horovod forms its local groups by this, and never connects to it
                rank=rank,
                local_rank=view.local_rank,
                cross_rank=local_ranks[:rank].count(view.local_rank),
                size=len(views),
                local_size=view.local_size,
                cross_size=local_ranks.count(view.local_rank),
            )
            for rank, view in enumerate(views)
        ]
        server = RendezvousServer()
        port = server.start()
        try:
            server.init(slots)
            address = endpoints[0].address
            yield [_variables(slot, endpoint, address, port) for slot, endpoint in zip(slots, endpoints, strict=True)]
        finally:
            server.stop()

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        yield dataclasses.replace(context, _device=f"cuda:{context.get_local_rank()}" if ray.get_gpu_ids() else "cpu")


def _variables(slot: object, endpoint: Endpoint, server: str, port: int) -> dict[str, str]:
    fields = ("hostname", "rank", "size", "local_rank", "local_size", "cross_rank", "cross_size")
    interface = {"gloo_iface": endpoint.interfaces[endpoint.address]} if endpoint.address in endpoint.interfaces else {}
    settings = {
        **{name: getattr(slot, name) for name in fields}, **interface, "controller": "gloo", "cpu_operations": "gloo",
        "gloo_rendezvous_addr": server, "gloo_rendezvous_port": port,
    }  # fmt: skip
    return {f"HOROVOD_{name.upper()}": str(value) for name, value in settings.items()}
