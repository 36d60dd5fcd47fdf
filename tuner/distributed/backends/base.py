"""What a back end does, in the trial's process and in each rank's."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import psutil
import ray

from tuner.execution.session import TrialContext

LOOPBACK = "127.0.0.1"


class Place(NamedTuple):
    node: str
    address: str
    port: int  # free a moment ago
    interfaces: dict[str, str]  # their names, by address


class Backend:
    can_rejoin = False  # whether a process can join a second group
    has_chief = False  # an extra rank 0 runs the function, and the others serve it

    def world_size(self, places: list[Place]) -> int:
        return len(places)

    def rendezvous(self, places: list[Place]) -> AbstractContextManager[list[dict[str, str]]]:
        """In the trial, while the group lives. Gives each rank's environment variables."""
        raise NotImplementedError

    def load(self) -> None:
        """In a rank, before its random generators are seeded."""

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        """In a rank, around the user's function. Gives the context with its device."""
        yield context


def place_of_this_process() -> Place:
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    interfaces = {each.address: name for name, addresses in psutil.net_if_addrs().items() for each in addresses}
    return Place(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), port, interfaces)


def reachable(places: list[Place]) -> list[Place]:
    """Ranks on one machine talk over loopback."""
    is_one_machine = len({place.address for place in places}) == 1
    return [place._replace(address=LOOPBACK) if is_one_machine else place for place in places]
