"""Which worker gets which job, and how many workers to ask for. It calls nothing: the executor acts on its answers."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable

from tuner.execution.ray.worker import Shape, State, Worker
from tuner.model.executor import Job

MAX_REQUESTS = 200  # waiting at once; Ray tries each again and again
_REQUESTS_A_TICK = 16
_OVERDUE_S = 5.0
_STUCK_S = 5.0
_IDLE_S = 60.0


class Pool:
    """Resources are reserved first, and a config is chosen only once they are. So a trial never queues in Ray.

    The exception is a job of a shape that was not foreseen, which waits here. `limit` gives the most workers of a
    shape that there could be, and `is_usable` whether a worker's nodes may be given a job.
    """

    def __init__(self, limit: Callable[[Shape], float], is_usable: Callable[[Worker], bool]) -> None:
        self._limit, self._is_usable, self._numbers = limit, is_usable, itertools.count()
        self.workers: dict[int, Worker] = {}
        self.by_state: dict[State, dict[Worker, None]] = {state: {} for state in State}  # each oldest first
        self.by_job: dict[Job, Worker] = {}
        self.waiting: dict[Job, Shape] = {}
        self.expected = 0  # how many more jobs could start now
        self.next_shape: Shape | None = None  # of those jobs
        self.is_shape_known = False  # or else it depends on the config, and the last job's stands in for it
        self._had_resources_at = time.monotonic()
        self._max_requests = _REQUESTS_A_TICK
        self._requested, self._placed, self._idle = (
            self.by_state[state] for state in (State.REQUESTED, State.PLACED, State.IDLE)
        )

    def has_room(self) -> bool:
        must_try = self.next_shape is None or not (self.is_shape_known or self.by_job)
        return not self.waiting and bool(self._idle or self._placed or must_try)

    def seconds_without_resources(self) -> float:
        """For how long Ray has left every request waiting."""
        oldest = next(iter(self._requested), None)
        return time.monotonic() - max(oldest.since, self._had_resources_at) if oldest else 0.0

    def stuck_jobs(self) -> list[Job]:
        """Those that wait for more than they asked for, which no worker of ours is holding."""
        is_stuck = self.waiting and self.seconds_without_resources() > _STUCK_S
        return [job for job, shape in self.waiting.items() if is_stuck and shape.reserved != shape.asked]

    def add(self, shape: Shape) -> Worker:
        worker = Worker(next(self._numbers), shape)
        self.workers[worker.number], self._requested[worker] = worker, None
        return worker

    def move(self, worker: Worker, state: State) -> None:
        del self.by_state[worker.state][worker]
        worker.move(state)
        if state is State.REMOVED:
            del self.workers[worker.number]
        else:
            self.by_state[state][worker] = None

    def take_job_from(self, worker: Worker) -> Job | None:
        job, worker.job = worker.job, None
        if job:
            del self.by_job[job]
        return job

    def assign_next(self) -> Worker | None:
        """Give a job to an idle or placed worker. An idle one also takes that of one that is slow to start."""
        for job, shape in self.waiting.items():
            spare = itertools.chain(self._idle, self._placed)
            if worker := next((each for each in spare if each.shape == shape and self._is_usable(each)), None):
                del self.waiting[job]
                return self._give(worker, job)
        for slow in self._overdue() if self._idle else ():
            if worker := next((each for each in self._idle if each.shape == slow.shape), None):
                return self._give(worker, self.take_job_from(slow))
        return None

    def in_the_way(self) -> list[Worker]:
        """Spare workers whose resources a job of another shape may be waiting for."""
        if not self.waiting:
            return []
        shapes = list(self.waiting.values())
        return [each for each in (*self._idle, *self._placed, *self._requested) if each.shape not in shapes]

    def missing(self) -> list[Shape]:
        """What to request: a worker for each waiting job, and then for those that are expected."""
        shape, needed = self.next_shape, []
        if self.waiting:
            needed = [*(Counter(self.waiting.values()) - Counter(each.shape for each in self._requested)).elements()]
        if shape is None or any(each != shape for each in self.waiting.values()):
            return needed
        leaving = len(self.by_state[State.RETIRING]) + len(self.by_state[State.ENDED])
        count = min(
            self.expected - self._spare(),
            self._max_requests - len(self._requested),
            self._limit(shape) - len(self.workers) + leaving,
        )
        return [shape] * int(max(count, len(needed)))

    def tick(self) -> list[Worker]:
        """Gives the workers that are no longer needed. Requests that go on waiting make room for more."""
        self._max_requests = min(len(self._requested) + _REQUESTS_A_TICK, MAX_REQUESTS)
        now = time.monotonic()
        if len(self.workers) > len(self._requested):
            self._had_resources_at = now
        shapes = list(self.waiting.values())
        unstarted = [*reversed(self._requested), *self._placed]
        for shape in shapes:
            if oldest := next((each for each in reversed(unstarted) if each.shape == shape), None):
                unstarted.remove(oldest)
        surplus = unstarted[: max(self._spare() - self.expected, 0)]
        return surplus + [worker for worker in self._idle if now - worker.since > _IDLE_S]

    def _spare(self) -> int:
        return len(self._requested) + len(self._placed) + len(self._idle) - len(self.waiting)

    def _overdue(self) -> list[Worker]:
        before = time.monotonic() - _OVERDUE_S
        starting = (*self.by_state[State.STARTING], *self.by_state[State.IMPORTING])
        return [worker for worker in starting if worker.job and worker.started_at < before]

    def _give(self, worker: Worker, job: Job | None) -> Worker:
        assert job
        worker.job, self.by_job[job] = job, worker
        return worker
