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
from tuner.storage.disk import full_disk

_FAILED_STARTS = 3  # in a row on one node


class Faults:
    def __init__(self, cluster: Cluster, folder: str, warn: Callable[[str], None]) -> None:
        self._cluster, self._folder, self._warn = cluster, folder, warn
        self.crowding = Crowding()
        self._failed_starts: Counter[frozenset[str]] = Counter()
        self._last_failed_start: dict[frozenset[str], float] = {}
        self._could_not_write: set[int] = set()  # trials
        self._has_warned_of_memory = False

    def on_started(self, worker: Worker) -> None:
        self._failed_starts.pop(worker.nodes, None)

    def on_failed_start(self, worker: Worker, error: BaseException | None) -> None:
        """A node on which that keeps happening is given up, and the run ends if it was the last."""
        nodes = worker.nodes
        if worker.started_at > self._last_failed_start.get(nodes, 0):  # one fault takes all its starting actors
            self._failed_starts[nodes] += 1
            self._last_failed_start[nodes] = time.monotonic()
        if self._failed_starts[nodes] < _FAILED_STARTS or nodes & self._cluster.faulty:
            return
        cause = getattr(error, "cause", None)
        why = (
            str(cause)
            if isinstance(cause, TunerError)
            else "Ray cannot start an actor. Check that every node has the same Python and the same version of "
            f"tuner-hpo, then resume. Ray said: {error}"
        )
        if len(nodes) != 1 or not self._give_up(next(iter(nodes)), worker, why):
            raise TunerError(why)

    def judge(self, worker: Worker, job: Job, failure: Failure, neighbours: int) -> Failure:
        """The failure as the runner is to hear of it."""
        node = self._cluster.nodes.get(worker.hello.node) if worker.hello else None
        if failure.source is FailureSource.STORAGE and self._is_the_nodes_disk(worker, job, failure):
            return Failure("its node could not write", failure.details, FailureSource.WORKER)
        if failure.source in (FailureSource.TRIAL, FailureSource.MEMORY) and node:
            has_room = self.crowding.make_room(job, failure, neighbours, node.resources)
            if has_room and self._cluster.fits(self.crowding.shape_of(job).reserved):
                self._warn_of_memory(job, failure)
                why = f"it runs again with fewer neighbours, after this: {failure.summary}"
                return Failure(why, failure.details, FailureSource.WORKER)
            if has_room:
                self.crowding.forget(job)
        return failure

    def _is_the_nodes_disk(self, worker: Worker, job: Job, failure: Failure) -> bool:
        """If the same trial cannot write on a second node either, they share the disk or the cause."""
        if not worker.hello or job.trial in self._could_not_write or full_disk(self._folder):
            return False
        self._could_not_write.add(job.trial)
        return self._give_up(worker.hello.node, worker, failure.summary.partition(" Everything recorded")[0])

    def _give_up(self, node: str, worker: Worker, why: str) -> bool:
        """False if no other could take its trials."""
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
