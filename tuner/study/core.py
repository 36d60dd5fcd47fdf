"""The owner of an experiment's state. It changes it in one way: write an event, then apply it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Container
from typing import Any

from tuner.common.values import same
from tuner.diagnostics import runtime
from tuner.diagnostics.runtime import Advice
from tuner.errors import BadResultError, TunerError, warn
from tuner.model.decision import Action, Decision
from tuner.model.events import (
    CheckpointsDropped,
    Clock,
    Event,
    Extension,
    Notice,
    RunFinished,
    SourceAdded,
    StopReason,
    TrialAsked,
    TrialEnded,
    TrialExploited,
    TrialReopened,
    TrialReported,
    TrialRewound,
    TrialsExtended,
    TrialStarted,
)
from tuner.model.executor import Ask, Failure, FailureSource, Reply, Report
from tuner.model.length import REACHED_MAX_T
from tuner.model.state import ExperimentState
from tuner.model.trial import UNFINISHED, ExperimentInfo, RestartPoint, Status, Trial, TrialState
from tuner.settings.experiment import Experiment, load_stop
from tuner.storage.files import ERROR_LOG, NOT_STORED
from tuner.storage.journal import JournalReader
from tuner.storage.manifest import Manifest
from tuner.storage.store import Store
from tuner.study.checkpoints import CheckpointCleaner
from tuner.study.full_length import FullLength, cause_reached
from tuner.study.plugin_feed import PluginFeed
from tuner.study.proposer import Proposer
from tuner.study.scheduling import IGNORED_CHECKPOINT, Scheduling
from tuner.study.stop_rules import StopCause, StopRules

_REPLIES = {Status.RUNNING: Reply.CONTINUE, Status.PAUSED: Reply.PAUSE}


class StudyCore:
    """Owns the trials' state, the proposer and the scheduler. It knows nothing of Ray; `open_study` builds it."""

    def __init__(self, experiment: Experiment, manifest: Manifest, store: Store, clock: Clock) -> None:
        self.experiment, self.manifest, self.store, self.clock = experiment, manifest, store, clock
        name = experiment.trainable.name if experiment.trainable else ""
        info = ExperimentInfo(store.files, experiment.seed, experiment.objects, name, manifest.trial_seeds)
        self.state = ExperimentState(experiment.objective, info)
        self.proposer = Proposer(experiment, self.state, manifest.change.version if manifest.change else 0)
        self.stop_rules = StopRules(experiment.stop)
        self.cleaner = CheckpointCleaner(experiment, self.state, store)
        self.subscribers: list[Callable[[Event], None]] = []  # told of new events, not of replayed ones
        self.orphans: dict[int, TrialState] = {}  # those that were running when the last driver ended
        self.replayed: JournalReader | None = None  # on a resume
        self.changes: dict[str, Any] = {}  # the settings that this resume changes
        self.new_sources: list[SourceAdded] = []  # read, and not yet in the journal
        self.only: dict[int, Extension] | None = None  # in a run that does nothing but extend these trials
        self._spent_before_s = 0.0  # by earlier runs, which an extension's time budget does not count
        self._completes = True  # whether the experiment is complete once this run's work is
        self._extension_rules: dict[int, StopRules] = {}
        self._full_length = FullLength(self.state)
        self._warnings = runtime.RunWarnings(experiment, self.state, self.stop_rules.unseen_keys)
        self._scheduling = Scheduling(experiment, self.state)
        self._feed = PluginFeed(self.state, self._scheduling, self.proposer)
        self._awaiting_save: dict[int, StopCause | None] = {}  # by trial: the stop rules' verdict on that result
        self._warned_of: set[str] = set()
        self._is_applying = False  # between writing an event and having applied it

    @property
    def finished(self) -> bool:
        if self.only is not None:
            return all(self.state.trials[number].view.is_finished() for number in self.only)
        return not self.proposer.has_more and not self.state.count(*UNFINISHED)

    @property
    def may_have_trial(self) -> bool:
        return bool(self.state.count(Status.PENDING, Status.PAUSED) or self.orphans or self.proposer.can_propose)

    def running_s(self) -> float:
        """The time that counts against a budget."""
        return self.state.elapsed_s(self.clock())

    def time_left_s(self, now: float | None = None) -> float | None:
        """None if there is no time budget. An extension's budget counts only its own run."""
        budget = self.experiment.settings.time_budget_s
        return budget + self._spent_before_s - self.state.elapsed_s(now) if isinstance(budget, float) else None

    def unfinished_trials(self) -> list[TrialState]:
        """The unfinished trials that this run is to train."""
        statuses = (Status.RUNNING, Status.PAUSED, Status.PENDING)
        trials = (trial for status in statuses for trial in self.state.by_status[status].values())
        return [trial for trial in trials if self.only is None or trial.number in self.only]

    def finish(self) -> None:
        self.cleaner.settle()
        self.drop_surplus_checkpoints()
        if self.finished and self._completes:
            self.record(RunFinished(time=self.clock()))

    def extend(self, was_complete: bool) -> None:
        assert self.only
        self._completes, self._spent_before_s = was_complete, self.state.elapsed_s()
        self.record(TrialsExtended(list(self.only.values()), time=self.clock()))
        for number in self.only:
            self._rewind(self.state.trials[number], "it is extended")

    def cut_trials(self) -> list[TrialState]:
        """The trials that the time budget ended, if there is time for them now."""
        if (left_s := self.time_left_s()) is not None and left_s <= 0:
            return []
        return [trial for trial in self.state.by_status[Status.TERMINATED].values() if trial.before_cut]

    def reopen_cut_trials(self) -> None:
        for trial in self.cut_trials():
            self.record(TrialReopened(trial.number, time=self.clock()))
            if trial.status is Status.RUNNING:
                self.orphans[trial.number] = trial

    def replay(self, journal: JournalReader, changes: dict[str, Any]) -> None:
        """Go on from an earlier run, whose settings differed by `changes`."""
        self.replayed, self.changes, self._feed.is_replaying = journal, changes, True
        journal.replay(self.experiment.objects, self.apply)
        self._feed.is_replaying = False
        self.orphans = dict(self.state.by_status[Status.RUNNING])

    def apply(self, event: Event) -> Event | None:
        implied = self.state.apply(event)
        self.cleaner.retention.observe(event)
        self._full_length.observe(event)
        if self.only is None:
            self._feed.observe(event)
        if implied:
            self.apply(implied)
        return implied

    def record(self, event: Event) -> None:
        if self._is_applying:  # the state may lag the journal, and a line written from it would not replay
            raise TunerError(
                "An earlier call was cut off halfway, by Ctrl-C or an error, so this study cannot go on. "
                "Its results are safe. If it has a path, close it and open a new Study there."
            )
        self._is_applying = True
        try:
            self.store.append(event)
        except TunerError:  # nothing was written
            self._is_applying = False
            raise
        implied = self.apply(event)
        self._is_applying = False
        for subscriber in self.subscribers:
            subscriber(event)
            if implied:
                subscriber(implied)
        if type(event) is TrialReported:
            for advice in self._warnings.after_result(event):
                self.notice(advice)
        if type(ended := implied or event) is TrialEnded:
            for warning in self._warnings.after_ending(self.state.trials[ended.trial], self.finished):
                self.notice(warning)
        self.drop_surplus_checkpoints()

    def drop_surplus_checkpoints(self) -> None:
        if due := self.cleaner.due():
            self.record(CheckpointsDropped(due, time=self.clock()))
            self.cleaner.delete([key for _, key in due])

    def notice(self, warning: Advice | str) -> None:
        """Warn the user, once a run for each topic, and keep the warning for `tuner status`."""
        topic, text = (warning, warning) if isinstance(warning, str) else warning
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warn(text)
            self.record(Notice(text, time=self.clock()))

    def start_next(self, wake: Callable[[], None] | None = None, held: Container[int] = ()) -> TrialState | None:
        """The trial that should run next, now marked as running; None if there is none for now. `held` ones wait."""
        trial = self._waiting_trial(held)
        if trial is None and self.only is not None:
            return None
        if trial is None and self.proposer.can_propose:
            if created := self.proposer.propose(wake, self.time_left_s(self.clock())):
                created.time = self.clock()
                if self.experiment.trial_name_creator:
                    created.name = self.experiment.name_for(Trial(created, self.state.info))
                self.record(created)
                trial = self.state.trials[-1]
            elif not self.proposer.can_propose:
                trial = self._waiting_trial(held)
        if trial is None:
            self._finish_if_stuck()
        else:
            self._check_restart_point(trial)
            self.record(TrialStarted(trial.number, time=self.clock()))
        return trial

    def report(self, trial: TrialState, report: Report, can_save: bool = False, must_save: bool = False) -> Reply:
        """Decide on a result and record both; or ask for a checkpoint first, and record nothing yet."""
        if report.iteration <= trial.iteration:
            self._on_ignored_checkpoint(trial)
        self.orphans.pop(trial.number, None)
        for topic, text in report.warnings:
            self.notice(Advice(topic, f"Trial {trial}: {text}"))
        result = TrialReported(
            trial.number,
            report.iteration,
            report.metrics,
            step_s=report.step_s,
            total_s=report.total_s,
            checkpoint=report.checkpoint,
            time=self.clock(),
        )
        result.scores = self.experiment.objective.scores(result)
        if reached := cause_reached(trial):
            return self._after_full_length(trial, report, result, reached)
        can_checkpoint = bool(can_save or report.offers_checkpoint or report.checkpoint)
        try:
            cause = self._awaiting_save.pop(trial.number) if report.on_request else self._rules_for(trial).judge(result)
            if cause:
                decision = Decision(Action.STOP, cause.detail)
            else:
                decision = self._scheduling.decide(trial, result, can_checkpoint)
        except BadResultError:
            raise
        except Exception:  # the fault is the stop rule's or the scheduler's, and the result is sound
            self.record(result)
            raise
        is_final = decision.action is Action.STOP
        if can_checkpoint and not report.checkpoint:
            if is_final:
                wants_checkpoint = self.experiment.settings.checkpoint_at_end or report.offers_checkpoint
            else:
                wants_checkpoint = (
                    must_save
                    or decision.save
                    or decision.action is Action.PAUSE
                    or (report.offers_checkpoint and self._is_new_best(trial, result))
                )
            if wants_checkpoint:
                self._awaiting_save[trial.number] = cause
                return Reply.SAVE
        result.temporary = (report.on_request or report.is_temporary) and not is_final
        if is_final:
            cause = cause or StopCause(StopReason.SCHEDULER, decision.reason, decision.reason.startswith(REACHED_MAX_T))
            return self._stop(trial, report, result, cause)
        if decision.action is not Action.CONTINUE:
            result.decision = decision
        if decision.action is Action.EXPLOIT:
            result.donated = self._scheduling.donated_checkpoint(decision)
        self.record(result)
        return _REPLIES.get(trial.status, Reply.STOP)

    def note_ask(self, trial: TrialState, ask: Ask) -> None:
        """A trial that restarts asks again for what the journal has."""
        if not same(trial.asked.get(ask.name), ask.distribution):
            self.record(TrialAsked(trial.number, ask.name, ask.value, ask.distribution, time=self.clock()))

    def end(self, trial: TrialState, cause: StopCause, error: str | None = None, overran: bool = False) -> None:
        self.orphans.pop(trial.number, None)
        if error and (reached := cause_reached(trial)):  # its training is done, and its results stand
            overran = True
            self.store.files.append_log(trial.number, ERROR_LOG, error)
            self.notice(runtime.failed_at_full_length(trial, cause.detail))
            cause, error = reached, None
        elif error and trial.extension:  # a failed extension must not cost the trial its earlier results
            self.store.files.append_log(trial.number, ERROR_LOG, error)
            self.notice(runtime.extension_failed(trial, cause.detail))
            error = None
        ended = TrialEnded(
            trial.number,
            cause.reason,
            cause.detail,
            error,
            iteration=trial.iteration,
            overran=overran,
            time=self.clock(),
        )
        self.record(ended)

    def complete(self, trial: TrialState) -> None:
        finished = StopCause(StopReason.COMPLETED, f"it finished at iteration {trial.iteration}")
        self.end(trial, cause_reached(trial) or finished)

    def fail(self, trial: TrialState, failure: Failure) -> None:
        """Retry it from its checkpoint if it has retries left, or if it is not to blame."""
        limit = self.experiment.settings.max_failures
        if failure.source is FailureSource.WORKER:
            self.rewind(trial, failure.summary)
        elif failure.source is FailureSource.CHECKPOINT:
            self._fall_back(trial, failure.summary)
        elif (limit == -1 or trial.num_failures < limit) and not cause_reached(trial):
            self.rewind(trial, failure.summary, failure.details)
        else:
            self.end(trial, StopCause(StopReason.ERROR, failure.summary), failure.details)

    def refuse(self, trial: TrialState, report: Report, error: BadResultError) -> None:
        """Fail a trial whose result cannot be used. The checkpoint is kept, since the model in it may be sound."""
        cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        kept = f"Its checkpoint is in {self.cleaner.keep_refused(report.checkpoint)}.\n" if report.checkpoint else ""
        self.end(trial, StopCause(StopReason.ERROR, str(error)), f"{cause}{error}\n{kept}")

    def rewind(self, trial: TrialState, why: str, error: str | None = None) -> None:
        if trial.restart and not self.store.files.exists(key := trial.restart.key):
            self.notice(runtime.missing_checkpoint(key, trial, self._usable_point(trial)))
        self._rewind(trial, why, error)

    def start_over(self, trial: TrialState, why: str) -> None:
        self.record(TrialRewound(trial.number, 0, why, time=self.clock()))

    def requeue(self, orphans: list[TrialState]) -> None:
        for trial in orphans:
            self.rewind(trial, "the experiment was interrupted")

    def _rules_for(self, trial: TrialState) -> StopRules:
        if trial.extension is None or (self.only and self.experiment.stop is not None):
            return self.stop_rules
        if trial.number not in self._extension_rules:
            stop = trial.extension.stop
            self._extension_rules[trial.number] = StopRules(load_stop(stop) if isinstance(stop, str) else stop)
        return self._extension_rules[trial.number]

    def _is_new_best(self, trial: TrialState, result: TrialReported) -> bool:
        """Whether the trial counts by its best result, and this is its best so far."""
        if self.experiment.objective.scope != "all" or not result.scores:
            return False
        return trial.scores is None or result.scores < trial.scores

    def _stop(self, trial: TrialState, report: Report, result: TrialReported, cause: StopCause) -> Reply:
        """Record the result that ends a trial. If it may be the last of its loop, the trial is left to return."""
        result.reason, result.at_limit = cause.reason, cause.is_limit and report.call_site is not None
        may_return = report.call_site is not None and self._full_length.may_return(trial, result, report)
        if not may_return and cause.reason is not StopReason.COMPLETED:
            self._warnings.note_cut(trial)
        return self._record_final(trial, result, cause, report.call_site if may_return else None)

    def _after_full_length(self, trial: TrialState, report: Report, result: TrialReported, cause: StopCause) -> Reply:
        """A trial that was left to return has reported again. Keep a closing report, but stop it at a further step."""
        if self._full_length.is_closing(trial, report):
            return self._record_final(trial, result, cause, report.call_site)
        if overran := report.call_site is not None:
            self._warnings.note_cut(trial)
        self.end(trial, cause, overran=overran)
        if report.checkpoint:
            self.store.files.expect(report.checkpoint)
            self.cleaner.delete([report.checkpoint])
        return Reply.STOP

    def _record_final(self, trial: TrialState, result: TrialReported, cause: StopCause, site: int | None) -> Reply:
        """Stop the trial; or leave it to return, if the call `site` of its report is given."""
        action = Action.STOP if site is None else Action.CONTINUE
        result.decision, result.reason, result.call_site = Decision(action, cause.detail), cause.reason, site
        self.record(result)
        return _REPLIES.get(trial.status, Reply.STOP)

    def _usable_point(self, trial: TrialState) -> RestartPoint | None:
        points = (trial.restart, *reversed(trial.checkpoints.values())) if trial.restart else ()
        return next((point for point in points if self.store.files.exists(point.key)), None)

    def _rewind(self, trial: TrialState, why: str, error: str | None = None) -> None:
        self.orphans.pop(trial.number, None)
        point = self._usable_point(trial)
        iteration = point.iteration if point else 0
        self.record(TrialRewound(trial.number, iteration, why, point and point.key, error, time=self.clock()))

    def _fall_back(self, trial: TrialState, damage: str) -> None:
        assert trial.restart
        key = trial.restart.key
        if damage == NOT_STORED:
            self.store.files.forget(key)
            self.rewind(trial, "its checkpoint is missing")
            return
        place = self.cleaner.set_aside(key)
        self.notice(runtime.damaged_checkpoint(key, damage, place, trial, self._usable_point(trial)))
        self._rewind(trial, "its checkpoint is damaged")

    def _waiting_trial(self, held: Container[int]) -> TrialState | None:
        pending, paused = self.state.by_status[Status.PENDING], self.state.paused_views
        if self.only is not None:
            return next((pending[number] for number in self.only if number in pending and number not in held), None)
        if self.orphans:
            self.requeue([next(iter(self.orphans.values()))])
        if pending and (trial := next((each for each in pending.values() if each.number not in held), None)):
            return trial
        while paused and not self.proposer.is_full:
            if (choice := self._scheduling.next_paused(self.proposer.can_create)) is None:
                break
            trial, decision = choice
            if decision.action is Action.STOP:
                self.end(trial, StopCause(StopReason.SCHEDULER, decision.reason))
            elif decision.action is Action.EXPLOIT:
                self.record(
                    TrialExploited(
                        trial.number, decision, self._scheduling.donated_checkpoint(decision), time=self.clock()
                    )
                )
            else:
                return trial
        return None

    def _finish_if_stuck(self) -> None:
        """With nothing running, no event is coming that could change the searcher's or scheduler's mind."""
        if not self.proposer.can_propose and not self.state.count(Status.RUNNING, Status.PENDING):
            if self.proposer.has_more:
                self.proposer.close("The search ended early: nothing is running, and the searcher suggests nothing.")
            for trial in list(self.state.by_status[Status.PAUSED].values()):
                detail = f"it was paused at iteration {trial.iteration}, and the scheduler never resumed it"
                self.end(trial, StopCause(StopReason.SCHEDULER, detail))
        if self.proposer.ending:
            self.notice(self.proposer.ending)

    def _check_restart_point(self, trial: TrialState) -> None:
        if trial.restart and not self.store.files.exists(trial.restart.key):
            self.rewind(trial, "its checkpoint is missing")
        # A worker checks for itself, off the event loop. A `Study` has none.
        while (
            not self.experiment.trainable and trial.restart and (damage := self.store.files.damage(trial.restart.key))
        ):
            self._fall_back(trial, damage)

    def _on_ignored_checkpoint(self, trial: TrialState) -> None:
        scheduler = self.experiment.scheduler
        if scheduler.needs_checkpoints or (trial.last and trial.last.pauses and not scheduler._can_do_without_pausing):
            raise BadResultError(
                f"it was paused at iteration {trial.iteration}, and then reported without calling "
                "tuner.get_checkpoint() or reading TUNER_CHECKPOINT, so every pause would start it over. "
                "Go on from that checkpoint."
            )
        self.notice(runtime.ignored_checkpoint(trial))
        self.start_over(trial, IGNORED_CHECKPOINT)
        self.record(TrialStarted(trial.number, time=self.clock()))
