"""What a back end does, in the trial's process and in each rank's."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import psutil
import ray

from tuner.distributed.gpu_views import GpuView, gpu_views
from tuner.execution.context import TrialContext

LOOPBACK = "127.0.0.1"


class Endpoint(NamedTuple):
    """Where a rank can be reached."""

    node: str
    address: str
    port: int  # was free when it was probed
    interfaces: dict[str, str]  # network interface names, by address
    gpus: tuple[str, ...] = ()  # the ids of those that Ray has given it

    @property
    def host_and_port(self) -> str:
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"


class Backend:
    """Sets up one library's process group. It is sent to every rank, so it holds only its settings."""

    can_rejoin = False  # whether a process can join a second group
    has_chief = False  # an extra rank 0 runs the function, and the others serve it

    def __init__(self, shares_gpus: bool = False) -> None:
        self.shares_gpus = shares_gpus

    def views(self, endpoints: list[Endpoint]) -> list[GpuView]:
        """Without GPUs nothing is hidden from a rank, so a node is one local group."""
        is_shared = self.shares_gpus or not any(endpoint.gpus for endpoint in endpoints)
        return gpu_views([(endpoint.node, endpoint.gpus) for endpoint in endpoints], is_shared)

    def world_size(self, endpoints: list[Endpoint]) -> int:
        return len(endpoints)

    def rendezvous(self, endpoints: list[Endpoint]) -> AbstractContextManager[list[dict[str, str]]]:
        """Entered in the trial's process for the life of the group. Gives each rank's environment variables."""
        raise NotImplementedError

    def load(self) -> None:
        """Import the library in a rank, so that its random generators are seeded with the others."""

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        """Entered in each rank around the user's function. Gives the context with its device."""
        yield context


def endpoint_of_this_process() -> Endpoint:
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    interfaces = {each.address: name for name, addresses in psutil.net_if_addrs().items() for each in addresses}
    gpus = tuple(sorted(map(str, ray.get_gpu_ids())))
    return Endpoint(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), port, interfaces, gpus)


def prefer_loopback(endpoints: list[Endpoint]) -> list[Endpoint]:
    """Use the loopback address if all ranks are on one machine."""
    is_one_machine = len({endpoint.address for endpoint in endpoints}) == 1
    return [endpoint._replace(address=LOOPBACK) if is_one_machine else endpoint for endpoint in endpoints]
