"""Says why nothing is happening, when Ray is waiting for resources or starting processes."""

from __future__ import annotations

import time
from collections.abc import Iterator

import ray

from tuner.execution.ray import internals
from tuner.execution.ray.actor_handle import ActorHandle
from tuner.execution.ray.capacity import shortfall
from tuner.execution.ray.cluster import Cluster
from tuner.execution.ray.pool import Pool
from tuner.model.events import trial_id_of
from tuner.model.resources import show_resources

_PATIENCE_S = 10.0
_INTERVAL_S = 2.0
_NOTABLE_STARTING_S = 30.0


class StallWatch:
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._cluster, self._pool = cluster, pool
        self._next_check = 0.0
        self._said: set[str] = set()
        self.why_not_forked: str | None = None
        self._starting_s = self._working_s = 0.0  # of the workers since then

    def note_exit(self, worker: ActorHandle) -> None:
        if self.why_not_forked:
            starting_s, worker.starting_s = worker.starting_s, 0.0
            self._starting_s += starting_s
            self._working_s += time.monotonic() - worker.job_began

    def check(self, now: float) -> Iterator[str]:
        if now < self._next_check:
            return
        self._next_check = now + _INTERVAL_S
        for topic, warning in (*self._waiting_trials(now), *self._waiting_tasks(now), *self._slow_starts()):
            if topic not in self._said:
                self._said.add(topic)
                yield warning

    def _slow_starts(self) -> Iterator[tuple[str, str]]:
        if self._starting_s > max(self._working_s, _NOTABLE_STARTING_S):
            yield (
                "starts",
                f"Most of the time goes into starting processes. Each trial gets a new one, since "
                f"{self.why_not_forked}. If trials leave nothing behind that changes the next, set reuse_actors=True.",
            )

    def _waiting_trials(self, now: float) -> Iterator[tuple[str, str]]:
        may_be_crowded_out = "busy" not in self._said and not any(w.hello for w in self._pool.workers.values())
        for worker in self._pool.starting:
            if worker.job and not self._cluster.slots(worker.resources):
                yield (
                    "size",
                    f"Waiting for the cluster to grow: {shortfall(worker.resources, self._cluster.nodes)}",
                )
            elif worker.job and may_be_crowded_out and now - worker.since > _PATIENCE_S:
                asked, free = worker.resources.required_resources, ray.available_resources()
                if self._has_reserved():
                    return  # the actor is only slow to start
                yield (
                    "busy",
                    (
                        f"No trial can start yet: one needs {show_resources(asked)}, and other work on this Ray "
                        f"leaves {show_resources({name: free.get(name, 0) for name in asked})}. Waiting for it."
                    ),
                )

    def _has_reserved(self) -> bool:
        groups = (worker.group for worker in self._pool.starting if worker.group)
        return any(ray.util.placement_group_table(group).get("state") == "CREATED" for group in groups)

    def _waiting_tasks(self, now: float) -> Iterator[tuple[str, str]]:
        silent = [w for w in self._pool.by_job.values() if w.is_ready and now - w.since > _PATIENCE_S]
        if not silent or "tasks" in self._said:
            return
        # Ray names a placement group's resources after the group.
        wanted = " ".join(name for demand in internals.pending_demands() for name in demand)
        for worker in silent:
            if worker.job and worker.group and worker.group.id.hex() in wanted:
                yield (
                    "tasks",
                    (
                        f"Trial {trial_id_of(worker.job.trial)} may be stalled: it has reported nothing for "
                        f"{now - worker.since:.0f} s, and Ray tasks or actors that it started are waiting for "
                        f"resources. They can use only the trial's own bundles, {list(worker.resources.bundles)}. "
                        'Add a bundle for each, as in resources_per_trial=[{"cpu": 1}, {"cpu": 1}].'
                    ),
                )
