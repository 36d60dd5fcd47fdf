"""Horovod over gloo, with its rendezvous server in the trial's process."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from tuner.distributed.backends.base import Backend, Place, reachable
from tuner.execution.session import TrialContext


class Horovod(Backend):
    @contextmanager
    def rendezvous(self, places: list[Place]) -> Iterator[list[dict[str, str]]]:
        from horovod.runner.common.util.hosts import SlotInfo
        from horovod.runner.http.http_server import RendezvousServer

        places = reachable(places)
        hosts = [place.address for place in places]
        local_ranks = [hosts[:rank].count(host) for rank, host in enumerate(hosts)]
        slots = [
            SlotInfo(
                host,
                rank,
                local,
                local_ranks[:rank].count(local),
                len(hosts),
                hosts.count(host),
                local_ranks.count(local),
            )
            for rank, (host, local) in enumerate(zip(hosts, local_ranks, strict=True))
        ]
        server = RendezvousServer()
        port = server.start()
        try:
            server.init(slots)
            yield [_variables(slot, place, hosts[0], port) for slot, place in zip(slots, places, strict=True)]
        finally:
            server.stop()

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        yield dataclasses.replace(context, _device="cuda:0" if ray.get_gpu_ids() else "cpu")


def _variables(slot: object, place: Place, server: str, port: int) -> dict[str, str]:
    fields = ("hostname", "rank", "size", "local_rank", "local_size", "cross_rank", "cross_size")
    interface = {"gloo_iface": place.interfaces[place.address]} if place.address in place.interfaces else {}
    settings = {
        **{name: getattr(slot, name) for name in fields}, **interface, "controller": "gloo", "cpu_operations": "gloo",
        "gloo_rendezvous_addr": server, "gloo_rendezvous_port": port,
    }  # fmt: skip
    return {f"HOROVOD_{name.upper()}": str(value) for name, value in settings.items()}
