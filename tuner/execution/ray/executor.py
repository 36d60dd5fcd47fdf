"""The Ray executor: turns actors' messages and deaths into calls on the runner."""

from __future__ import annotations

import dataclasses
import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.common.values import Objects, to_json
from tuner.errors import TunerError
from tuner.execution.config import ExecutorConfig
from tuner.execution.ray.actor import ActorConfig
from tuner.execution.ray.actor_handle import ActorHandle
from tuner.execution.ray.capacity import shortfall
from tuner.execution.ray.cluster import Cluster
from tuner.execution.ray.env_vars import changed_variables, inherited_variables
from tuner.execution.ray.gateway import Gateway
from tuner.execution.ray.payload import PackedPayload
from tuner.execution.ray.pool import Pool
from tuner.execution.ray.stalls import StallWatch
from tuner.execution.script.code_shipping import Sources
from tuner.execution.transport.messages import Abort, CannotFork, Exit, Hello, Output, Ready, Retire, Unwinding
from tuner.execution.transport.server import Connection, TransportServer
from tuner.model.executor import (
    CLEANUP_LIMIT_S,
    Ask,
    Failure,
    FailureSource,
    Job,
    Listener,
    Message,
    Prune,
    Reply,
    Report,
    reply_to,
)
from tuner.model.resources import Resources
from tuner.storage.lock import owner_text

_TICK_S = 0.5
_UNRESPONSIVE_S = 2.0
_IDLE_S = 60.0
_FAILED_STARTS = 5


class RayExecutor:
    """Owns the workers, from their start to their removal, and decides who is to blame when one dies."""

    is_concurrent = True

    def __init__(
        self,
        packed: PackedPayload,
        sources: Sources,
        objects: Objects,
        executor_config: ExecutorConfig,
        address: str | None,
    ) -> None:
        self._objects, self._executor_config = objects, executor_config
        self._cluster = Cluster(address)
        self.gpus = sum(node.get("GPU", 0) for node in self._cluster.nodes)
        self._server = TransportServer(self._on_message)
        self._pool = Pool(self._cluster, self._spawn)
        self._stalls = StallWatch(self._cluster, self._pool)
        self._numbers = itertools.count()
        self._listener: Listener
        self._next_tick = time.monotonic() + _TICK_S
        self._failed_starts, self._last_failed_start = 0, 0.0
        self._pending_failures: list[tuple[float, ActorHandle, Failure]] = []
        self._has_rejected_job = False
        self._may_fork = executor_config.reuse_actors == "auto" and not packed.is_command
        self._gateway = None
        try:
            self._config = ray.put(self._actor_config(packed, sources))
            if self._cluster.may_grow:
                here = NodeAffinitySchedulingStrategy(self._cluster.driver_node, soft=False)
                options = {
                    "num_cpus": 0,
                    "max_restarts": -1,
                    "max_concurrency": 100_000,
                    "scheduling_strategy": here,
                }
                self._gateway = (
                    ray.remote(Gateway).options(**options).remote(self._server.port, executor_config.files.root)
                )
        except BaseException:
            self.close()
            raise

    def has_room(self) -> bool:
        # A job too large for the machine fails at the next `wait`, and takes no slot. Until then start no more.
        return not self._has_rejected_job and self._pool.has_room()

    def start(self, job: Job) -> None:
        if not self._cluster.may_grow and not self._cluster.slots(job.resources):
            self._has_rejected_job = True
            reason = shortfall(job.resources, self._cluster.nodes)
            self._server.call_soon(lambda: self._listener.on_exit(job, Failure(reason, reason)))
            return
        worker = self._pool.assign(job)
        if worker.is_ready:
            self._send_job(worker)
        else:
            self._assign_idle()

    def abort(self, job: Job) -> None:
        worker = self._pool.by_job.get(job)
        if worker is None or worker.is_aborted or worker.deadline:
            return
        worker.is_aborted = True
        if worker.is_ready:
            worker.send(Abort())
            worker.deadline = time.monotonic() + _UNRESPONSIVE_S
        else:
            self._pool.take_job_from(worker)
            self._server.call_soon(lambda: self._listener.on_exit(job, None))
            self._retire(worker)

    def wait(self, timeout_s: float, listener: Listener) -> None:
        self._listener, self._has_rejected_job = listener, False
        self._server.wait(max(min(timeout_s, self._next_tick - time.monotonic()), 0))
        if time.monotonic() >= self._next_tick:
            self._tick()

    def wake(self, interrupt: bool = False) -> None:
        self._server.wake()

    def retire_all(self) -> None:
        """Let idle actors run their exit handlers."""
        for worker in list(self._pool.workers.values()):
            self._retire(worker)
        while any(worker.is_ready for worker in self._pool.workers.values()):
            self.wait(_TICK_S, self._listener)

    def close(self) -> None:
        """An embedded Ray may be dead already, and calls to it would block; it takes its actors with it."""
        through_ray = not self._cluster.is_embedded
        try:
            self._server.close()
            for worker in self._pool.workers.values():
                worker.kill_if_local()
                worker.release(through_ray)
            if self._gateway:
                ray.kill(self._gateway)
        finally:
            self._pool.workers.clear()
            self._config = self._gateway = None
            self._cluster.close()

    def _actor_config(self, packed: PackedPayload, sources: Sources) -> ActorConfig:
        may_share = os.environ.get("TUNER_SHARED_FILESYSTEM") != "0"
        lock_text = (owner_text(self._executor_config.files.root) or None) if may_share else None
        return ActorConfig(
            executor_config=self._executor_config,
            payload=packed.payload,
            payload_file=packed.publish(is_local=not self._cluster.may_grow),
            sources=sources,
            environment=inherited_variables(),
            changed_variables=changed_variables(),
            driver_node=self._cluster.driver_node,
            port=self._server.port,
            token=self._server.token,
            lock_text=lock_text,
        )

    def _spawn(self, resources: Resources) -> ActorHandle:
        # CUDA does not survive a fork, and further bundles are there for the trial's own calls to Ray.
        forks = self._may_fork and not resources["gpu"] and len(resources.bundles) == 1
        worker = ActorHandle(next(self._numbers), resources, self._config, self._gateway, forks)
        self._when_done(worker.serving, lambda call: self._on_actor_ended(worker, call.exception()))
        return worker

    def _when_done(self, reference: Any, handle: Callable[[Future[Any]], None]) -> None:
        server = self._server
        reference.future().add_done_callback(lambda done: server.call_soon(lambda: handle(done)))

    def _send_job(self, worker: ActorHandle) -> None:
        job = worker.job
        assert job
        worker.has_worked, worker.since, worker.recent_output = True, time.monotonic(), b""
        worker.job_began = worker.since
        worker.send(dataclasses.replace(job, config=to_json(job.config, self._objects)))
        self._server.call_soon(lambda: self._listener.on_begin(job))

    def _on_message(self, connection: Connection, message: Any) -> None:
        kind, worker = type(message), connection.owner
        if kind is Hello and message.worker in self._pool.workers:
            self._pool.workers[message.worker].on_connect(connection, message)
            self._failed_starts = 0
            if job := self._pool.workers[message.worker].job:
                self._listener.on_import(job)
        elif worker is None:
            return
        elif kind in (Report, Ask, Prune) and worker.job:
            self._answer(worker, message)
        elif kind is Output:
            self._on_output(worker, message.data, message.offset)
        elif kind is Exit:
            self._on_exit(worker, message)
        elif kind is CannotFork:
            self._may_fork, self._stalls.why_not_forked = False, message.why
        elif kind is Unwinding and worker.job:
            worker.deadline = time.monotonic() + CLEANUP_LIMIT_S
        elif kind is Ready and not worker.is_leaving:
            self._pool.mark_ready(worker)
            if worker.job:
                self._send_job(worker)
            else:
                self._assign_idle()

    def _answer(self, worker: ActorHandle, message: Message) -> None:
        assert worker.job
        reply = reply_to(message, worker.job, self._listener)
        worker.send(reply)
        worker.since = time.monotonic()
        if reply is Reply.STOP or reply is Reply.PAUSE:
            worker.deadline = worker.since + CLEANUP_LIMIT_S

    def _on_output(self, worker: ActorHandle, data: bytes, offset: int) -> None:
        text = worker.note_output(data, offset)
        if text and worker.job:
            self._listener.on_output(worker.job, text)

    def _on_exit(self, worker: ActorHandle, ending: Exit) -> None:
        job = self._pool.take_job_from(worker)
        self._stalls.note_exit(worker)
        worker.deadline, worker.since = None, time.monotonic()
        reuse = self._executor_config.reuse_actors
        # A process keeps the GPU memory that its last trial took.
        may_reuse = not worker.resources["gpu"] if reuse == "auto" else reuse
        if worker.is_aborted or not (may_reuse and ending.is_reusable):
            self._retire(worker)
        elif not worker.is_leaving:
            self._pool.idle.append(worker)
        if job and ending.is_declined and not worker.is_aborted:
            self.start(job)
        elif job:
            self._assign_idle()
            self._listener.on_exit(job, ending.failure)

    def _assign_idle(self) -> None:
        for worker in list(self._pool.idle) if self._pool.starting else ():
            if self._pool.steal_job(worker):
                self._send_job(worker)
            elif self._pool.blocks_other_shape(worker):
                self._retire(worker)

    def _retire(self, worker: ActorHandle) -> None:
        if not worker.is_leaving:
            self._pool.withdraw(worker)
            worker.send(Retire())
            worker.deadline = time.monotonic() + (CLEANUP_LIMIT_S if worker.is_ready else 0)

    def _on_actor_ended(self, worker: ActorHandle, error: BaseException | None) -> None:
        """Its one Ray call has ended. The trial is blamed, unless the actor never started or its node is gone."""
        was_expected = worker.is_leaving
        self._pool.withdraw(worker)
        worker.deadline = None
        if worker.connection:
            self._server.drain_and_drop(worker.connection)
        self._on_output(worker, worker.unsent_output(), 0)
        if error:
            worker.kill_if_local()
        if worker.hello is None and not was_expected:
            self._on_failed_start(worker, error)
        elif error and worker.hello and self._cluster.may_grow:
            self._when_done(worker.clean_up_remotely(), lambda clearing: self._on_node_checked(worker, error, clearing))
        elif worker.job:
            # A shutdown signals every process, and the driver's signal may come a moment after this death.
            self._pending_failures.append((time.monotonic() + _TICK_S / 2, worker, worker.cause_of_death(error)))
        else:
            self._remove_worker(worker, None)

    def _on_node_checked(self, worker: ActorHandle, error: BaseException, clearing: Future[bytes]) -> None:
        if clearing.exception():
            self._remove_worker(worker, Failure("its node was lost", str(error), FailureSource.WORKER))
        else:
            self._on_output(worker, clearing.result(), 0)
            self._remove_worker(worker, worker.cause_of_death(error))

    def _on_failed_start(self, worker: ActorHandle, error: BaseException | None) -> None:
        if worker.since > self._last_failed_start:  # a lost node takes all its starting actors at once
            self._failed_starts += 1
            self._last_failed_start = time.monotonic()
        if self._failed_starts >= _FAILED_STARTS:
            raise TunerError(
                "Ray cannot start an actor. Check that every node has the same Python and the same version "
                f"of tuner-hpo, then resume. Ray said: {error}"
            )
        self._remove_worker(worker, Failure("its actor did not start", str(error), FailureSource.WORKER))

    def _remove_worker(self, worker: ActorHandle, failure: Failure | None) -> None:
        del self._pool.workers[worker.number]
        worker.release()
        if job := self._pool.take_job_from(worker):
            self._listener.on_exit(job, worker.cleanup_timeout or failure)

    def _tick(self) -> None:
        now = time.monotonic()
        self._next_tick = now + _TICK_S
        self._cluster.refresh()
        while self._pending_failures and self._pending_failures[0][0] <= now:
            _, worker, failure = self._pending_failures.pop(0)
            self._remove_worker(worker, failure)
        for worker in self._pool.workers.values():
            if worker.deadline and worker.deadline <= now:
                worker.kill()
        for worker in [worker for worker in self._pool.idle if now - worker.since > _IDLE_S]:
            self._retire(worker)
        self._assign_idle()
        for warning in self._stalls.check(now):
            self._listener.on_warning(warning)
