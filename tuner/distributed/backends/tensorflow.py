"""TensorFlow's `TF_CONFIG`: for `MultiWorkerMirroredStrategy`, or with servers for `ParameterServerStrategy`."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.distributed.backends.base import Backend, Place, reachable
from tuner.execution.session import TrialContext


class TensorFlow(Backend):
    def __init__(self, parameter_servers: int) -> None:
        self._servers, self.has_chief = parameter_servers, parameter_servers > 0

    def world_size(self, places: list[Place]) -> int:
        return len(places) - self._servers - self.has_chief

    @contextmanager
    def rendezvous(self, places: list[Place]) -> Iterator[list[dict[str, str]]]:
        roles = ["chief"] * self.has_chief + ["worker"] * self.world_size(places) + ["ps"] * self._servers
        cluster: dict[str, list[str]] = {}
        tasks = []
        for role, place in zip(roles, reachable(places), strict=True):
            tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
            cluster[role].append(f"{place.address}:{place.port}")
        yield [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        import tensorflow as tf

        if self.has_chief and context.get_world_rank() > 0:
            setting = json.loads(os.environ["TF_CONFIG"])
            role, index = setting["task"]["type"], setting["task"]["index"]
            tf.distribute.Server(tf.train.ClusterSpec(setting["cluster"]), role, index, "grpc").join()
        yield dataclasses.replace(context, _device="/GPU:0" if tf.config.list_physical_devices("GPU") else "/CPU:0")
