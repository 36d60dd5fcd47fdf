"""Gradient descent over a `WorkerSet`: remote workers sample and compute gradients, and the local one applies them."""

from __future__ import annotations

import math
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import ray

from tuner.common.validators import checked, real, whole
from tuner.distributed.messages import broadcast_message, check_message
from tuner.distributed.worker_set import RemoteWorker, WorkerSet
from tuner.errors import InputError

Gradients = Sequence[Any]


class _Task(NamedTuple):
    message_key: str  # under which its optimizer broadcasts the number of updates applied
    update: int


_current_task: _Task | None = None  # set in a worker while its optimizer may go on without it


class _GradientResult(NamedTuple):
    gradients: Gradients | None
    info: Any
    steps: int
    update: int  # the number of updates that had been applied to the weights that it used


def should_stop() -> bool:
    """Return whether the `SyncOptimizer` has moved on without this worker, so that its `sample()` can return early."""
    return _current_task is not None and (check_message(_current_task.message_key) or 0) > _current_task.update


def average_gradients(gradients: Sequence[Gradients | None], weights: Sequence[float] | None = None) -> list[Any]:
    """Return the mean of the workers' gradients, weighted by `weights`, which are the sizes of their batches.

    A worker whose gradients are None is left out. A single gradient that is None counts as zero, unless it is None for
    every worker, in which case its mean is None too.
    """
    weights = [1] * len(gradients) if weights is None else weights
    if len(weights) != len(gradients) or any(weight < 0 for weight in weights):
        raise InputError(f"needs a batch size of 0 or more for each of {len(gradients)} workers.", ("weights",))
    present = [(each, weight) for each, weight in zip(gradients, weights, strict=True) if each is not None and weight]
    if len({len(each) for each, _ in present}) > 1:
        raise InputError("Workers gave different numbers of gradients. Give None for a parameter that has none.")
    total = sum(weight for _, weight in present)
    means: list[Any] = []
    for column in zip(*(each for each, _ in present), strict=True):
        terms = [np.asarray(g) * float(w / total) for g, (_, w) in zip(column, present, strict=True) if g is not None]
        if len({term.shape for term in terms}) > 1:
            raise InputError(f"The workers' gradients number {len(means)} differ in shape. Their models must match.")
        means.append(sum(terms[1:], terms[0]) if terms else None)
    return means


class _Optimizer:
    """Owns the gradient computations in flight, and the counts and timings of `stats()`."""

    def __init__(self, workers: WorkerSet) -> None:
        if workers.local_worker() is None:
            raise InputError("An optimizer applies gradients to the local worker. Build the WorkerSet with one.")
        self.workers, self._local = workers, workers.local_worker()
        self._message_key = f"tuner.optimizer.{uuid.uuid4().hex}"
        self._calls: dict[Any, RemoteWorker] = {}
        self._counts: Counter[str] = Counter()
        self._seconds = {"wait": 0.0, "apply": 0.0, "dispatch": 0.0}
        self._max_staleness = 0
        workers.sync_weights()

    def stats(self) -> dict[str, float]:
        """Return the counts of updates and steps so far, the gradients' staleness, and the mean times of one update."""
        updates = max(self._counts["num_updates"], 1)
        counts = ("num_updates", "num_steps_sampled", "num_steps_trained", "num_gradients_dropped")
        return {
            **{f"{phase}_time_ms": 1000 * seconds / updates for phase, seconds in self._seconds.items()},
            **{name: self._counts[name] for name in counts},
            "mean_staleness": self._counts["staleness"] / updates,
            "max_staleness": self._max_staleness,
        }

    def reset(self) -> None:
        """Drop the work in flight and send out the local worker's weights. Call it after you change them yourself."""
        self._calls.clear()
        self.workers._publish_weights()

    def _dispatch(self, message_key: str | None = None) -> None:
        """Start a gradient computation on every idle worker."""
        self.workers._require_running()
        with self._timing("dispatch"):
            busy = set(self._calls.values())
            for remote in self.workers._remotes:
                if remote not in busy:
                    self._start_computation(remote, message_key)

    def _start_computation(self, remote: RemoteWorker, message_key: str | None) -> None:
        call = self.workers._submit(remote, _compute_gradients, self._counts["num_updates"], message_key)
        self._calls[call] = remote

    def _next_result(self) -> tuple[RemoteWorker | None, _GradientResult | None]:
        """The first worker to finish (None for the local one), and its result (None if it has died)."""
        result: _GradientResult | None
        with self._timing("wait"):
            if not self._calls:
                remote, result = None, _compute_gradients(self._local, self._counts["num_updates"], None)
            else:
                [call], _ = ray.wait(list(self._calls))
                remote = self._calls.pop(call)
                result = next(self.workers._collect(remote, call), None)
        if result:
            self._counts["num_steps_sampled"] += result.steps
        return remote, result

    def _staleness(self, result: _GradientResult) -> int:
        return self._counts["num_updates"] - result.update

    def _apply(self, gradients: Gradients, steps: int, staleness: int = 0) -> None:
        with self._timing("apply"):
            self._local.apply_gradients(gradients)
        with self._timing("dispatch"):
            self.workers._publish_weights()
        self._counts.update(num_updates=1, num_steps_trained=steps, staleness=staleness)
        self._max_staleness = max(self._max_staleness, staleness)

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - began


class SyncOptimizer(_Optimizer):
    """An optimizer whose every step applies the mean of the workers' gradients, all computed on the same weights.

    A step waits until `min_fraction` of the workers have finished. The others learn of that through `should_stop()`,
    and what they send later is dropped.
    """

    def __init__(self, workers: WorkerSet, min_fraction: float = 1.0) -> None:
        self._min_fraction = checked("min_fraction", real(1e-6, 1), min_fraction)
        super().__init__(workers)
        if min_fraction < 1:
            broadcast_message(self._message_key, 0)

    def step(self) -> list[Any]:
        """Apply one averaged update, and return the `info` of each gradient that was used."""
        needed = max(math.ceil(self._min_fraction * len(self.workers._remotes) - 1e-9), 1)
        message_key = self._message_key if self._min_fraction < 1 else None
        self._dispatch(message_key)
        fresh: list[tuple[int, _GradientResult]] = []
        while len(fresh) < needed:
            remote, result = self._next_result()
            if result and not self._staleness(result):
                fresh.append((remote.index if remote else 0, result))
            elif remote:
                if result is not None:
                    self._counts["num_gradients_dropped"] += 1
                self._start_computation(remote, message_key)
        # In order of index, so that rounding does not depend on who was first.
        used = [result for _, result in sorted(fresh, key=lambda item: item[0]) if result.gradients is not None]
        if mean := average_gradients([each.gradients for each in used], [each.steps for each in used]):
            self._apply(mean, sum(each.steps for each in used))
        with self._timing("dispatch"):
            if self._calls:
                broadcast_message(self._message_key, self._counts["num_updates"])
            for remote in set(self.workers._remotes) - set(self._calls.values()):
                self.workers._send_weights(remote)
        return [each.info for each in used]


class AsyncOptimizer(_Optimizer):
    """An optimizer that applies each gradient as it arrives, and sends fresh weights to that worker alone.

    A gradient is dropped if more than `max_staleness` others were applied while it was computed. The workers keep
    computing between steps.
    """

    def __init__(self, workers: WorkerSet, grads_per_step: int = 100, max_staleness: int | None = None) -> None:
        self.grads_per_step = checked("grads_per_step", whole(1), grads_per_step)
        self._staleness_limit = math.inf if max_staleness is None else checked("max_staleness", whole(0), max_staleness)
        super().__init__(workers)

    def step(self) -> list[Any]:
        """Apply `grads_per_step` gradients one by one, and return the `info` of each."""
        infos: list[Any] = []
        self._dispatch()
        while len(infos) < self.grads_per_step:
            _, result = self._next_result()
            if result and self._staleness(result) > self._staleness_limit:
                self._counts["num_gradients_dropped"] += 1
            elif result:
                infos.append(result.info)
                if result.gradients is not None:
                    self._apply(result.gradients, result.steps, self._staleness(result))
            self._dispatch()
        return infos


def _compute_gradients(worker: Any, update: int, message_key: str | None) -> _GradientResult:
    global _current_task
    _current_task = _Task(message_key, update) if message_key else None
    try:
        batch = worker.sample()
        steps = _steps_in(batch)
        gradients, info = (None, None) if should_stop() or not steps else worker.compute_gradients(batch)
    finally:
        _current_task = None
    return _GradientResult(gradients, info, steps, update)


def _steps_in(batch: Any) -> int:
    """A batch has a `count`, or is an array or list of samples, or a dict or tuple of such columns."""
    if isinstance(count := getattr(batch, "count", None), int):
        return count
    columns = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, tuple) else [batch]
    sized = (column for column in columns if isinstance(column, list) or getattr(column, "shape", None))
    return len(next(sized, [batch]))
