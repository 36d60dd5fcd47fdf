"""A process that imports the user's code once, and forks a child for each trial.

It is a new interpreter that has not started Ray, because Ray's threads and connections do not survive a fork.
It talks to the driver between trials, and its child does during one.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from tuner.execution import session
from tuner.execution.after_import import AfterImport
from tuner.execution.processes import kill_children
from tuner.execution.transport.client import DriverClient, Handover
from tuner.execution.transport.handshake import DriverAddress
from tuner.execution.transport.messages import CannotFork, Exit, Ready
from tuner.execution.transport.output_capture import OutputCapture
from tuner.execution.worker.forking import ParentState
from tuner.execution.worker.jobs import JobRunner, WorkerConfig
from tuner.execution.worker.payload import TRAINABLE
from tuner.execution.worker.preload import DeferredImports, leading_imports, preload
from tuner.execution.worker.script_exit import finish_as_a_script_would
from tuner.model.executor import Failure, FailureSource, Job

_PR_SET_CHILD_SUBREAPER = 36
_CALLS_RAY = "it calls Ray"


class Inheritance(NamedTuple):
    """What the actor passes on. The last two are descriptors."""

    config: WorkerConfig
    address: DriverAddress
    handover: Handover
    connection: int
    capture: int

    @property
    def descriptors(self) -> tuple[int, ...]:
        return self.connection, self.capture, self.config.payload.descriptor


class _Outcome(NamedTuple):
    """What a child leaves for its parent."""

    ending: Exit | None  # None if the worker is to retire
    imports: list[str]
    obstacle: str | None = None


class _CallsRay(BaseException):
    pass


def main() -> None:
    _ForkServer(pickle.load(sys.stdin.buffer)).serve()


class _ForkServer:
    def __init__(self, inherited: Inheritance) -> None:
        for descriptor in inherited.descriptors:
            os.set_inheritable(descriptor, False)
        self._config, connection = inherited.config, socket.socket(fileno=inherited.connection)
        self._link = DriverClient(inherited.address, connection, OutputCapture(inherited.capture))
        self._link.take_over(inherited.handover)
        self._outcomes = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._libc = ctypes.CDLL(None)
        self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # what a trial leaves running becomes our child
        self._flush_c = self._libc.fflush
        self._parent = ParentState()
        self._loaded: dict[str, Any] = {}
        self._tried: set[str] = set()
        self._pid = os.getpid()  # of the process whose use of Ray matters: this one, or in a child that one
        self._runner: JobRunner | None = None

    def serve(self) -> None:
        with AfterImport({"ray": self._intercept_ray}):
            self._config.set_up_process()
            obstacle = self._prepare(self._load)
            self._link.send(Ready())
            while isinstance(job := self._link.receive(), Job):
                outcome = _Outcome(Exit(is_declined=True), [], obstacle) if obstacle else self._run_in_child(job)
                if outcome.ending is None:
                    return
                if obstacle := outcome.obstacle:
                    self._link.send(CannotFork(obstacle))
                self._link.send(outcome.ending._replace(is_reusable=not obstacle), ends_trial=True)
                if names := [name for name in outcome.imports if self._is_worth_preloading(name)]:
                    self._tried.update(names)
                    obstacle = self._prepare(partial(preload, names))

    def _prepare(self, import_code: Callable[[], None]) -> str | None:
        """Gives the reason why trials cannot be forked from now on, if there is one."""
        try:
            with self._parent.importing():
                import_code()
        except _CallsRay:
            return _CALLS_RAY
        self._flush_c(None)
        obstacle = self._parent.obstacle()
        self._parent.freeze()
        return obstacle

    def _load(self) -> None:
        """Now, so that slow imports do not count as a trial's time. A trial meets any error again."""
        for place in self._config.payload.spans:
            try:
                self._loaded[place] = self._config.payload.load(place)
            except (Exception, SystemExit):
                if "ray" in sys.modules:  # a reference to an object or an actor needs a connection
                    raise _CallsRay from None
        if trainable := self._loaded.get(TRAINABLE):
            preload(leading_imports(trainable.target))

    def _is_worth_preloading(self, name: str) -> bool:
        package = name.rpartition(".")[0]
        return name not in self._tried and name not in sys.modules and (not package or package in sys.modules)

    def _find(self, place: str, label: str) -> Any:
        return self._loaded[place] if place in self._loaded else self._config.payload.find(place, label)

    def _run_in_child(self, job: Job) -> _Outcome:
        if (child := os.fork()) == 0:
            self._be_child(job)
        while (ended := os.wait())[0] != child:
            pass
        kill_children()
        descriptor = self._outcomes.fileno()
        size = os.fstat(descriptor).st_size
        if not size:  # it crashed, perhaps halfway through a message, so the worker ends as well
            os._exit(128 + os.WTERMSIG(ended[1]) if os.WIFSIGNALED(ended[1]) else 1)
        outcome, handover = pickle.loads(os.pread(descriptor, size, 0))
        self._link.take_over(handover)
        os.ftruncate(descriptor, 0)
        if not outcome.obstacle and (what := self._parent.shared.change()):
            return outcome._replace(imports=[], obstacle=f"its trials would share {what} that its imports make")
        return outcome

    def _be_child(self, job: Job) -> NoReturn:
        try:
            self._pid = os.getpid()
            self._parent.set_up_child()
            sys.meta_path.insert(0, imports := DeferredImports())
            self._runner = JobRunner(self._config, self._link, self._find)
            self._runner.listen()
            ending = self._runner.serve(job)
            finish_as_a_script_would(self._parent.files)
            self._flush_c(None)
            names = imports.completed()
            self._leave(_Outcome(ending and self._runner.store_files(ending), names))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _leave(self, outcome: _Outcome) -> NoReturn:
        os.pwrite(self._outcomes.fileno(), pickle.dumps((outcome, self._link.hand_over())), 0)
        os._exit(0)

    def _intercept_ray(self, ray: Any) -> None:
        """Every use of Ray begins with one of these. Here it would start a second Ray, so the actor takes over."""
        session.is_apart_from_ray = True
        for name in ("init", "is_initialized", "get_runtime_context"):
            setattr(ray, name, partial(self._on_ray_call, getattr(ray, name)))

    def _on_ray_call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if os.getpid() != self._pid:
            return function(*arguments, **keywords)
        if self._runner is None:
            raise _CallsRay
        why = "it calls Ray, so it goes on in a process that is connected to Ray"
        ending = Exit(Failure(why, why, FailureSource.WORKER)) if self._runner.has_reported else Exit(is_declined=True)
        return self._leave(_Outcome(ending, [], _CALLS_RAY))
