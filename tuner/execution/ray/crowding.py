"""Gives a trial that has run out of memory fewer neighbours, by reserving more for it than it asks for."""

from __future__ import annotations

import math
import re

from tuner.execution.ray.worker import Shape
from tuner.model.executor import Failure, FailureSource, Job
from tuner.model.resources import Resources

# In the words of Python, the system, C++, and torch's allocator and data loader.
_NO_MEMORY = re.compile(
    r"^\w*(?<!OutOf)MemoryError|[Cc]an(not|'t) allocate memory|bad_alloc|worker .* killed by signal: Killed"
)
_NO_GPU_MEMORY = re.compile(r"(CUDA|HIP)\b.* out of memory|ResourceExhaustedError|RESOURCE_EXHAUSTED")


class Crowding:
    """Each failure halves a trial's neighbours. Once it has run out of memory alone, the fault is its own."""

    def __init__(self) -> None:
        self._reserved: dict[int, Shape] = {}  # by trial
        self._allowed: dict[int, int] = {}  # neighbours, by trial

    def shape_of(self, job: Job) -> Shape:
        shape = self._reserved.get(job.trial)
        return shape if shape and shape.asked == job.resources else Shape(job.resources, job.resources)

    def make_room(self, job: Job, failure: Failure, neighbours: int, cpus: float) -> bool:
        """Whether the job may have failed for its neighbours, and will now have fewer. Its node can give `cpus`."""
        neighbours = min(neighbours, self._allowed.get(job.trial, neighbours))
        if not neighbours:
            return False
        before = self.shape_of(job).reserved
        if _NO_GPU_MEMORY.search(failure.summary):
            reserved = _with_more_of_its_gpu(before)
        elif failure.source is FailureSource.MEMORY or _NO_MEMORY.search(failure.summary):
            self._allowed[job.trial] = neighbours // 2
            reserved = _leaving_room_for(neighbours // 2, job.resources, cpus)
        else:
            return False
        self._reserved[job.trial] = Shape(job.resources, reserved)
        return reserved not in (before, job.resources)

    def forget(self, job: Job) -> None:
        self._reserved.pop(job.trial, None)


def _with_more_of_its_gpu(resources: Resources) -> Resources:
    """Only a fraction of a GPU is shared."""
    bundles = (
        {**bundle, "GPU": min(2 * bundle["GPU"], 1)} if 0 < bundle.get("GPU", 0) < 1 else bundle
        for bundle in resources.bundles
    )
    return Resources(tuple(bundles), resources.strategy)


def _leaving_room_for(neighbours: int, asked: Resources, total: float) -> Resources:
    """Resources that leave, of the `total` CPUs, only enough for that many neighbours."""
    own = asked["cpu"]
    if len(asked.bundles) > 1 and own > total:  # its ranks are on several nodes, and each has to keep others away
        own = max(bundle.get("CPU", 0) for bundle in asked.bundles)
    factor = (total - neighbours * own) / own if own else 0
    if factor <= 1:
        return asked
    bundles = (
        {**bundle, "CPU": math.floor(bundle["CPU"] * factor * 1000) / 1000} if bundle.get("CPU") else bundle
        for bundle in asked.bundles
    )
    return Resources(tuple(bundles), asked.strategy)
