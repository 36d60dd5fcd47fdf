"""Plays back learning curves on a virtual clock, with any number of workers."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tuner.model.executor import Failure, Job, Listener, Reply, Report
from tuner.model.resources import Resources
from tuner.storage.files import checkpoint_key


class Step(NamedTuple):
    metrics: dict[str, Any]
    seconds: float = 1.0
    error: str | None = None  # the trial fails here, instead of reporting


class SimulatedExecutor:
    """Its checkpoints are names only: a trial restarts by skipping the steps that it has taken."""

    is_concurrent = False  # so that the searcher runs in line, and a seed determines everything
    gpus = 0.0

    def __init__(self, curve_of: Callable[[dict[str, Any]], Iterable[Step]], workers: int) -> None:
        self._curve_of, self._workers, self._now = curve_of, workers, 0.0
        self._curves: dict[Job, Iterator[Step]] = {}
        self._queue: list[tuple[float, int, Job, Step | None]] = []  # no step: the job exits
        self._tiebreak = itertools.count()
        self._starting: list[Job] = []

    def now(self) -> float:
        """The virtual clock, which the study is opened with."""
        return self._now

    def has_room(self) -> bool:
        return len(self._curves) < self._workers

    def expect(self, count: int, resources: Resources | None) -> None:
        pass

    def start(self, job: Job) -> None:
        self._curves[job] = itertools.islice(self._curve_of(job.config), job.iteration, None)
        self._starting.append(job)
        self._schedule(job, next(self._curves[job], None))

    def abort(self, job: Job) -> None:
        self._schedule(job, None)

    def wait(self, timeout_s: float, listener: Listener) -> None:
        while self._starting:
            listener.on_begin(self._starting.pop())
        if not self._queue or self._queue[0][0] > self._now + timeout_s:
            self._now += max(timeout_s, 1e-6)
            return
        self._now, _, job, step = heapq.heappop(self._queue)
        if job not in self._curves:  # it was aborted
            return
        if step is None or step.error is not None:
            del self._curves[job]
            listener.on_exit(job, Failure(step.error, step.error) if step and step.error is not None else None)
            return
        job.iteration, job.total_s = job.iteration + 1, job.total_s + step.seconds
        report = Report(job.iteration, step.metrics, step.seconds, job.total_s)
        reply = listener.on_report(job, report)
        if reply is Reply.SAVE:
            checkpoint = checkpoint_key(job.trial, job.attempt, job.iteration)
            reply = listener.on_report(job, report._replace(checkpoint=checkpoint, on_request=True))
        self._schedule(job, next(self._curves[job], None) if reply is Reply.CONTINUE else None)

    def wake(self, interrupt: bool = False) -> None:
        pass

    def retire_all(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _schedule(self, job: Job, step: Step | None) -> None:
        heapq.heappush(self._queue, (self._now + (step.seconds if step else 0), next(self._tiebreak), job, step))
