"""Runs the driver's jobs in this process, on its main thread."""

from __future__ import annotations

import dataclasses
import gc
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tuner.common.values import from_json
from tuner.errors import TunerError
from tuner.execution.command.command import Command
from tuner.execution.config import ExecutorConfig
from tuner.execution.processes import kill_descendants, scratch_folder
from tuner.execution.script.code_shipping import Sources
from tuner.execution.transport.client import DriverClient
from tuner.execution.transport.messages import Exit, Storing, Unwinding
from tuner.execution.trial.attempt import Attempt
from tuner.execution.trial.failures import failure_of
from tuner.execution.trial.trainable_cache import NeedsNewProcess, TrainableCache
from tuner.execution.worker.payload import TRAINABLE, Payload
from tuner.model.executor import Job
from tuner.storage.files import TrialFiles

_ABORT_SIGNAL = signal.SIGUSR2


class WorkerConfig(NamedTuple):
    executor_config: ExecutorConfig
    payload: Payload
    sources: Sources
    marker: str
    is_local: bool  # on the driver's node

    @property
    def remote_folder(self) -> str:
        """Where a node without the experiment's folder keeps its copies."""
        return os.path.join(scratch_folder(self.marker), "experiment")

    def with_files(self, files: TrialFiles) -> WorkerConfig:
        return self._replace(executor_config=dataclasses.replace(self.executor_config, files=files))

    def set_up_process(self) -> None:
        self.sources.install(None if self.is_local else os.path.join(scratch_folder(self.marker), "code"))
        with suppress(OSError):
            os.chdir(self.executor_config.launch_dir)


class JobRunner:
    """Owns the attempt that is running, and any `Trainable` that is kept for the next."""

    def __init__(self, config: WorkerConfig, link: DriverClient, find: Callable[[str, str], Any]) -> None:
        if not config.executor_config.files.is_a_folder:
            config = config.with_files(config.executor_config.files.on_worker(config.remote_folder))
        self._config, self._link, self._find = config, link, find
        self._is_shared = config.executor_config.reuse_actors is True
        self._cache = TrainableCache(is_isolated=not self._is_shared)
        self._attempt: Attempt | None = None
        self._trial, self._is_aborted = -1, False
        self._has_unwound: threading.Event | None = None
        self._on_abort_signal = lambda number, frame: self._unwind()
        signal.signal(_ABORT_SIGNAL, self._on_abort_signal)

    @property
    def has_reported(self) -> bool:
        return bool(self._attempt and self._attempt.has_reported)

    @property
    def has_unstored(self) -> bool:
        return self._config.executor_config.files.has_unstored(self._trial)

    def listen(self) -> None:
        self._link.listen(self._abort, self._exit_at_once)

    def serve(self, job: Any) -> Exit | None:
        """Run jobs for as long as this process may. Gives None if told to retire.

        Or else it gives the last one's exit, for `store_files` and then for the driver.
        """
        try:
            while isinstance(job, Job):
                self._trial, ending = job.trial, self._run(job)
                if ending.failure or not (self._is_shared or self._cache.is_holding):
                    return ending
                self._link.send(self.store_files(ending), ends_trial=True)
                job = self._link.receive()
            return None
        finally:
            self._cache.clear()

    def store_files(self, ending: Exit) -> Exit:
        files = self._config.executor_config.files
        if self.has_unstored:
            self._link.send(Storing())
        try:
            files.end_attempt(self._trial)
        except (TunerError, OSError) as error:
            return ending._replace(failure=ending.failure or failure_of(error, files.root))
        return ending

    def _run(self, job: Job) -> Exit:
        executor_config = self._config.executor_config
        files = executor_config.files
        try:
            job.config = from_json(job.config, self._find)
            trainable = self._find(TRAINABLE, "")
            self._is_shared |= isinstance(trainable.target, Command)  # its program is a process of its own
            files.begin_attempt(job.trial, job.attempt)
            self._attempt = Attempt(job, trainable, executor_config, self._link.exchange, self._cache)
            failure = None if self._is_aborted else self._attempt.run()
        except NeedsNewProcess:
            return Exit(is_declined=True)
        except Exception as error:
            failure = failure_of(error, files.root)
        self._attempt = None
        if self._is_shared and len(job.resources.bundles) > 1:
            gc.collect()  # a forgotten handle would keep an actor in the next trial's bundles
        signal.signal(_ABORT_SIGNAL, self._on_abort_signal)  # the trial may have taken it over
        return Exit(failure)

    def _abort(self) -> None:
        """On the listening thread. An aborted worker is never given another trial."""
        self._is_aborted, self._has_unwound = True, threading.Event()
        signal.pthread_kill(threading.main_thread().ident or 0, _ABORT_SIGNAL)
        threading.Thread(target=self._announce_unwinding, args=[self._has_unwound], daemon=True).start()

    def _announce_unwinding(self, has_unwound: threading.Event) -> None:
        has_unwound.wait()  # for as long as a call into C takes, which must not hold up the listening
        self._link.send(Unwinding())

    def _unwind(self) -> None:
        if not self._has_unwound:  # the signal came from outside, and a trial that it ended would look finished
            return
        self._has_unwound.set()
        if self._attempt:
            self._attempt.interrupt()

    def _exit_at_once(self) -> None:
        """The driver has gone, so nothing that this process does can be recorded any more."""
        kill_descendants(self._config.marker, self._link.capture.descriptor)
        os._exit(0)
