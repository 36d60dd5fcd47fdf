"""The Ray executor: moves each worker through its states, and turns its messages into calls on the runner."""

from __future__ import annotations

import dataclasses
import math
import os
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from tuner.common.background import BackgroundQueue
from tuner.common.values import Objects, to_json
from tuner.execution.config import ExecutorConfig
from tuner.execution.ray.actor import ActorConfig
from tuner.execution.ray.actors import Actors
from tuner.execution.ray.attempt_order import AttemptOrder
from tuner.execution.ray.capacity import shortfall
from tuner.execution.ray.cluster import Cluster
from tuner.execution.ray.deaths import cause_of_death
from tuner.execution.ray.env_vars import changed_variables, inherited_variables
from tuner.execution.ray.faults import Faults
from tuner.execution.ray.payload import PackedPayload
from tuner.execution.ray.pool import Pool
from tuner.execution.ray.stalls import StallWatch
from tuner.execution.ray.worker import BEFORE_IDLE, Shape, State, Worker
from tuner.execution.script.code_shipping import Sources
from tuner.execution.transport.file_service import FileServer
from tuner.execution.transport.messages import (
    Abort,
    CannotFork,
    Exit,
    Hello,
    Output,
    Ready,
    Retire,
    Storing,
    Unwinding,
    Welcome,
)
from tuner.execution.transport.server import TransportServer, listen_on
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

_TICK_S = 0.25
_UNRESPONSIVE_S = 2.0  # for an abort to reach the trial's Python code, before its process is killed


class RayExecutor:
    """The workers' state machine. Nothing that it does on the loop waits for Ray or for a worker.

    `Pool` decides which worker gets which job, `Actors` makes the calls to Ray, and `Faults` decides who is to blame.
    """

    is_concurrent = True

    def __init__(
        self,
        packed: PackedPayload,
        sources: Sources,
        objects: Objects,
        executor_config: ExecutorConfig,
        address: str | None,
    ) -> None:
        self._objects, self._executor_config, self._is_command = objects, executor_config, packed.is_command
        self._may_fork = executor_config.reuse_actors == "auto" and not packed.is_command
        self._welcome = Welcome(inherited_variables(), changed_variables())
        self._listener: Listener
        self._next_tick = time.monotonic() + _TICK_S
        self._has_rejected_job = False
        self._pool = Pool(self._most_workers, lambda worker: not self._cluster.avoids(worker.nodes))
        self._order = AttemptOrder()
        with ExitStack() as stack:
            self._cluster = cluster = stack.enter_context(closing(Cluster(address)))
            listening = stack.enter_context(listen_on(cluster.host))
            self._server = TransportServer(listening, self._on_message, self._on_file_connection)
            self._files = FileServer(executor_config.files.root, self._server.is_admitted)
            config = self._actor_config(packed, sources)
            self._actors = stack.enter_context(closing(Actors(config, cluster, self._server.call_soon)))
            self._background = stack.enter_context(closing(BackgroundQueue("tuner-cluster", self._server.call_soon)))
            stack.callback(self._files.close)
            stack.callback(self._server.close)
            self._undo = stack.pop_all()
        self.gpus = sum(node.get("GPU", 0) for node in cluster.usable)
        self._faults = Faults(cluster, executor_config.files.root, self._warn)
        self._stalls = StallWatch(cluster, self._pool, self._actors, self._background, self._warn)

    def has_room(self) -> bool:
        # A job too large for the machine fails at the next `wait`, and takes no slot. Until then start no more.
        return not self._has_rejected_job and self._pool.has_room()

    def expect(self, count: int, resources: Resources | None) -> None:
        pool = self._pool
        pool.is_shape_known = resources is not None
        if pool.next_shape is None and resources and self._could_fit(resources):
            pool.next_shape = Shape(resources, resources)
        if count != pool.expected:
            pool.expected = count
            self._balance()

    def start(self, job: Job) -> None:
        if not self._could_fit(job.resources):
            self._has_rejected_job = True
            reason = shortfall(job.resources, self._cluster.usable)
            self._exit_soon(job, Failure(reason, reason))
        elif self._order.must_wait(job):
            self._order.hold(job)
        else:
            self._pool.next_shape = Shape(job.resources, job.resources)
            self._pool.expected = max(self._pool.expected - 1, 0)
            self._queue(job)

    def abort(self, job: Job) -> None:
        worker = self._pool.by_job.get(job)
        if worker is None:
            if self._pool.waiting.pop(job, None) or self._order.withdraw(job):
                self._exit_soon(job, None)
        elif worker.state in BEFORE_IDLE:
            self._pool.take_job_from(worker)
            self._exit_soon(job, None)
            self._retire(worker)
        elif worker.state is State.BUSY and not worker.deadline:  # with one, it has been told to stop already
            self._pool.move(worker, State.ABORTING)
            self._server.send(worker.number, Abort())
            worker.deadline = worker.since + _UNRESPONSIVE_S

    def wait(self, timeout_s: float, listener: Listener) -> None:
        self._listener, self._has_rejected_job = listener, False
        self._server.wait(max(min(timeout_s, self._next_tick - time.monotonic()), 0))
        if time.monotonic() >= self._next_tick:
            self._tick()

    def wake(self, interrupt: bool = False) -> None:
        self._server.wake()

    def retire_all(self) -> None:
        """Let idle actors run their exit handlers."""
        self._pool.expected = 0
        for worker in list(self._pool.workers.values()):
            self._retire(worker)
        while self._pool.by_state[State.RETIRING]:
            self.wait(_TICK_S, self._listener)

    def close(self) -> None:
        self._undo.close()
        for worker in self._pool.workers.values():
            worker.output.close()

    def _actor_config(self, packed: PackedPayload, sources: Sources) -> ActorConfig:
        may_share = os.environ.get("TUNER_SHARED_FILESYSTEM") != "0"
        return ActorConfig(
            executor_config=self._executor_config,
            payload=packed.payload,
            payload_file=packed.publish(is_local=not self._cluster.may_grow),
            sources=sources,
            driver_node=self._cluster.driver_node,
            host=self._cluster.host,
            port=self._server.port,
            token=self._server.token,
            lock_text=(owner_text(self._executor_config.files.root) or None) if may_share else None,
        )

    def _could_fit(self, resources: Resources) -> bool:
        return self._cluster.may_grow or self._cluster.fits(resources)

    def _most_workers(self, shape: Shape) -> float:
        is_limited = not self._cluster.may_grow or not shape.asked.required_resources
        return self._cluster.slots(shape.asked) if is_limited else math.inf

    def _warn(self, text: str) -> None:
        self._listener.on_warning(text)

    def _exit_soon(self, job: Job, failure: Failure | None) -> None:
        self._server.call_soon(lambda: self._listener.on_exit(job, failure))

    def _queue(self, job: Job) -> None:
        self._pool.waiting[job] = self._faults.crowding.shape_of(job)
        self._balance()

    def _balance(self) -> None:
        """Give waiting jobs to workers, and bring the requests in line with what is needed."""
        pool = self._pool
        while worker := pool.assign_next():
            if worker.state is State.IDLE:
                self._send_job(worker)
            else:
                self._start_actor(worker)
        for worker in pool.in_the_way():
            self._retire(worker)
        for worker in map(pool.add, pool.missing()):
            self._actors.request(worker, partial(self._on_placed, worker))

    def _on_placed(self, worker: Worker, nodes: tuple[str, ...] | None) -> None:
        if worker.state is not State.REQUESTED:
            return
        if nodes is None or self._cluster.avoids(nodes):
            self._retire(worker)
        else:
            worker.nodes = nodes
            self._pool.move(worker, State.PLACED)
            self._balance()

    def _start_actor(self, worker: Worker) -> None:
        # CUDA does not survive a fork, and further bundles are there for the trial's own calls to Ray.
        asked = worker.shape.asked
        forks = self._may_fork and not asked["gpu"] and len(asked.bundles) == 1
        only_relays = self._is_command or (len(asked.bundles) > 1 and asked.head_bundle_is_empty)
        self._pool.move(worker, State.STARTING)
        worker.started_at, worker.runs_user_code = worker.since, not (forks or only_relays)
        self._server.admit(worker.number)
        self._actors.start(worker, forks, partial(self._on_actor_ended, worker))

    def _send_job(self, worker: Worker) -> None:
        job = worker.job
        assert job
        self._pool.move(worker, State.BUSY)
        worker.job_began, worker.output.recent = worker.since, b""
        self._order.on_begin(job)
        self._server.send(worker.number, dataclasses.replace(job, config=to_json(job.config, self._objects)))
        self._server.call_soon(lambda: self._listener.on_begin(job))

    def _on_file_connection(self, number: int, connection: Any) -> None:
        self._files.serve(number, connection)

    def _on_message(self, number: int, message: Any) -> None:
        kind, worker = type(message), self._pool.workers.get(number)
        if worker is None:
            return
        if kind is Report or kind is Ask or kind is Prune:
            self._answer(worker, message)
        elif kind is Output:
            self._on_output(worker, message.data, message.offset)
        elif kind is Exit:
            self._on_exit(worker, message)
        elif kind is Hello:
            self._on_hello(worker, message)
        elif kind is Ready:
            self._on_ready(worker)
        elif kind is CannotFork:
            self._may_fork, self._stalls.why_not_forked = False, message.why
        elif kind is Unwinding and worker.state is State.ABORTING and worker.deadline:
            worker.deadline = time.monotonic() + CLEANUP_LIMIT_S
        elif kind is Storing and worker.job:
            worker.deadline = None
            self._listener.on_waiting(worker.job)
            if worker.state is State.BUSY:
                self._pool.move(worker, State.STORING)

    def _on_hello(self, worker: Worker, hello: Hello) -> None:
        self._faults.on_started(worker)
        self._pool.move(worker, State.IMPORTING)
        worker.hello, worker.nodes = hello, (hello.node, *worker.nodes[1:])
        if hello.capture:
            worker.output.open_capture(hello.capture)
        is_local = hello.node == self._cluster.driver_node
        self._server.send(worker.number, self._welcome if is_local else Welcome({}, frozenset()))
        if worker.job:
            self._listener.on_import(worker.job)

    def _on_ready(self, worker: Worker) -> None:
        if self._cluster.avoids(worker.nodes):
            self._server.call_soon(lambda: self._retire(worker))
            return
        self._pool.move(worker, State.IDLE)
        worker.starting_s = worker.since - worker.started_at
        if worker.job:
            self._send_job(worker)
        else:
            self._balance()

    def _answer(self, worker: Worker, message: Message) -> None:
        if worker.job:
            reply = reply_to(message, worker.job, self._listener)
            self._server.send(worker.number, reply)
            worker.since = time.monotonic()
            if reply is Reply.STOP or reply is Reply.PAUSE:
                worker.deadline = worker.since + CLEANUP_LIMIT_S

    def _on_output(self, worker: Worker, data: bytes, offset: int | None = None) -> None:
        text = worker.output.add(data, offset)
        if text and worker.job:
            self._listener.on_output(worker.job, text)

    def _on_exit(self, worker: Worker, ending: Exit) -> None:
        was_aborted, failure = worker.state is State.ABORTING, ending.failure
        job = self._pool.take_job_from(worker)
        assert job
        self._stalls.note_exit(worker)
        if failure:
            failure = self._faults.judge(worker, job, failure, self._neighbours_of(worker))
        if ending.is_reusable and not was_aborted and self._may_reuse(worker):
            self._pool.move(worker, State.IDLE)
        else:
            self._tell_to_retire(worker)
        self._release_successor(job)
        if ending.is_declined and not was_aborted:
            self._listener.on_waiting(job)
            self._queue(job)
        else:
            self._balance()
            self._listener.on_exit(job, failure)

    def _may_reuse(self, worker: Worker) -> bool:
        reuse, shape = self._executor_config.reuse_actors, worker.shape
        if reuse == "auto":
            reuse = not shape.asked["gpu"]  # a process keeps the GPU memory that its last trial took
        return reuse and shape.reserved == shape.asked and not self._cluster.avoids(worker.nodes)

    def _release_successor(self, job: Job) -> None:
        if successor := self._order.on_exit(job):
            self._queue(successor)

    def _requeue(self, worker: Worker) -> None:
        if job := self._pool.take_job_from(worker):
            self._pool.waiting[job] = worker.shape
            self._listener.on_waiting(job)

    def _neighbours_of(self, worker: Worker) -> list[Worker]:
        others = (each for each in self._pool.workers.values() if each is not worker)
        return [each for each in others if not set(each.nodes).isdisjoint(worker.nodes)]

    def _retire(self, worker: Worker) -> None:
        """Give up a worker, unless it is running a trial. A job that it was to run goes to another."""
        if worker.state is State.IDLE:
            self._tell_to_retire(worker)
        elif worker.state in BEFORE_IDLE:
            self._requeue(worker)
            if worker.hello:
                self._actors.kill(worker)
            self._remove(worker)

    def _tell_to_retire(self, worker: Worker) -> None:
        self._pool.move(worker, State.RETIRING)
        self._server.send(worker.number, Retire())
        worker.deadline = worker.since + CLEANUP_LIMIT_S

    def _on_actor_ended(self, worker: Worker, error: BaseException | None, code: int | None) -> None:
        if worker.state is State.REMOVED:
            return
        self._server.dismiss(worker.number)
        has_crashed = worker.state is not State.RETIRING or error is not None or code is not None
        neighbours = self._neighbours_of(worker) if worker.job else []
        self._pool.move(worker, State.ENDED)
        self._on_output(worker, worker.output.unsent())

        def on_cleared(output: bytes | None) -> None:
            self._on_output(worker, output or b"")
            if output is None:
                worker.failure = Failure("its node was lost", str(error), FailureSource.NODE)
            elif worker.job and not worker.failure:
                worker.failure = self._faults.judge(worker, worker.job, cause_of_death(worker, error, code), neighbours)
            # A shutdown signals every process, and the driver's signal may come a moment after this death.
            worker.deadline = worker.since + _TICK_S

        if worker.hello is None:
            self._faults.on_failed_start(worker, error)
            self._requeue(worker)
        if worker.hello and has_crashed:
            self._actors.clear_after(worker, on_cleared)
        else:
            self._remove(worker)
        self._balance()

    def _remove(self, worker: Worker) -> None:
        self._pool.move(worker, State.REMOVED)
        self._server.dismiss(worker.number)
        self._files.forget(worker.number)
        self._actors.release(worker)
        worker.output.close()
        if job := self._pool.take_job_from(worker):
            self._release_successor(job)
            self._listener.on_exit(job, worker.failure)

    def _on_deadline(self, worker: Worker) -> None:
        if worker.state is State.ENDED:
            self._remove(worker)
            return
        if worker.state is State.BUSY:  # its exit may still come, and must not make it idle
            self._pool.move(worker, State.ABORTING)
        reason = "it did not finish cleaning up in time, and its process was killed"
        worker.deadline, worker.failure = None, Failure(reason, reason)
        self._actors.kill(worker)

    def _leave_avoided_nodes(self) -> None:
        for worker in [each for each in self._pool.workers.values() if self._cluster.avoids(each.nodes)]:
            if worker.state is not State.BUSY:
                self._retire(worker)
            elif worker.job and not self._cluster.draining.isdisjoint(worker.nodes):
                self._listener.on_draining(worker.job)
        self._balance()

    def _tick(self) -> None:
        now = time.monotonic()
        self._next_tick = now + _TICK_S
        self._cluster.refresh(self._background, on_draining=self._leave_avoided_nodes)
        self._actors.tick()
        for worker in self._pool.by_state[State.BUSY]:
            if worker.deadline and not self._server.is_connected(worker.number):  # it may not have heard yet
                worker.deadline = now + CLEANUP_LIMIT_S
        for worker in [each for each in self._pool.workers.values() if each.deadline and each.deadline <= now]:
            self._on_deadline(worker)
        for job in self._pool.stuck_jobs():
            self._faults.crowding.forget(job)
            self._pool.waiting[job] = self._faults.crowding.shape_of(job)
        for worker in self._pool.tick():
            self._retire(worker)
        if self._cluster.faulty:
            self._leave_avoided_nodes()
        self._balance()
        self._stalls.check(now)
