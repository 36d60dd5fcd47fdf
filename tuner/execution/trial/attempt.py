"""Runs one job in this process. Every executor's trials go through here."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NoReturn

from tuner.common.keys import look_up
from tuner.common.seeds import derived_seed
from tuner.errors import BadResultError, TunerError
from tuner.execution import session
from tuner.execution.config import ExecutorConfig
from tuner.execution.context import TrialContext
from tuner.execution.metrics import plain_result
from tuner.execution.trainable import BoundTrainable, Trainable
from tuner.execution.trial.failures import failure_of, is_unreadable_pickle
from tuner.execution.trial.process_state import fresh_process_state
from tuner.execution.trial.trainable_cache import NeedsNewProcess, TrainableCache
from tuner.model.checkpoint import Checkpoint, OfferedCheckpoint, holds_object
from tuner.model.events import trial_id_of
from tuner.model.executor import Ask, Failure, FailureSource, Job, Message, Prune, Reply, Report
from tuner.space.forms import typed
from tuner.storage.checkpoints import put_into
from tuner.storage.disk import CannotWriteError

_MAX_HELD = 1000


class TrialStopped(BaseException):
    """Unwinds a trial. It is no `Exception`, so that `except Exception` does not swallow it."""


class Interrupted(TrialStopped, SystemExit):
    """Raised by a signal handler. `ray.get` would swallow any other kind; this it replaces with `SystemExit(1)`."""


class Attempt:
    """Owns one job's iteration count and timing. It is the session that `tuner.report()` reaches."""

    def __init__(
        self,
        job: Job,
        trainable: BoundTrainable,
        executor_config: ExecutorConfig,
        exchange: Callable[[Message], Reply],
        cache: TrainableCache,
    ) -> None:
        self.job, self._trainable, self._executor_config = job, trainable, executor_config
        self._exchange, self._files, self._cache = exchange, executor_config.files, cache
        self._last_reply = Reply.CONTINUE
        folder = self._files.trial_dir(job.trial)
        self.context = TrialContext(
            trial_id_of(job.trial), executor_config.name, folder, job.resources, job.seed, job.name
        )
        self.target, self.metrics, self.modes = trainable.target, executor_config.metrics, executor_config.modes
        # A restart must not draw again the numbers that its first steps drew.
        self.seed = derived_seed(job.seed, job.iteration) if job.iteration else job.seed
        self._iteration, self._total_s = job.iteration, job.total_s
        self._step_began = time.perf_counter()
        self._ignores_checkpoint = job.checkpoint is not None  # until it asks for it
        self._held: list[Report] = []  # reported before it is known whether it loads its checkpoint
        self._sites: set[int] = set()  # the call sites that have reported
        self.warnings: dict[str, str] = {}  # by topic; they go with the next result
        self.has_reported = self._is_over = self._in_user_code = False
        self._disk_failure: Failure | None = None
        self._reporting = threading.Lock()
        self._pid = os.getpid()
        self.may_go_on: Callable[[], bool] = lambda: True  # for an executor that cannot interrupt

    def run(self) -> Failure | None:
        if self.job.checkpoint and (damage := self._files.damage(self.job.checkpoint)):
            return Failure(damage, damage, FailureSource.CHECKPOINT)
        self._step_began = time.perf_counter()  # fetching the checkpoint was no part of a step
        outer, threads = session.current, threading.enumerate()
        try:
            with fresh_process_state(self._executor_config.launch_dir, self.seed):
                session.current = self
                run = self._run_class if self._trainable.is_class else self._run_function
                run()
        except TrialStopped:
            pass
        except NeedsNewProcess:
            raise
        except BaseException as error:
            if os.getpid() != self._pid:
                _end_fork(error)
            if not (isinstance(error, SystemExit) and (error.code in (0, None) or self._is_over)):
                return self._disk_failure or self._failure_of(error)
        finally:
            if os.getpid() != self._pid:
                _end_fork(SystemExit())
            with self._reporting:  # a thread that the trial left may be waiting for its reply
                session.current, self._is_over = outer, True
            session.disown_threads(except_for=threads)
            for tidy_up in session.after_each_trial:
                tidy_up()
        return self._disk_failure

    def interrupt(self) -> None:
        """Unwind the trial. Call it on the trial's thread, from a signal handler."""
        was_over, self._is_over = self._is_over, True
        if self._in_user_code and not was_over:
            raise Interrupted(0)

    def check_deadlines(self) -> None:
        """For a trial that waits in tuner's own code."""
        if not self.may_go_on():
            self._is_over = True
            raise TrialStopped

    def get_checkpoint(self) -> Checkpoint | None:
        self._ignores_checkpoint, self._held = False, []  # it reported those on its first start too
        return self.peek_checkpoint()

    def peek_checkpoint(self) -> Checkpoint | None:
        """Unlike `get_checkpoint`, this does not count as the trial going on from it."""
        return self._files.get(self.job.checkpoint) if self.job.checkpoint else None

    def report_from(self, site: int | None, metrics: Any, checkpoint: Any) -> None:
        if self._trainable.is_class:
            raise TunerError("A Trainable returns its metrics from step(); it cannot call tuner.report().")
        if os.getpid() != self._pid:
            raise TunerError("tuner.report() was called in a child process. Report from the trial's own.")
        with self._reporting:
            report = self._next_report(metrics, site)
            if self._ignores_checkpoint:
                if checkpoint is None and self._may_precede_loading(report):
                    self._held.append(report)
                    self._step_began = time.perf_counter()
                    return
                self._start_over()
                report = self._renumbered(report)
            if isinstance(checkpoint, OfferedCheckpoint):
                if self._send(report._replace(offers_checkpoint=True)) is not Reply.SAVE:
                    return
                report = report._replace(on_request=True)
            if checkpoint is not None:
                report = self._with_checkpoint(report, lambda folder: put_into(folder, checkpoint))
                report = report._replace(source=checkpoint.path if isinstance(checkpoint, Checkpoint) else None)
            self._send(report)

    def tell(self, message: Ask | Prune) -> None:
        """For a define-by-run trial. Like `report_from`, it does not return if the trial is over."""
        if os.getpid() != self._pid:
            raise TunerError("The trial was used in a child process. Ask for its values in the objective's own.")
        with self._reporting:
            if self._is_over or self._reply_to(message) is not Reply.CONTINUE:
                self._is_over = True
                raise TrialStopped

    def _may_precede_loading(self, report: Report) -> bool:
        """A trial may report its size or a baseline before it asks for its checkpoint. Training is a loop."""
        lacks_metric = any(look_up(report.metrics, name) is None for name in self.metrics)
        return report.call_site is not None and (lacks_metric or not report.is_looping) and len(self._held) < _MAX_HELD

    def _start_over(self) -> None:
        """It trains without its checkpoint, and its count must say so."""
        held, self._held = self._held, []
        self._iteration, self._total_s, self._ignores_checkpoint = 0, 0.0, False
        for report in held:
            self._send(self._renumbered(report))

    def _renumbered(self, report: Report) -> Report:
        return report._replace(iteration=self._iteration + 1, total_s=round(self._total_s + report.step_s, 6))

    def _failure_of(self, error: BaseException) -> Failure:
        failure = failure_of(error, self._files.root)
        if self.job.checkpoint is None or self.has_reported or failure.source is not FailureSource.TRIAL:
            return failure
        if is_unreadable_pickle(error, self.job.checkpoint):
            return failure._replace(summary=f"it cannot be read ({failure.summary})", source=FailureSource.CHECKPOINT)
        return failure._replace(details=f"{failure.details}It was to go on from {self.job.checkpoint}.\n")

    def _run_function(self) -> None:
        with self._user_code():
            returned = self._trainable(typed(self.job.config, strict=True))
            if inspect.isgenerator(returned):
                returned = self._report_yields(returned)
        if self._held and os.getpid() == self._pid:
            self._start_over()
        if returned is None or os.getpid() != self._pid:
            return
        try:
            metrics = plain_result(returned, self._executor_config.metrics)
        except BadResultError:
            if self._iteration == 0:
                raise
            return  # it has reported its results, and returns its model, say
        self.report_from(None, {**metrics, "done": True}, None)

    def _report_yields(self, generator: Any) -> Any:
        with closing(generator):
            while True:
                try:
                    metrics = next(generator)
                except StopIteration as end:
                    return end.value
                self.report_from(generator.gi_frame.f_lineno, metrics, None)

    def _run_class(self) -> None:
        # Unless asked, only a trial that loads a checkpoint takes an instance over: a new one would get its weights.
        reuse = self._executor_config.reuse_actors
        instance: Trainable | None = None
        try:
            with self._user_code():
                config = typed(self.job.config, strict=True)
                may_always_reuse = reuse is True and not getattr(self._trainable.target, "_reset_keeps_weights", False)
                instance = self._cache.take(config, may_reuse=may_always_reuse or self.job.checkpoint is not None)
                if instance is None:
                    instance = self._trainable(config)
                self._restore(instance)
                self._step_began = time.perf_counter()
                while True:
                    self._step(instance)
        finally:
            is_kept = self._last_reply is Reply.PAUSE or (self._last_reply is Reply.STOP and reuse is True)
            if instance is not None and is_kept and self._trainable.defines("reset_config"):
                self._cache.put(instance)
            elif instance is not None:
                instance.cleanup()

    def _restore(self, instance: Trainable) -> None:
        instance.iteration = self._iteration
        if saved := self.get_checkpoint():
            instance.load_checkpoint(saved.load() if holds_object(saved) else saved.path)

    def _step(self, instance: Trainable) -> None:
        def save(folder: str) -> None:
            state = instance.save_checkpoint(folder)
            if not isinstance(state, str | os.PathLike | None):
                put_into(folder, state)
            elif state is not None and os.path.realpath(state) != os.path.realpath(folder):
                raise TunerError(
                    f"save_checkpoint returned the path {state}, but load_checkpoint gets the directory that it was "
                    "given. Write into that and return None, or return a dict."
                )

        report = self._next_report(instance.step())
        report = report._replace(offers_checkpoint=self._trainable.defines("_wants_checkpoint"))
        instance.iteration = report.iteration
        frequency = self._executor_config.checkpoint_freq
        is_due = (frequency and report.iteration % frequency == 0) or report.metrics.get("should_checkpoint")
        if is_due and self._trainable.can_save:
            report = self._with_checkpoint(report, save)
        elif instance._wants_checkpoint():
            report = self._with_checkpoint(report, save)._replace(is_temporary=True)
        if self._send(report) is Reply.SAVE:
            self._send(self._with_checkpoint(report, save)._replace(on_request=True))

    def _next_report(self, metrics: Any, site: int | None = None) -> Report:
        if self._is_over:
            raise TrialStopped
        step_s = round(time.perf_counter() - self._step_began, 6)
        plain = plain_result(metrics, self._executor_config.metrics)
        is_looping = site in self._sites
        if site is not None:
            self._sites.add(site)
        total_s = round(self._total_s + step_s, 6)
        warnings: tuple[tuple[str, str], ...] = ()
        if self.warnings:
            warnings, self.warnings = tuple(self.warnings.items()), {}
        return Report(
            self._iteration + 1, plain, step_s, total_s, call_site=site, is_looping=is_looping, warnings=warnings
        )

    def _with_checkpoint(self, report: Report, fill: Callable[[str], None]) -> Report:
        key = self._files.new_key(self.job.trial, self.job.attempt, report.iteration)
        try:
            self._files.put(key, fill)
        except CannotWriteError as error:
            # Kept aside, so that the trial's own `except` cannot hide a full disk.
            self._disk_failure, self._is_over = failure_of(error, self._files.root), True
            raise TrialStopped from None
        return report._replace(checkpoint=key)

    def _reply_to(self, message: Message) -> Reply:
        was_in_user_code, self._in_user_code = self._in_user_code, False
        try:
            return self._exchange(message)
        finally:
            self._in_user_code = was_in_user_code

    def _send(self, report: Report) -> Reply:
        self.has_reported = True
        reply = self._last_reply = self._reply_to(report)
        self._iteration, self._total_s = report.iteration, report.total_s
        self._step_began = time.perf_counter()
        if reply is Reply.SAVE or (reply is Reply.CONTINUE and not self._is_over):
            return reply
        self._is_over = True
        raise TrialStopped

    @contextmanager
    def _user_code(self) -> Iterator[None]:
        self._in_user_code = True
        try:
            if self._is_over:
                raise TrialStopped
            yield
        finally:
            self._in_user_code = False


def _end_fork(error: BaseException) -> NoReturn:
    """A fork that leaves the trial's code would go on as a second actor or driver. End it as a script ends."""
    code = (error.code or 0) if isinstance(error, SystemExit) else None
    try:
        if not isinstance(code, int):
            traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else 1)
