"""Faults that are a node's or the neighbours' and not the trial's, and what is done about each."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable

from tuner.errors import TunerError
from tuner.execution.ray.cluster import Cluster
from tuner.execution.ray.crowding import Crowding
from tuner.execution.ray.worker import Worker
from tuner.model.events import trial_id_of
from tuner.model.executor import Failure, FailureSource, Job
from tuner.model.resources import Bundle
from tuner.storage.disk import full_disk

_FAILED_STARTS = 3  # in a row on one node


class Faults:
    def __init__(self, cluster: Cluster, folder: str, warn: Callable[[str], None]) -> None:
        self._cluster, self._folder, self._warn = cluster, folder, warn
        self.crowding = Crowding()
        self._failed_starts: Counter[str] = Counter()  # by node
        self._last_failed_start: dict[str, float] = {}
        self._could_not_write: dict[int, str] = {}  # by trial, the node
        self._has_warned_of_memory = False

    def on_started(self, worker: Worker) -> None:
        self._failed_starts.pop(_node_of(worker), None)

    def on_failed_start(self, worker: Worker, error: BaseException | None) -> None:
        """A node on which that keeps happening is given up, and the run ends if it was the last."""
        node = _node_of(worker)
        if worker.started_at > self._last_failed_start.get(node, 0):  # one fault takes all its starting actors
            self._failed_starts[node] += 1
            self._last_failed_start[node] = time.monotonic()
        if self._failed_starts[node] < _FAILED_STARTS:
            return
        cause = getattr(error, "cause", None)
        why = (
            str(cause)
            if isinstance(cause, TunerError)
            else "Ray cannot start an actor. Check that every node has the same Python and the same version of "
            f"tuner-hpo, then resume. Ray said: {error}"
        )
        if not node or not self._give_up(node, worker, why):
            raise TunerError(why)

    def judge(self, worker: Worker, job: Job, failure: Failure, neighbours: list[Worker]) -> Failure:
        """The failure as the runner is to hear of it."""
        if failure.source is FailureSource.STORAGE and self._is_the_nodes_disk(worker, job, failure):
            return Failure("its node could not write", failure.details, FailureSource.WORKER)
        if failure.source not in (FailureSource.TRIAL, FailureSource.MEMORY):
            return failure
        if not self._cluster.draining.isdisjoint(worker.nodes):  # a shutdown ends processes before Ray notices
            return Failure(f"its node was draining: {failure.summary}", failure.details, FailureSource.NODE)
        count = sum(each.hello is not None for each in neighbours)
        if not self.crowding.make_room(job, failure, count, self._available_cpus(worker, neighbours)):
            return failure
        if not self._cluster.fits(self.crowding.shape_of(job).reserved):
            self.crowding.forget(job)
            return failure
        self._warn_of_memory(job, failure)
        why = f"it runs again with fewer neighbours, after this: {failure.summary}"
        return Failure(why, failure.details, FailureSource.WORKER)

    def _available_cpus(self, worker: Worker, neighbours: list[Worker]) -> float:
        """Those of its node that are free or this run's."""
        name = _node_of(worker)
        total = node.resources.get("CPU", 0) if (node := self._cluster.nodes.get(name)) else 0
        if name not in self._cluster.free:
            return total
        held = sum(
            bundle.get("CPU", 0)
            for each in (worker, *neighbours)
            for bundle, place in zip(filter(_is_reserved, each.shape.reserved.bundles), each.nodes, strict=False)
            if place == name
        )
        return min(held + self._cluster.free[name].get("CPU", 0), total)

    def _is_the_nodes_disk(self, worker: Worker, job: Job, failure: Failure) -> bool:
        """If the same trial cannot write on a second node either, they share the disk or the cause."""
        node = _node_of(worker)
        if self._could_not_write.setdefault(job.trial, node) != node or full_disk(self._folder):
            return False
        return self._give_up(node, worker, failure.summary.partition(" Everything recorded")[0])

    def _give_up(self, node: str, worker: Worker, why: str) -> bool:
        """Start no more trials on the node. False if no other node could take them."""
        cluster = self._cluster
        if node in cluster.faulty or node not in cluster.nodes:
            return True
        cluster.mark_faulty(node)
        if not cluster.fits(worker.shape.asked):
            return False
        self._warn(f"No more trials of this run start on the node {cluster.nodes[node].address}. {why}")
        return True

    def _warn_of_memory(self, job: Job, failure: Failure) -> None:
        if not self._has_warned_of_memory:
            self._has_warned_of_memory = True
            self._warn(
                f"Trial {trial_id_of(job.trial)} may have run out of memory ({failure.summary}). It runs again with "
                "fewer trials beside it, at no cost to max_failures, as will any other. To avoid that, reserve "
                '"memory" or more of a GPU in resources_per_trial, or lower max_concurrent_trials.'
            )


def _node_of(worker: Worker) -> str:
    """Empty for one that reserves nothing and has not started."""
    return worker.nodes[0] if worker.nodes else ""


def _is_reserved(bundle: Bundle) -> bool:
    return any(bundle.values())
