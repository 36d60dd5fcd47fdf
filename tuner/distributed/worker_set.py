"""A local worker and remote ones of the same class, with one set of weights."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import ray

from tuner.common.validators import checked, whole
from tuner.distributed import hosting, placement
from tuner.errors import InputError, TunerError, brief, warn
from tuner.execution.ray.deaths import is_out_of_memory
from tuner.execution.trial.failures import OutOfMemoryError
from tuner.model.resources import Resources

T = TypeVar("T")

_MAX_DEATHS = 3  # in a row, with no call completed in between


@dataclass(eq=False)
class RemoteWorker:
    """The state of one remote worker. It stays when the worker's actor dies and is replaced."""

    index: int
    reservation: placement.Reservation
    actor: Any
    version: int = 0  # of the weights that it was last sent
    deaths: int = 0
    # The calls that set its weights or settings. They are checked for errors later.
    pending_updates: list[Any] = field(default_factory=list)


class WorkerSet:
    """A local worker and `num_workers` remote ones of the same class, which share one set of weights.

    Each is built as `worker_class(index_worker=i, **params)`: worker 0 in this process, and the others in Ray actors.
    In a trial, each remote worker takes one of the trial's spare bundles, or `resources_per_worker` of one. A worker
    that dies is replaced under the same index, and gets the current weights.
    """

    def __init__(
        self,
        worker_class: type,
        params: Mapping[str, Any] | None = None,
        num_workers: int = 2,
        local_worker: bool = True,
        resources_per_worker: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(worker_class, type):
            raise InputError(
                f"must be a plain class, without ray.remote; got {brief(worker_class)}.", ("worker_class",)
            )
        count = checked("num_workers", whole(0 if local_worker else 1), num_workers)
        self._class, self._params = worker_class, dict(params or {})
        self._resources_per_worker = (
            None if resources_per_worker is None else Resources.parse([resources_per_worker]).bundles[0]
        )
        self._remotes: list[RemoteWorker] = []
        self._setup: hosting.SharedSetup | None = None
        self._weights = self._local = None
        self._reconfiguration: Callable[[Any], object] = _no_op
        self._is_stopped = False
        self.weights_version = 0
        try:
            started = self._start(count)  # first, so that they start up while the local one is built
            self._local = worker_class(index_worker=0, **self._params) if local_worker else None
            self._wait_until_built(started)
        except BaseException:
            self.stop()
            raise

    def local_worker(self) -> Any:
        """Return the worker in this process, or None if the set was built without one."""
        return self._local

    def remote_workers(self) -> list[Any]:
        """Return the remote workers as Ray actor handles, which have the methods of the workers' class."""
        return [remote.actor for remote in self._remotes]

    def add_workers(self, count: int) -> None:
        """Start `count` more remote workers, with new indices and the current weights."""
        self._require_running()
        before = len(self._remotes)
        try:
            added = self._start(checked("count", whole(0), count))
            self._wait_until_built(added)
        except BaseException:
            self._kill(self._remotes[before:])
            del self._remotes[before:]
            raise
        for remote in added:
            self._send_initial_weights(remote)

    def sync_weights(self, weights: Any = None) -> int:
        """Give every worker these weights, or else the first worker's, and return their version number."""
        self._require_running()
        if weights is not None and self._local is not None:
            self._local.set_weights(weights)
        self._publish_weights(weights)
        self._gather(self._remotes, _no_op)
        return self.weights_version

    def foreach(self, function: Callable[[Any], T]) -> list[T]:
        """Call `function(worker)` on every worker at once, and return the results, the local worker's first."""
        self._require_running()
        calls = [self._submit(remote, function) for remote in self._remotes]
        own = [] if self._local is None else [function(self._local)]
        return [*own, *self._gather(self._remotes, function, calls)]

    def stop(self) -> None:
        """End the remote workers, as leaving the `with` block does. The local worker stays usable."""
        self._is_stopped = True
        self._kill(self._remotes)
        self._remotes, self._setup, self._weights = [], None, None

    def __enter__(self) -> WorkerSet:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _publish_weights(self, weights: Any = None) -> None:
        """Put a new version of the weights in the object store, once. Each worker gets it before its next call."""
        if weights is None and self._local is not None:
            weights = self._local.get_weights()
        elif weights is None:
            [weights] = self._gather(self._remotes[:1], lambda worker: worker.get_weights())
        self.weights_version += 1
        self._weights = ray.put(weights) if self._remotes else None

    def _reconfigure(self, change: Callable[[Any], object]) -> None:
        """Apply `change` to every worker, and to later replacements, which are built from the original `params`."""
        self._reconfiguration = change
        self.foreach(change)

    def _send_weights(self, remote: RemoteWorker) -> None:
        if remote.version < self.weights_version and self._weights is not None:
            remote.version = self.weights_version
            remote.pending_updates.append(remote.actor.tuner_apply.remote(_set_weights, self._weights))

    def _submit(self, remote: RemoteWorker, function: Callable[..., Any], *arguments: Any) -> Any:
        self._send_weights(remote)
        return remote.actor.tuner_apply.remote(function, *arguments)

    def _collect(self, remote: RemoteWorker, call: Any) -> Iterator[Any]:
        """Yields the call's result, or nothing if the worker has died, in which case it is replaced."""
        try:
            result = hosting.fetch(call)
            if remote.pending_updates:
                sent, remote.pending_updates = ray.wait(
                    remote.pending_updates, num_returns=len(remote.pending_updates), timeout=0
                )
                ray.get(sent)
        except ray.exceptions.RayTaskError:  # it is also an instance of whatever the worker raised
            raise
        except hosting.DEATH_ERRORS as error:
            self._replace(remote, error)
        else:
            remote.deaths = 0
            yield result

    def _gather(
        self, remotes: list[RemoteWorker], function: Callable[..., T], calls: list[Any] | None = None
    ) -> list[T]:
        results: list[T] = []
        for remote, call in zip(remotes, calls or [self._submit(each, function) for each in remotes], strict=True):
            while not (outcome := list(self._collect(remote, call))):
                call = self._submit(remote, function)
            results += outcome
        return results

    def _replace(self, remote: RemoteWorker, error: Exception) -> None:
        if hosting.is_alive(remote.actor):  # the call was made to a process that has been replaced since
            return
        remote.deaths += 1
        if remote.deaths > _MAX_DEATHS:
            kind = OutOfMemoryError if is_out_of_memory(error) else TunerError
            raise kind(f"Worker {remote.index} has died {remote.deaths} times in a row. Ray said: {error}")
        warn(f"Worker {remote.index} has died, and is replaced.")
        ray.kill(remote.actor)
        remote.actor = self._start_actor(remote.reservation, remote.index)
        remote.version = 0
        remote.pending_updates = [remote.actor.tuner_apply.remote(self._reconfiguration)]
        placement.wait_until_placed(remote.pending_updates[0])
        self._send_initial_weights(remote)

    def _send_initial_weights(self, remote: RemoteWorker) -> None:
        if self._weights is not None:
            self._send_weights(remote)
        elif hasattr(self._local, "get_weights") and hasattr(self._local, "set_weights"):  # never synced
            weights = self.local_worker().get_weights()
            remote.pending_updates.append(remote.actor.tuner_apply.remote(_set_weights, weights))

    def _start(self, count: int) -> list[RemoteWorker]:
        if count:
            placement.ensure_ray()
            self._setup = self._setup or hosting.SharedSetup(self._class, (self._class, self._params), "worker_class")
        first = len(self._remotes)
        for index in range(first + 1, first + count + 1):
            reservation = placement.reserve(self._resources_per_worker)
            self._remotes.append(RemoteWorker(index, reservation, self._start_actor(reservation, index)))
        return self._remotes[first:]

    def _start_actor(self, reservation: placement.Reservation, index: int) -> Any:
        assert self._setup
        return hosting.start(self._class, self._setup, reservation, index)

    def _wait_until_built(self, remotes: list[RemoteWorker]) -> None:
        if not remotes:  # Ray may not be running, and `ray.get` would start it
            return
        try:
            ray.get([remote.actor.tuner_apply.remote(_no_op) for remote in remotes])
        except ray.exceptions.RayActorError as error:
            cause = str(error).strip().splitlines()[-1]
            raise TunerError(f"A remote {self._class.__name__} could not be built: {cause}\n{error}") from None

    def _kill(self, remotes: list[RemoteWorker]) -> None:
        for remote in remotes:
            remote.reservation.release()
        if remotes and ray.is_initialized():  # see `session.is_apart_from_ray`
            hosting.kill([remote.actor for remote in remotes])

    def _require_running(self) -> None:
        if self._is_stopped:
            raise TunerError("This WorkerSet has been stopped. Use it inside its `with` block.")


def _no_op(worker: Any) -> None:
    pass


def _set_weights(worker: Any, weights: Any) -> None:
    worker.set_weights(copy.deepcopy(weights))  # so that they are writable, and do not pin memory in the object store
