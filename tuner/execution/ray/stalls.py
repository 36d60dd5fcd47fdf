"""Says why nothing is happening, when Ray is waiting for resources or starting processes."""

from __future__ import annotations

import time
from collections.abc import Callable

import ray

from tuner.common.background import BackgroundQueue
from tuner.execution.ray import internals
from tuner.execution.ray.actors import Actors
from tuner.execution.ray.capacity import shortfall
from tuner.execution.ray.cluster import Cluster
from tuner.execution.ray.pool import Pool
from tuner.execution.ray.worker import State, Worker
from tuner.model.events import trial_id_of
from tuner.model.resources import Bundle, show_resources

_PATIENCE_S = 10.0
_INTERVAL_S = 2.0
_NOTABLE_STARTING_S = 30.0


class StallWatch:
    def __init__(
        self, cluster: Cluster, pool: Pool, actors: Actors, background: BackgroundQueue, warn: Callable[[str], None]
    ) -> None:
        self._cluster, self._pool, self._actors, self._background, self._warn = cluster, pool, actors, background, warn
        self._next_check = 0.0
        self._said: set[str] = set()
        self._waiting_since: dict[str, float] = {}  # by placement group, which resources are named after
        self.why_not_forked: str | None = None
        self._starting_s = self._working_s = 0.0  # summed over the trials since forking was given up

    def note_exit(self, worker: Worker) -> None:
        if self.why_not_forked:
            starting_s, worker.starting_s = worker.starting_s, 0.0
            self._starting_s += starting_s
            self._working_s += time.monotonic() - worker.job_began

    def check(self, now: float) -> None:
        if now < self._next_check:
            return
        self._next_check = now + _INTERVAL_S
        self._check_requests()
        if "tasks" not in self._said and self._silent_workers():
            self._background.submit(internals.pending_demands, then=self._check_tasks)
        if self._starting_s > max(self._working_s, _NOTABLE_STARTING_S):
            self._say(
                "starts",
                f"Most of the time goes into starting processes. Each trial gets a new one, since "
                f"{self.why_not_forked}. If trials leave nothing behind that changes the next, set reuse_actors=True.",
            )

    def _say(self, topic: str, warning: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._warn(warning)

    def _check_requests(self) -> None:
        requested = self._pool.by_state[State.REQUESTED]
        if (oldest := next(iter(requested), None)) is None:
            return
        resources = oldest.shape.reserved

        def say_busy(free: Bundle) -> None:
            asked = resources.required_resources
            if oldest.state is State.REQUESTED:
                self._say(
                    "busy",
                    f"No trial can start yet: one needs {show_resources(asked)}, and other work on this Ray "
                    f"leaves {show_resources({name: free.get(name, 0) for name in asked})}. Waiting for it.",
                )

        if not self._cluster.fits(resources):
            self._say("size", f"Waiting for the cluster to grow: {shortfall(resources, self._cluster.usable)}")
        elif "busy" not in self._said and self._pool.seconds_without_resources() > _PATIENCE_S:
            self._background.submit(ray.available_resources, then=say_busy)

    def _silent_workers(self) -> list[Worker]:
        return [each for each in self._pool.by_state[State.BUSY] if time.monotonic() - each.since > _PATIENCE_S]

    def _check_tasks(self, demands: list[Bundle]) -> None:
        """A request also waits while its process starts, so it must last, and ask for more than a place in a bundle."""
        wanted = " ".join(name for demand in demands for name in demand if not name.startswith("bundle_group_"))
        now, before, self._waiting_since = time.monotonic(), self._waiting_since, {}
        for worker in self._silent_workers():
            if not (worker.job and (group := self._actors.group_id(worker)) and group in wanted):
                continue
            since = self._waiting_since[group] = before.get(group, now)
            if now - since > _PATIENCE_S:
                self._say(
                    "tasks",
                    f"Trial {trial_id_of(worker.job.trial)} may be stalled: it has reported nothing for "
                    f"{time.monotonic() - worker.since:.0f} s, and Ray tasks or actors that it started are waiting for "
                    f"resources. They can use only the trial's own bundles, {list(worker.shape.asked.bundles)}. "
                    'Add a bundle for each, as in resources_per_trial=[{"cpu": 1}, {"cpu": 1}].',
                )
