"""What the driver knows of Ray's nodes, and which of them it will not use."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import ray

from tuner.common.background import BackgroundQueue
from tuner.errors import TunerError
from tuner.execution.ray import internals
from tuner.execution.ray.capacity import count_slots
from tuner.execution.ray.connection import RayConnection
from tuner.model.resources import Bundle, Resources

_NODES_INTERVAL_S = 1.0


class Node(NamedTuple):
    address: str
    resources: Bundle


class _Poll(NamedTuple):
    draining: set[str]
    nodes: dict[str, Node]
    free: dict[str, Bundle]


def read_nodes() -> dict[str, Node]:
    """Those that are alive, by id."""
    alive = (node for node in ray.nodes() if node["Alive"])
    return {node["NodeID"]: Node(node["NodeManagerAddress"], node["Resources"]) for node in alive}


class Cluster:
    """After its start it asks Ray only in the background, and answers from the latest poll."""

    def __init__(self, address: str | None) -> None:
        self._connection = RayConnection(address)
        self.is_embedded = self._connection.is_embedded
        try:
            self.driver_node: str = ray.get_runtime_context().get_node_id()
            self.nodes = read_nodes()
            self.may_grow = not self.is_embedded and (len(self.nodes) > 1 or not internals.was_started_here())
            self.host: str = ray.util.get_node_ip_address() if self.may_grow else "127.0.0.1"
            self.draining = internals.draining_nodes() if self.may_grow else set()
        except BaseException:
            self._connection.close()
            raise
        self.free: dict[str, Bundle] = {}  # by node, where other work may hold some of it
        self.faulty: set[str] = set()  # nodes that cannot run trials
        self._slots: dict[tuple[Resources, int | None], int] = {}
        self._is_polling, self._nodes_read_at = False, time.monotonic()

    @property
    def usable(self) -> list[Bundle]:
        return [node.resources for name, node in self.nodes.items() if name not in self.faulty]

    def slots(self, resources: Resources, at_most: int | None = None) -> int:
        """How many trials of this shape would fit if nothing else ran."""
        if (resources, at_most) not in self._slots:
            self._slots[resources, at_most] = count_slots(resources, self.usable, at_most)
        return self._slots[resources, at_most]

    def fits(self, resources: Resources) -> bool:
        return self.slots(resources, at_most=1) > 0

    def avoids(self, nodes: tuple[str, ...]) -> bool:
        return not (self.draining.isdisjoint(nodes) and self.faulty.isdisjoint(nodes))

    def mark_faulty(self, node: str) -> None:
        self.faulty.add(node)
        self._slots.clear()

    def refresh(self, background: BackgroundQueue, on_draining: Callable[[], None]) -> None:
        if not self.may_grow and (dead := internals.dead_processes()):
            raise TunerError(
                f"Ray's {dead[0]} process has died. Everything recorded so far is safe: resume the experiment."
            )

        def take(poll: _Poll) -> None:
            (self.draining, nodes, self.free), self._is_polling = poll, False
            if nodes != self.nodes:
                self.nodes = nodes
                self._slots.clear()
            if self.draining:
                on_draining()

        if not self.is_embedded and not self._is_polling:
            self._is_polling = True
            background.submit(self._poll, then=take)

    def close(self) -> None:
        self._connection.close()

    def _poll(self) -> _Poll:
        nodes, free = self.nodes, self.free
        if time.monotonic() - self._nodes_read_at > _NODES_INTERVAL_S:
            self._nodes_read_at = time.monotonic()
            nodes, free = read_nodes() if self.may_grow else nodes, internals.free_resources()
        return _Poll(internals.draining_nodes() if self.may_grow else set(), nodes, free)
