"""Runs an object in a Ray actor that has the trial's code, directory, environment and output."""

from __future__ import annotations

import atexit
import copy
import functools
import inspect
import os
import secrets
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import ray

from tuner.distributed.local_environment import EnvironmentFile, write_environment
from tuner.distributed.placement import Reservation
from tuner.errors import TunerError
from tuner.execution import session
from tuner.execution.context import TrialContext
from tuner.execution.processes import MARKER_VARIABLE, guard_actor, restore_sigterm
from tuner.execution.ray.env_vars import variables_for
from tuner.execution.ray.payload import Pickled, pickled
from tuner.execution.script.code_shipping import Sources
from tuner.execution.transport.output_capture import reopen_streams

DEATH_ERRORS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError)
_KILL_TIMEOUT_S = 10.0  # an actor on a node that has just been lost neither answers nor fails
# For each actor, an object reference to its node and pid.
_locations: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class WorkerSetup(NamedTuple):
    """What a worker's process needs to run the user's code as the process that starts it would."""

    node: str
    pid: int | None  # the trial's, whose output its workers share
    directory: str
    environment: EnvironmentFile
    sources: Sources
    context: TrialContext
    payload: Pickled  # the worker's class and keywords; unpickled only once the user's modules can be found


class SharedSetup:
    """A `WorkerSetup` in the object store. Keep it for as long as workers may start with it."""

    def __init__(self, code: Any, payload: Any, name: str) -> None:
        """`name` is the argument to name if `payload` cannot be pickled."""
        environment, file = write_environment()
        weakref.finalize(self, file.close)
        setup = WorkerSetup(
            node=ray.get_runtime_context().get_node_id(),
            pid=os.getpid() if MARKER_VARIABLE in os.environ else None,
            directory=os.getcwd(),
            environment=environment,
            sources=Sources.of(code),
            context=session.get_context(),
            payload=pickled(payload, name),
        )
        self.reference = ray.put(setup)


def start(worker_class: type, setup: SharedSetup, reservation: Reservation, index: int) -> Any:
    """An actor with the methods of `worker_class`, and `tuner_apply`."""
    names = (name for name, _ in inspect.getmembers(worker_class, callable) if not name.startswith("_"))
    actor_class = _actor_class(worker_class.__name__, tuple(names))
    variables = variables_for(reservation.resources)
    actor = actor_class.options(**reservation.options()).remote(setup.reference, variables, index)
    _locations[actor] = actor.tuner_apply.remote(_node_and_pid)
    return actor


def kill(actors: Sequence[Any]) -> None:
    """Kill the actors, and wait until none takes calls and those on this node have exited.

    `ray.kill` does not wait, and Ray reports an actor as dead while its process is still running.
    """
    for actor in actors:
        ray.kill(actor)
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    for actor in actors:
        with suppress(ray.exceptions.GetTimeoutError):
            while (left := deadline - time.monotonic()) > 0 and is_alive(actor, timeout_s=left):
                pass
        with suppress(*DEATH_ERRORS, ray.exceptions.GetTimeoutError, psutil.Error):
            node, pid = ray.get(_locations[actor], timeout=0)
            if node == ray.get_runtime_context().get_node_id():
                psutil.Process(pid).wait(max(deadline - time.monotonic(), 0))


def is_alive(actor: Any, timeout_s: float | None = None) -> bool:
    """Whether the actor completes a call. Raises `GetTimeoutError` if that is not known in time."""
    try:
        ray.get(actor.tuner_apply.remote(_node_and_pid), timeout=timeout_s)
    except DEATH_ERRORS:
        return False
    return True


def fetch(reference: Any) -> Any:
    """A copy of the value: arrays from `ray.get` are read-only, and pin memory in the object store."""
    return copy.deepcopy(ray.get(reference))


def _node_and_pid(worker: Any) -> tuple[str, int]:
    return ray.get_runtime_context().get_node_id(), os.getpid()


@functools.cache
def _actor_class(name: str, methods: tuple[str, ...]) -> Any:
    def forward(method: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: getattr(self.worker, method)(*args, **kwargs)

    return ray.remote(type(name, (_WorkerActor,), {method: forward(method) for method in methods}))


class _WorkerActor:
    """The base of every actor class. It sets up the process, and owns the worker object."""

    def __init__(self, setup: WorkerSetup, variables: dict[str, str], index: int) -> None:
        os.environ.update(variables)
        restore_sigterm()
        marker = os.environ[MARKER_VARIABLE] = secrets.token_hex(12)
        # Forked children inherit this open file, which is how they are found when the actor ends.
        descriptor, path = tempfile.mkstemp(prefix=marker)
        os.unlink(path)
        guard_actor(marker, descriptor)
        _set_up_process(setup)
        session.current = _WorkerSession(setup.context)
        worker_class, keywords = setup.payload.load()
        self.worker = worker_class(index_worker=index, **keywords)

    def tuner_apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.worker, *arguments)


class _WorkerSession:
    """Gives a worker its trial's context, and refuses the calls that only the trial may make."""

    def __init__(self, context: TrialContext) -> None:
        self.context = context

    def report_from(self, site: int, metrics: Any, checkpoint: Any) -> None:
        raise TunerError("A worker cannot call tuner.report(). Return the metrics to the trial, and report there.")

    def get_checkpoint(self) -> None:
        raise TunerError("A worker cannot call tuner.get_checkpoint(). Load it in the trial, and sync the weights.")


def _set_up_process(setup: WorkerSetup) -> None:
    """Adopt the trial's directory and code and, on the trial's node, its environment and output."""
    with suppress(OSError):
        os.chdir(setup.directory)
    if setup.node != ray.get_runtime_context().get_node_id():
        setup.sources.install(scratch_folder())
        return
    for name, value in setup.environment.read().items():
        os.environ.setdefault(name, value)
    setup.sources.install()
    if setup.pid is None:  # outside a trial, Ray handles the output
        return
    with suppress(OSError):  # only Linux has /proc
        output = os.open(f"/proc/{setup.pid}/fd/1", os.O_WRONLY | os.O_APPEND)
        for standard, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            os.dup2(output, standard)
        os.close(output)
        reopen_streams()


@functools.cache
def scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="tuner-worker-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
