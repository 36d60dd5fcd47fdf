"""Runs one trial at a time in this process, where `breakpoint()` works and nothing is pickled."""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from time import sleep
from typing import Any, TextIO, TypeVar

from tuner.common.global_rng import global_generators_restored
from tuner.execution.config import ExecutorConfig
from tuner.execution.trainable import BoundTrainable
from tuner.execution.trial.attempt import Attempt
from tuner.execution.trial.trainable_cache import TrainableCache
from tuner.model.executor import Job, Listener, Message, Reply, reply_to
from tuner.model.resources import Resources

T = TypeVar("T")


class InlineExecutor:
    is_concurrent = False
    gpus = 0.0

    def __init__(self, trainable: BoundTrainable, executor_config: ExecutorConfig) -> None:
        self._scratch = os.path.join(tempfile.gettempdir(), f"tuner-inline-{os.urandom(8).hex()}")  # made if needed
        self._files = executor_config.files.on_worker(self._scratch)
        self._trainable, self._executor_config = trainable, dataclasses.replace(executor_config, files=self._files)
        self._job: Job | None = None
        self._attempt: Attempt | None = None
        self._cache = TrainableCache()
        self._is_aborted = False

    def has_room(self) -> bool:
        return self._job is None

    def expect(self, count: int, resources: Resources | None) -> None:
        pass

    def start(self, job: Job) -> None:
        self._job, self._is_aborted = job, False

    def abort(self, job: Job) -> None:
        self._is_aborted = True

    def wait(self, timeout_s: float, listener: Listener) -> None:
        job, failure = self._job, None
        if job is None:
            sleep(max(timeout_s, 0))  # at most until the runner's next tick
            return
        if not self._is_aborted:
            link = _DirectLink(job, listener)
            self._files.begin_attempt(job.trial, job.attempt)
            listener.on_begin(job)
            self._attempt = Attempt(job, self._trainable, self._executor_config, link.exchange, self._cache)
            self._attempt.may_go_on = link.may_go_on
            is_shown = self._executor_config.shows_output
            stdout, stderr = (_Tee(stream, link.copy_output, is_shown) for stream in (sys.stdout, sys.stderr))
            try:
                with global_generators_restored(), redirect_stdout(stdout), redirect_stderr(stderr):
                    failure = self._attempt.run()
            finally:
                self._attempt = None
                stdout.detach_copy()
                stderr.detach_copy()
            if link.drivers_error:
                raise link.drivers_error
            self._files.end_attempt(job.trial)
        self._job = None
        listener.on_exit(job, failure)

    def wake(self, interrupt: bool = False) -> None:
        if interrupt and self._attempt:
            self._attempt.interrupt()

    def retire_all(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


class _DirectLink:
    """Stands in for a worker's connection: it calls the runner directly, with the driver's own streams."""

    def __init__(self, job: Job, listener: Listener) -> None:
        self._job, self._listener = job, listener
        self.drivers_error: BaseException | None = None
        self._streams = sys.stdout, sys.stderr

    def exchange(self, message: Message) -> Reply:
        return self._ask(lambda: reply_to(message, self._job, self._listener)) or Reply.STOP

    def may_go_on(self) -> bool:
        return bool(self._ask(lambda: self._listener.may_go_on(self._job)))

    def _ask(self, call: Callable[[], T]) -> T | None:
        try:
            with redirect_stdout(self._streams[0]), redirect_stderr(self._streams[1]):
                return call()
        except BaseException as error:  # not the trial's to catch, nor to be blamed for
            self.drivers_error = error
            return None

    def copy_output(self, text: str) -> None:
        self._listener.on_output(self._job, text)


class _Tee:
    def __init__(self, stream: TextIO, copy: Callable[[str], None], is_shown: bool) -> None:
        self._stream, self._is_shown = stream, is_shown
        self._copy: Callable[[str], None] | None = copy

    def write(self, text: str) -> int:
        written = self._stream.write(text) if self._is_shown or not self._copy else len(text)
        if self._copy:
            self._copy(text)
        return written

    def detach_copy(self) -> None:
        """A logging handler made in the trial may hold on to this stream."""
        self._copy = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
