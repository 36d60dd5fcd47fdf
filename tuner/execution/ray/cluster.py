"""What the driver knows of Ray's nodes."""

from __future__ import annotations

import ray

from tuner.errors import TunerError
from tuner.execution.ray import internals
from tuner.execution.ray.capacity import count_slots
from tuner.execution.ray.connection import RayConnection, alive_nodes
from tuner.model.resources import Resources


class Cluster:
    def __init__(self, address: str | None) -> None:
        self._connection = RayConnection(address)
        self.is_embedded = self._connection.is_embedded
        try:
            self.driver_node: str = ray.get_runtime_context().get_node_id()
            self.nodes = alive_nodes()
            self.may_grow = not self.is_embedded and (len(self.nodes) > 1 or not internals.was_started_here())
        except BaseException:
            self.close()
            raise
        self._slots: dict[Resources, int] = {}

    def slots(self, resources: Resources) -> int:
        """How many trials of this shape fit at once."""
        if resources not in self._slots:
            self._slots[resources] = count_slots(resources, self.nodes)
        return self._slots[resources]

    def refresh(self) -> None:
        if self.may_grow:
            self.nodes = alive_nodes()
            self._slots.clear()
        elif dead := internals.dead_processes():
            raise TunerError(
                f"Ray's {dead[0]} process has died. Everything recorded so far is safe: resume the experiment."
            )

    def close(self) -> None:
        self._connection.close()
