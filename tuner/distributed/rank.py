"""One process of a data-parallel trial."""

from __future__ import annotations

import inspect
import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import ray

from tuner.distributed.backends import Backend, Endpoint, endpoint_of_this_process
from tuner.distributed.relay import RankReport
from tuner.execution import session
from tuner.execution.context import TrialContext
from tuner.execution.metrics import plain_result
from tuner.execution.ray.payload import Pickled
from tuner.execution.trial.attempt import Interrupted, TrialStopped
from tuner.execution.trial.failures import failure_of
from tuner.execution.trial.process_state import fresh_process_state
from tuner.model.checkpoint import Checkpoint, OfferedCheckpoint
from tuner.model.executor import Failure
from tuner.storage.checkpoints import as_directory
from tuner.storage.files import TrialFiles
from tuner.storage.remote_files import RemoteFiles

_STOP_SIGNAL = signal.SIGUSR2
_STOP_GRACE_S = 0.5  # time for a rank to stop cleanly in `report()`, before it is sent the signal


class RankConfig(NamedTuple):
    """What one rank needs for one trial."""

    backend: Backend
    variables: dict[str, str]
    visible_gpus: tuple[str, ...]
    context: TrialContext
    seed: int
    metrics: tuple[str, ...]
    checkpoint: str | None
    is_on_trial_node: bool
    relay: Any


class RankOutcome(NamedTuple):
    failure: Failure | None = None
    result: dict[str, Any] | None = None  # what rank 0 returned
    was_stopped: bool = False


class Rank:
    """The worker object in a rank's actor. It owns the membership of the process group, and may serve many trials."""

    def __init__(self, index_worker: int) -> None:
        self._group = ExitStack()

    def endpoint(self) -> Endpoint:
        return endpoint_of_this_process()

    def run(self, rank_config: RankConfig, payload: Pickled) -> RankOutcome:
        return _RankSession(rank_config).run(payload, self._group)

    def leave_group(self) -> RankOutcome:
        """Leave the process group. Separate from `run`, since gloo can deadlock here and must not hold up a result."""
        self._group.close()
        return RankOutcome()


class _RankSession:
    """One trial on one rank. It runs the user's function, and serves its `report()` and `get_checkpoint()`."""

    def __init__(self, rank_config: RankConfig) -> None:
        self._rank_config, self.context = rank_config, rank_config.context
        self._is_rank_0 = rank_config.context.get_world_rank() == 0
        self._stack = ExitStack()
        self._checkpoint: Checkpoint | None = None
        self._num_reports, self._report_lock = 0, threading.Lock()
        self._may_interrupt, self._is_stopped = False, False
        self._has_finished = threading.Event()

    def run(self, payload: Pickled, group: ExitStack) -> RankOutcome:
        try:
            with self._stack as stack:
                self._set_variables()
                function, config = payload.load()
                stack.callback(_flush_output)
                self._rank_config.backend.load()
                stack.enter_context(fresh_process_state(os.getcwd(), self._rank_config.seed))
                self.context = group.enter_context(self._rank_config.backend.joined(self.context))
                session.current = self
                self._interrupt_when_trial_ends()
                return RankOutcome(result=self._call(function, config), was_stopped=self._is_stopped)
        except BaseException as error:
            # Once one rank has been stopped, the others' collectives fail, which is no error.
            is_clean = isinstance(error, TrialStopped) or (isinstance(error, SystemExit) and not error.code)
            failure = None if is_clean else failure_of(error, tempfile.gettempdir())
            return RankOutcome(failure, was_stopped=self._is_stopped)
        finally:
            self._has_finished.set()
            for tidy_up in session.after_each_rank:
                tidy_up()

    def get_checkpoint(self) -> Checkpoint | None:
        path = self._rank_config.checkpoint
        if path and not self._checkpoint:
            if not self._rank_config.is_on_trial_node:
                scratch, name = tempfile.mkdtemp(prefix="tuner-rank-"), os.path.basename(path)
                self._stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                relay = self._rank_config.relay
                files = RemoteFiles(scratch, TrialFiles(""), lambda operations: ray.get(relay.files.remote(operations)))
                path = files.get(name).path
            self._checkpoint = Checkpoint(path)
        return self._checkpoint

    def report_from(self, site: int, metrics: Any, checkpoint: Any) -> None:
        if isinstance(checkpoint, OfferedCheckpoint):  # the relay cannot ask a rank for it
            checkpoint = None
        with self._report_lock, as_directory(checkpoint if self._is_rank_0 else None) as folder:
            self._num_reports += 1
            report = RankReport(
                plain_result(metrics, self._rank_config.metrics),
                folder,
                has_restored=bool(self._checkpoint),
                call_site=site,
            )
            was_interruptible, self._may_interrupt = self._may_interrupt, False
            answer = self._rank_config.relay.may_continue.remote(self._num_reports, report if self._is_rank_0 else None)
            if self._is_stopped or not _may_continue(answer):
                self._is_stopped = True
                raise TrialStopped
            self._may_interrupt = was_interruptible

    def _set_variables(self) -> None:
        """Before the user's modules are imported: they may read these, or start CUDA, which reads its own only once."""
        os.environ.update(self._rank_config.variables)
        for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
            if self._rank_config.backend.shares_gpus and os.environ.get(name):  # Ray has set the one for these GPUs
                os.environ[name] = ",".join(self._rank_config.visible_gpus)

    def _call(self, function: Any, config: dict[str, Any]) -> dict[str, Any] | None:
        self._may_interrupt = True
        try:
            returned = function(config)
            if inspect.isgenerator(returned):
                self._stack.callback(returned.close)
                for metrics in returned:
                    self.report_from(returned.gi_frame.f_lineno, metrics, None)  # type: ignore[union-attr]
                return None
        finally:
            self._may_interrupt = False
        if returned is None or not self._is_rank_0:
            return None
        try:
            return plain_result(returned, self._rank_config.metrics)
        except ValueError:
            if self._num_reports:  # it has reported results, so the return value may be something else, such as a model
                return None
            raise

    def _interrupt_when_trial_ends(self) -> None:
        def on_signal(number: int, frame: Any) -> None:
            if self._may_interrupt:
                self._may_interrupt, self._is_stopped = False, True
                raise Interrupted(0)

        def listen() -> None:
            with suppress(ray.exceptions.RayError):
                ray.get(ending)
            if not self._has_finished.wait(_STOP_GRACE_S):
                signal.pthread_kill(threading.main_thread().ident or 0, _STOP_SIGNAL)

        signal.signal(_STOP_SIGNAL, on_signal)
        ending = self._rank_config.relay.wait_for_end.remote()
        threading.Thread(target=listen, name="tuner-rank", daemon=True).start()


def _may_continue(answer: Any) -> bool:
    """If the relay has died the rank stops, so that the user's `except Exception` does not train on unheard."""
    try:
        return ray.get(answer)
    except ray.exceptions.RayError:
        return False


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
