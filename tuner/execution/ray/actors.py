"""The driver's calls to Ray about its workers. They are made on a thread, so that the loop never waits for one."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from tuner.common.background import BackgroundQueue, CallSoon
from tuner.execution.processes import clear_after, unsent_output_and_clear
from tuner.execution.ray.actor import ActorConfig, TrialActor
from tuner.execution.ray.cluster import Cluster, read_nodes
from tuner.execution.ray.env_vars import variables_for
from tuner.execution.ray.worker import State, Worker
from tuner.model.resources import Bundle

_Actor = ray.remote(TrialActor)
_unsent_output_and_clear = ray.remote(unsent_output_and_clear)
_NODE_LABEL = "ray.io/node-id"


@dataclass
class _Held:
    """What Ray has for one worker."""

    group: Any = None
    actor: Any = None


class Actors:
    """Each method returns at once. Its callback is made on the loop, perhaps after the worker has been removed."""

    def __init__(self, config: ActorConfig, cluster: Cluster, call_soon: CallSoon) -> None:
        self._config, self._cluster, self._call_soon = ray.put(config), cluster, call_soon
        self._calls = BackgroundQueue("tuner-ray", call_soon)
        self._held: dict[Worker, _Held] = {}
        self._unreachable: list[Callable[[], None]] = []

    def request(self, worker: Worker, on_placed: Callable[[tuple[str, ...] | None], None]) -> None:
        """`on_placed` is given the nodes of its bundles, or None if the request has come to nothing."""
        bundles = list(filter(None, _without_zeros(worker.shape.reserved.bundles)))
        held = self._held[worker] = _Held()
        selector = self._selector()

        def reserve() -> None:
            selectors = [selector] * len(bundles) if selector else None
            held.group = ray.util.placement_group(
                bundles, worker.shape.reserved.strategy, bundle_label_selector=selectors
            )

        def nodes_of_group() -> tuple[str, ...]:
            if not self._cluster.may_grow:
                return (self._cluster.driver_node,) * len(bundles)
            nodes = ray.util.placement_group_table(held.group)["bundles_to_node_id"]
            return tuple(nodes[index] for index in sorted(nodes))

        def on_ready(ready: Future[Any]) -> None:
            if ready.exception():
                on_placed(None)
            else:
                self._calls.submit(nodes_of_group, then=on_placed)

        if bundles:
            self._calls.submit(reserve)
            self._calls.submit(lambda: self._when_done(held.group.ready(), on_ready))
        else:
            self._call_soon(lambda: on_placed(()))

    def start(self, worker: Worker, forks: bool, on_ended: Callable[[BaseException | None, int | None], None]) -> None:
        """`on_ended` is given Ray's error if the actor has died, or else what `TrialActor.serve` has returned."""
        held, bundles = self._held[worker], _without_zeros(worker.shape.asked.bundles)
        selector = self._selector()

        def create() -> None:
            place = {"scheduling_strategy": PlacementGroupSchedulingStrategy(held.group, 0, True)} if held.group else {}
            held.actor = _Actor.options(**_options(bundles), **place or {"label_selector": selector}).remote()

        def serve() -> None:
            variables = variables_for(bundles[0])
            self._when_done(held.actor.serve.remote(self._config, worker.number, worker.marker, variables, forks), end)

        def watch_again() -> None:
            if worker in self._held:
                self._when_done(held.actor.outcome.remote(), end)

        def end(call: Future[Any]) -> None:
            error = call.exception()
            if isinstance(error, ray.exceptions.ActorUnavailableError):  # only Ray's connection to it has broken
                self._unreachable.append(watch_again)
            else:
                on_ended(error, None if error else call.result())

        self._calls.submit(create)
        self._calls.submit(serve)

    def kill(self, worker: Worker) -> None:
        held = self._held[worker]
        self._calls.submit(lambda: ray.kill(held.actor))
        self._calls.submit(lambda: _clear_if_local(worker))

    def clear_after(self, worker: Worker, then: Callable[[bytes | None], None]) -> None:
        """End what a dead worker has left. `then` is given its unsent output, or None if its node has gone."""
        hello, offset = worker.hello, worker.output.offset
        assert hello

        def clear_remotely() -> None:
            there = NodeAffinitySchedulingStrategy(hello.node, soft=False)
            task = _unsent_output_and_clear.options(num_cpus=0, max_retries=3, scheduling_strategy=there)
            self._when_done(task.remote(worker.marker, hello.capture_descriptor, offset), on_cleared)

        def on_cleared(task: Future[bytes]) -> None:
            if task.exception():
                self._calls.submit(lambda: b"" if hello.node in read_nodes() else None, then=then)
            else:
                then(task.result())

        if self._cluster.may_grow:  # even on this node, where it may be another user's or in another container
            self._calls.submit(lambda: _clear_if_local(worker))
            self._calls.submit(clear_remotely)
        else:
            self._calls.submit(lambda: _clear_if_local(worker), then=lambda _: then(b""))

    def release(self, worker: Worker) -> None:
        held = self._held[worker]
        self._calls.submit(lambda: held.actor and ray.kill(held.actor))
        self._calls.submit(lambda: held.group and ray.util.remove_placement_group(held.group))
        self._calls.submit(lambda: self._held.pop(worker))

    def group_id(self, worker: Worker) -> str | None:
        group = self._held[worker].group
        return group.id.hex() if group else None

    def tick(self) -> None:
        while self._unreachable:
            self._calls.submit(self._unreachable.pop())

    def close(self) -> None:
        """An embedded Ray may be dead already, and calls to it would block; it takes its actors with it."""
        self._calls.close()
        for worker, held in self._held.copy().items():
            if worker.state is not State.REMOVED:
                _clear_if_local(worker)
            if held.actor and not self._cluster.is_embedded:
                ray.kill(held.actor)
            if held.group and not self._cluster.is_embedded:
                ray.util.remove_placement_group(held.group)
        self._held.clear()
        self._config = None

    def _selector(self) -> dict[str, str] | None:
        """Ray keeps away from a draining node by itself."""
        return {_NODE_LABEL: f"!in({','.join(sorted(self._cluster.faulty))})"} if self._cluster.faulty else None

    def _when_done(self, reference: Any, handle: Callable[[Future[Any]], None]) -> None:
        reference.future().add_done_callback(lambda done: self._call_soon(lambda: handle(done)))


def _without_zeros(bundles: tuple[Bundle, ...]) -> list[Bundle]:
    return [{name: amount for name, amount in bundle.items() if amount} for bundle in bundles]


def _options(bundles: list[Bundle]) -> dict[str, Any]:
    own = dict(bundles[0])
    cpus = own.pop("CPU", 0)
    return {
        # With one bundle the actor leaves its CPUs unclaimed, for any Ray tasks that the trial starts.
        "num_cpus": cpus if len(bundles) > 1 else 0,
        "num_gpus": own.pop("GPU", 0),
        "memory": own.pop("memory", None),
        "resources": own,
        "enable_task_events": False,
    }


def _clear_if_local(worker: Worker) -> None:
    """If it is on the driver's node, end it and what it started, without Ray's help."""
    if worker.hello and worker.hello.capture:
        clear_after(worker.marker, worker.hello.capture_descriptor)
