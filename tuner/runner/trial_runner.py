"""The event loop between a study and an executor."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tuner.common.seeds import derived_seed
from tuner.common.values import copy_config
from tuner.diagnostics import runtime
from tuner.diagnostics.code_changes import CodeWatch
from tuner.diagnostics.runtime import Advice
from tuner.errors import BadResultError, InputError
from tuner.model.events import Event, Requested, RunStarted, StopReason, TrialEnded, TrialRewound
from tuner.model.executor import (
    CLEANUP_LIMIT_S,
    Ask,
    Executor,
    Failure,
    FailureSource,
    Job,
    Offer,
    Prune,
    Reply,
    Report,
)
from tuner.model.resources import Resources
from tuner.model.trial import Status, TrialState
from tuner.progress.display import Display
from tuner.runner.backoff import Backoff
from tuner.runner.callbacks import Callbacks
from tuner.runner.deadlines import Deadlines
from tuner.runner.demand import num_startable
from tuner.runner.free_retries import FreeRetries
from tuner.runner.halting import HaltRules
from tuner.runner.requests import accepted_requests
from tuner.runner.signals import Interrupts
from tuner.runner.suspension import Heartbeat
from tuner.runner.watchdog import Watchdog
from tuner.settings.fields import Settings
from tuner.storage.disk import CannotWriteError
from tuner.storage.files import ERROR_LOG, OUTPUT_LOG
from tuner.study.core import StudyCore
from tuner.study.full_length import cause_reached
from tuner.study.stop_rules import StopCause, StopRuleError
from tuner.text import counted

SAVE_GRACE_S = 5.0  # how long a class trainable may take to finish its step, so that it can be saved


@dataclass
class _Running:
    started_at: float
    source: str | None = None  # the directory that its last checkpoint was copied from
    must_move: bool = False  # its node is draining
    has_left: bool = False  # it was told to stop for that, right after a checkpoint


class TrialRunner:
    """Owns the jobs in flight and the deadlines. As the executor's `Listener`, it passes events to the study.

    A run can end early in two ways. It *halts*, after a signal or too many failures, and leaves its trials to a
    resume. Or it *closes*, for the time budget or a stop rule, and ends them.
    """

    def __init__(
        self, study: StudyCore, executor: Executor, display: Display, interrupts: Interrupts, is_simulated: bool = False
    ) -> None:
        self._study, self._executor, self._display, self._interrupts = study, executor, display, interrupts
        self._files = study.store.files
        self._resources, self._is_simulated = study.experiment.resources, is_simulated
        self._can_save = bool(study.experiment.trainable and study.experiment.trainable.can_save)
        self._deadlines = Deadlines(study, self._time_out)
        self._timers, self._backoff = self._deadlines.timers, Backoff(self._deadlines.now)
        self._callbacks, self._halt_rules = Callbacks(study), HaltRules(study)
        self._free_retries = FreeRetries()
        self._code = CodeWatch(study.experiment, study.state)
        self._jobs: dict[Job, _Running] = {}  # until they exit, which is after their trials have ended or paused
        self._job_of: dict[int, Job] = {}  # by trial, while it runs
        self._closing: StopCause | None = None  # why every trial is to end
        self._saves_on_leaving = False  # whether trials are asked for a checkpoint as the run closes
        self._has_offers = False  # whether any trial has offered to save on request
        self.halted: str | None = None  # why it stopped with work left
        study.subscribers += [display.on_event, self._on_event]
        if study.experiment.callbacks:
            study.subscribers.append(self._callbacks.on_event)

    @property
    def _settings(self) -> Settings:
        return self._study.experiment.settings  # a request may change them

    def run(self, warnings: Iterable[str] = ()) -> None:
        study = self._study
        with ExitStack() as stack:
            if not self._is_simulated:
                stack.enter_context(closing(Watchdog(self._interrupts)))
            self._callbacks.set_up(lambda: self._interrupts.signal is not None)
            stack.callback(self._callbacks.tear_down)
            changes: list[Advice | str] = list(self._code.since_last_run())
            # The time budget runs from here, now that Ray is up.
            study.record(RunStarted(fingerprint=self._code.fingerprint, time=study.clock()))
            if not self._is_simulated:
                self._deadlines.heartbeat = stack.enter_context(closing(Heartbeat()))
            for warning in [*warnings, *changes]:
                study.notice(warning)
            study.requeue(list(study.orphans.values()))
            self._loop()
            self._check_code()
            study.finish()

    def _loop(self) -> None:
        study, executor = self._study, self._executor
        self._interrupts.on_first = lambda: executor.wake(interrupt=True)
        self._set_budget_timer(study.time_left_s())
        self._tick()
        self._announce_demand()
        while True:
            self._check_for_end()
            self._start_trials()
            if not self._jobs and (self.halted or study.finished):
                break
            self._announce_demand()
            executor.wait(self._timers.seconds_to_next(), self)
            self._callbacks.turns += 1
        executor.retire_all()

    def on_import(self, job: Job) -> None:
        self._deadlines.on_import(job)

    def on_begin(self, job: Job) -> None:
        if job in self._jobs:
            self._deadlines.on_begin(job)

    def on_report(self, job: Job, report: Report) -> Reply:
        trial = self._trial_of(job)
        if trial is None or (running := self._jobs[job]).has_left:
            return Reply.STOP  # it is being stopped; a resume sets aside any checkpoint that came with this
        if report.source:
            self._note_source(job, report.source)
        report = self._deadlines.without_suspended_time(job, report)
        self._has_offers |= report.offers_checkpoint
        is_halting = bool(self.halted or self._interrupts.signal)
        must_save = is_halting or self._saves_on_leaving or running.must_move
        try:
            reply = self._study.report(trial, report, self._can_save, must_save)
        except BadResultError as error:
            self._study.refuse(trial, report, error)
            reply = Reply.STOP
        except StopRuleError as error:
            self._on_stop_rule_error(error)
            reply = Reply.STOP
        if reply is Reply.SAVE:
            return reply
        if reply is not Reply.CONTINUE or is_halting or (self._closing and not cause_reached(trial)):
            self._job_of.pop(job.trial, None)
        elif trial.last and trial.last.reason:
            self._deadlines.on_left_to_return(job, trial.total_s)
        elif running.must_move and report.checkpoint:
            running.has_left = True
            return Reply.STOP
        return Reply.STOP if reply is Reply.CONTINUE and not self.may_go_on(job) else reply

    def on_ask(self, job: Job, ask: Ask) -> Reply:
        if trial := self._trial_of(job):
            self._study.note_ask(trial, ask)
        return Reply.CONTINUE if trial else Reply.STOP

    def on_prune(self, job: Job, prune: Prune) -> Reply:
        if trial := self._trial_of(job):
            del self._job_of[job.trial]
            self._study.end(trial, StopCause(StopReason.PRUNED, prune.why))
        return Reply.STOP

    def may_go_on(self, job: Job) -> bool:
        if not self._executor.is_concurrent:  # the loop is not turning
            self._check_for_end()
        return job.trial in self._job_of

    def on_output(self, job: Job, text: str) -> None:
        self._files.append_log(job.trial, OUTPUT_LOG, text)
        if self._executor.is_concurrent and self._settings.trial_output:  # an inline trial has printed it already
            self._display.show_output(job.trial, text)

    def on_warning(self, text: str) -> None:
        self._study.notice(text)

    def on_waiting(self, job: Job) -> None:
        self._deadlines.on_exit(job)

    def on_draining(self, job: Job) -> None:
        if job in self._jobs:
            self._jobs[job].must_move = True

    def on_exit(self, job: Job, failure: Failure | None) -> None:
        running = self._jobs.pop(job)
        self._deadlines.on_exit(job)
        if failure and failure.source is FailureSource.STORAGE:
            self._files.append_log(job.trial, ERROR_LOG, failure.details)
            raise CannotWriteError(failure.summary)
        trial, owner = self._trial_of(job), self._study.state.trials[job.trial]
        self._display.flush_output(job.trial)
        if failure:
            self._study.cleaner.delete_unreported(owner, job.attempt)
        elif owner.error is None:
            self._backoff.on_success(running.started_at)
        if trial is None:
            if failure and owner.error is None:
                self._files.append_log(job.trial, ERROR_LOG, failure.details)
                self._study.notice(runtime.failed_while_stopping(owner, failure))
            return
        del self._job_of[job.trial]
        if self._interrupts.signal:  # whatever ended it, the shutdown may be the cause: it will run again
            return
        if running.has_left:
            self._study.rewind(trial, "its node was draining")
            return
        if failure is None:
            self._study.complete(trial)
            return
        failure = self._free_retries.judge(trial, failure)
        self._study.fail(trial, failure)
        if failure.source is FailureSource.TRIAL and trial.status is not Status.TERMINATED and not self._is_simulated:
            self._back_off(trial, failure)

    def _start_trials(self) -> None:
        study, backoff = self._study, self._backoff
        limit = self._settings.max_concurrent_trials or float("inf")
        backoff.release_if_spent()
        while not self.halted and not self._closing and len(self._jobs) < limit and not backoff.is_waiting:
            # With nothing to start and nothing running, `start_next` is what finds that the search has ended.
            may_try = self._executor.has_room() if study.may_have_trial else not self._jobs
            if not may_try:
                return
            trial = study.start_next(self._executor.wake if self._executor.is_concurrent else None, backoff.held)
            if trial is not None:
                self._start(trial)
            elif backoff.held and (study.only or not study.proposer.can_propose):
                backoff.release()
            else:
                return

    def _announce_demand(self) -> None:
        """So that the executor reserves room, and an autoscaler adds it, before any config is chosen."""
        if self._executor.is_concurrent:
            limit = self._settings.max_concurrent_trials or sys.maxsize
            count = 0 if self.halted or self._closing else min(limit - len(self._jobs), num_startable(self._study))
            resources = self._resources if isinstance(self._resources, Resources) else None
            self._executor.expect(int(max(count, 0)), resources)

    def _start(self, trial: TrialState) -> None:
        resources, config = self._resources, copy_config(trial.current_config, trial.info.objects)
        if not isinstance(resources, Resources):
            try:
                resources = self._study.experiment.resources_for(copy_config(config, trial.info.objects))
            except InputError as error:
                self._study.end(trial, StopCause(StopReason.ERROR, str(error)), f"{error}\n")
                return
        job = Job(trial.number, trial.attempts, config, trial.view.seed, resources, trial.created.name)
        if self._study.experiment.is_define_by_run:  # repeats draw alike
            seed = derived_seed(trial.info.seed, "asks", trial.number - trial.created.repeat)
            job.offer = Offer(trial.created.offer, seed)
        if point := trial.restart:
            job.iteration, job.checkpoint = point.iteration, point.key
            job.total_s = point.last.total_s if point.last else 0.0
        self._jobs[job] = _Running(self._deadlines.now())
        self._job_of[trial.number] = job
        self._executor.start(job)

    def _on_event(self, event: Event) -> None:
        if type(event) is not TrialEnded and type(event) is not TrialRewound:
            return
        if event.error:
            self._files.append_log(event.trial, ERROR_LOG, event.error)
        if type(event) is TrialEnded:
            self._halt(self._halt_rules.after_ending(self._study.state.trials[event.trial]))
        elif event.error:
            self._halt(self._halt_rules.after_retry())

    def _back_off(self, trial: TrialState, failure: Failure) -> None:
        is_last_retry = trial.status is Status.PENDING and trial.num_failures == self._settings.max_failures
        has_worked = self._study.state.has_results
        wait_s = self._backoff.on_failure(failure.summary, has_worked, trial.number if is_last_retry else None)
        if wait_s >= 2 and not self.halted and not self._study.finished:
            self._study.notice(runtime.backing_off(self._backoff.streak, failure.summary))

    def _note_source(self, job: Job, source: str) -> None:
        if any(running.source == source for other, running in self._jobs.items() if other is not job):
            self._study.notice(runtime.shared_directory(source))
        self._jobs[job].source = source

    def _trial_of(self, job: Job) -> TrialState | None:
        return self._study.state.trials[job.trial] if self._job_of.get(job.trial) is job else None

    def _tick(self) -> None:
        self._display.refresh()
        self._check_code()
        for request in accepted_requests(self._study, lambda: bool(self.halted or self._closing)):
            self._on_request(request)
        self._timers.set("tick", self._display.tick_s, self._tick)

    def _on_request(self, request: Requested) -> None:
        for job in filter(None, map(self._job_of.get, request.stop_trials)):
            self._abort(job)
        if request.stop:
            self._interrupts.signal = self._interrupts.signal or signal.SIGTERM
            self._halt("interrupted")
        if "time_budget_s" in request.set:
            self._set_budget_timer(self._study.time_left_s(self._study.clock()))
        self._deadlines.on_new_timeout()
        budget = self._settings.time_budget_s
        self._display.set_limits(self._study.proposer.max_trials, budget if isinstance(budget, float) else None)

    def _set_budget_timer(self, left_s: float | None) -> None:
        self._timers.cancel("budget")
        if left_s is not None:
            detail = f"the experiment's time_budget_s of {self._settings.time_budget_s:g} ran out"
            self._timers.set("budget", left_s, lambda: self._close(StopCause(StopReason.TIME_BUDGET, detail)))

    def _check_code(self) -> None:
        for warning in self._code.since_start():
            self._study.notice(warning)

    def _check_for_end(self) -> None:
        study = self._study
        self._deadlines.allow_for_suspension()
        if self._interrupts.signal:
            self._halt("interrupted")
        try:
            if not self.halted and (cause := study.stop_rules.ends_experiment()):
                self._close(cause)
        except StopRuleError as error:
            self._on_stop_rule_error(error)
        self._timers.run_due()
        if self._closing and not self._job_of:
            for trial in study.unfinished_trials():
                study.end(trial, self._closing)

    def _on_stop_rule_error(self, error: StopRuleError) -> None:
        details = "".join(traceback.format_exception(error.__cause__)).rstrip()
        self._study.notice(Advice("stop raised", f"{error}. The result is kept.\n{details}"))
        self._halt(str(error))

    def _time_out(self, job: Job, why: str) -> None:
        if trial := self._trial_of(job):
            detail = f"{why}, and was at iteration {trial.iteration}"
            self._abort(job)
            self._study.end(trial, StopCause(StopReason.TIMEOUT, detail), f"Timed out: {detail}.\n")

    def _halt(self, why: str | None) -> None:
        """Stop, and leave the running trials to a resume."""
        if why and not self.halted:
            self.halted = why
            if why == "interrupted":
                running = counted(len(self._job_of), "trial")
                self._display.say(f"Interrupted: stopping {running}. Press Ctrl-C again to leave at once.")
            self._timers.set("halt", SAVE_GRACE_S if self._can_save or self._has_offers else 0, self._abort_all)

    def _close(self, cause: StopCause) -> None:
        """End every trial. One that is left to return may still do so, and a class may be saved first."""
        if self._closing or self.halted:
            return
        self._closing, is_budget = cause, cause.reason is StopReason.TIME_BUDGET
        self._saves_on_leaving = self._has_offers or (
            self._can_save and (is_budget or self._settings.checkpoint_at_end)
        )
        self._study.proposer.close()
        self._timers.set("close", SAVE_GRACE_S if self._saves_on_leaving else 0, self._abort_training)
        if is_budget:
            self._timers.set("budget", CLEANUP_LIMIT_S, self._abort_all)

    def _abort_training(self) -> None:
        for job in list(self._job_of.values()):
            if not cause_reached(self._study.state.trials[job.trial]):
                self._abort(job)

    def _abort_all(self) -> None:
        for job in list(self._job_of.values()):
            self._abort(job)

    def _abort(self, job: Job) -> None:
        del self._job_of[job.trial]
        self._executor.abort(job)
