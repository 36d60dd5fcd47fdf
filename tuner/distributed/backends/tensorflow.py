"""TensorFlow's `TF_CONFIG`: for `MultiWorkerMirroredStrategy`, or with servers for `ParameterServerStrategy`."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.distributed.backends.base import Backend, Endpoint, prefer_loopback
from tuner.execution.context import TrialContext


class TensorFlow(Backend):
    def __init__(self, parameter_servers: int) -> None:
        super().__init__()
        self._servers, self.has_chief = parameter_servers, parameter_servers > 0

    def world_size(self, endpoints: list[Endpoint]) -> int:
        chiefs = 1 if self.has_chief else 0
        return len(endpoints) - self._servers - chiefs

    @contextmanager
    def rendezvous(self, endpoints: list[Endpoint]) -> Iterator[list[dict[str, str]]]:
        roles = ["worker"] * self.world_size(endpoints) + ["ps"] * self._servers
        if self.has_chief:
            roles.insert(0, "chief")
        cluster: dict[str, list[str]] = {}
        tasks = []
        for role, endpoint in zip(roles, prefer_loopback(endpoints), strict=True):
            tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
            cluster[role].append(endpoint.host_and_port)
        yield [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]

    @contextmanager
    def joined(self, context: TrialContext) -> Iterator[TrialContext]:
        import tensorflow as tf

        if self.has_chief and context.get_world_rank() > 0:
            setting = json.loads(os.environ["TF_CONFIG"])
            role, index = setting["task"]["type"], setting["task"]["index"]
            tf.distribute.Server(tf.train.ClusterSpec(setting["cluster"]), role, index, "grpc").join()
        yield dataclasses.replace(context, _device="/GPU:0" if tf.config.list_physical_devices("GPU") else "/CPU:0")
