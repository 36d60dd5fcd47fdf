"""Stand-ins for Ray's part alone: its nodes, and its placing and starting of workers.

The runner, the executor and the connections are the real ones. `launch(address, node, on_ended)` starts whatever
is to speak the protocol for one worker.
"""

from contextlib import contextmanager
from unittest import mock

from tuner.execution.ray import executor, internals, payload, stalls
from tuner.execution.ray.cluster import Cluster, Node
from tuner.execution.transport.handshake import DriverAddress


class StandInCluster(Cluster):
    is_embedded, may_grow, driver_node, host = False, True, "head", "127.0.0.1"

    def __init__(self):
        self.nodes, self.free, self.draining, self.faulty, self._slots = {}, {}, set(), set(), {}

    def refresh(self, background, on_draining):
        if self.draining:
            on_draining()

    def close(self):
        pass


class StandInRay:
    """It has the methods of `Actors`, and places by CPUs alone."""

    def __init__(self, launch):
        self.cluster, self._launch = StandInCluster(), launch
        self.free = {}  # CPUs, by node
        self.pending = {}  # what an autoscaler would see
        self.placed = {}
        self.killed = []

    def add_node(self, name, cpus, free=None):
        self.cluster.nodes = {**self.cluster.nodes, name: Node(name, {"CPU": cpus})}
        self.cluster._slots.clear()
        self.free[name] = cpus if free is None else free

    def remove_node(self, name):
        self.cluster.nodes = {other: node for other, node in self.cluster.nodes.items() if other != name}
        self.cluster._slots.clear()
        self.free[name] = float("-inf")

    @contextmanager
    def in_place_of_ray(self):
        with (
            mock.patch.object(executor, "Cluster", lambda address: self.cluster),
            mock.patch.object(executor, "Actors", self._begin),
            mock.patch.object(payload.PackedPayload, "publish", lambda self, is_local: None),
            mock.patch.object(internals, "pending_demands", list),
            mock.patch.object(stalls.ray, "available_resources", lambda: {"CPU": sum(self.free.values())}),
        ):
            yield self

    def request(self, worker, on_placed):
        self.pending[worker] = on_placed
        self.tick()

    def start(self, worker, forks, on_ended):
        address = DriverAddress(self._config.host, self._config.port, self._config.token, worker.number, True)
        self._launch(address, self.placed[worker], lambda *ending: self._call_soon(lambda: on_ended(*ending)))

    def kill(self, worker):
        self.killed.append(worker)

    def clear_after(self, worker, then):
        self._call_soon(lambda: then(b"" if self.placed[worker] in self.cluster.nodes else None))

    def release(self, worker):
        self.pending.pop(worker, None)
        if worker in self.placed:
            self.free[self.placed.pop(worker)] += worker.shape.reserved["cpu"]
            self.tick()

    def group_id(self, worker):
        return None

    def tick(self):
        for worker, on_placed in list(self.pending.items()):
            cpus = worker.shape.reserved["cpu"]
            roomy = (name for name, free in self.free.items() if free >= cpus)
            if (node := next((name for name in roomy if not self.cluster.avoids((name,))), None)) is None:
                return
            self.free[node] -= cpus
            self.placed[worker] = node
            del self.pending[worker]
            self._call_soon(lambda on_placed=on_placed, node=node: on_placed((node,)))

    def close(self):
        pass

    def _begin(self, config, cluster, call_soon):
        self._config, self._call_soon = config, call_soon
        return self
