"""The public face of a study: ask for a trial, run it yourself, and tell how it went."""

from __future__ import annotations

import functools
import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.analysis import analysis_of
from tuner.analysis.results import Results
from tuner.common.validators import checked, mapping
from tuner.diagnostics.ray_job import about_location
from tuner.errors import BadResultError, InputError, brief
from tuner.execution.command.tracebacks import ExceptionFinder
from tuner.execution.metrics import plain_result
from tuner.model.decision import Action
from tuner.model.events import Requested, StopReason
from tuner.model.executor import Report
from tuner.model.trial import FINISHED, Status, Trial, TrialState
from tuner.schedulers import TrialScheduler
from tuner.search import Searcher
from tuner.settings.fields import Spec, given_settings
from tuner.space.tree import plain_config
from tuner.storage.checkpoints import put_into
from tuner.storage.locations import store_at
from tuner.storage.memory import MemoryStore
from tuner.study.lifecycle import begin, open_study
from tuner.study.requests import accept, checked_config, start_known
from tuner.study.stop_rules import StopCause

Metrics = Mapping[str, Any] | float | Sequence[float]


class Study:
    """A study suggests configs and stops trials early for a training loop of your own, without Ray.

    `space` is the `config` of `run()`, and the other arguments are as for `run()`, except that the number of samples
    has no limit by default. A study is safe to share between threads.

    With `path`, every step is recorded in that folder, and a later `Study` on the same path resumes it. The arguments
    that the later one leaves out keep their recorded values.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        *,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        search_alg: Searcher | Spec | None = None,
        scheduler: TrialScheduler | Spec | None = None,
        seed: int | None = None,
        path: str | os.PathLike[str] | None = None,
        num_samples: int | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        constraint: Callable[[dict[str, Any]], bool] | None = None,
        repeats: int | None = None,
        scope: str | None = None,
        allow_changes: bool | None = None,
        warm_start: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    ) -> None:
        keywords = {
            "config": space, "metric": metric, "mode": mode, "search_alg": search_alg, "scheduler": scheduler,
            "seed": seed, "num_samples": num_samples, "points_to_evaluate": points_to_evaluate,
            "constraint": constraint, "repeats": repeats,
            "allow_changes": allow_changes, "warm_start": warm_start, "scope": scope,
        }  # fmt: skip
        given = given_settings({name: value for name, value in keywords.items() if value is not None})
        self._lock = threading.RLock()
        self._step_began: dict[int, float] = {}
        self._is_closed = False
        store = MemoryStore() if path is None else store_at(path, is_exact=True)
        self._release = weakref.finalize(self, store.close)
        resume = store.exists()
        try:
            given = given if resume else {"num_samples": -1, **given}
            self._core = open_study(store, given, resume=resume, launch_dir=os.getcwd(), clock=time.time)
            begin(self._core)
            for warning in about_location(store.location):
                self._core.notice(warning)
        except BaseException:
            store.discard_if_new()
            self._release()
            raise

    @property
    def finished(self) -> bool:
        """This is true once every trial has ended and no more will come."""
        return self._core.finished

    def ask(self) -> Trial | None:
        """Return the next trial to run, or None if there is nothing to do now.

        The trial is a new one, or one to continue from its `checkpoint`.
        """
        with self._lock:
            self._require_open()
            trial = self._core.start_next()
            if trial is None:
                return None
            self._step_began[trial.number] = time.perf_counter()
            return trial.view

    def report(self, trial: Trial | str, metrics: Metrics, checkpoint: Any = None) -> Action:
        """Record a result of a running trial, and return "CONTINUE", "STOP" or "PAUSE".

        After "STOP" the trial has ended. After "PAUSE", leave the trial until `ask` returns it again.
        """
        with self._lock:
            return self._report(self._running(trial), metrics, checkpoint, done=False)

    def tell(
        self, trial: Trial | str, metrics: Metrics | None = None, *, error: BaseException | str | None = None
    ) -> None:
        """End a trial with a last result, with an error, or else with the results that it has reported."""
        if metrics is not None and error is not None:  # a STOP for that result would hide the error
            raise InputError("tell() takes metrics or an error, not both. Give the metrics to report() first.")
        with self._lock:
            if self._own(trial).status in FINISHED:
                return
            own = self._running(trial)
            if metrics is not None:
                self._report(own, metrics, None, done=True)
                return
            self._step_began.pop(own.number, None)
            if error is None:
                self._core.complete(own)
            else:
                summary, details = _error_text(error)
                self._core.end(own, StopCause(StopReason.ERROR, summary), details)

    def add(self, config: Mapping[str, Any], metrics: Metrics | None = None) -> Trial | None:
        """Queue a config for `ask` to return next. The values that it leaves out are drawn.

        With `metrics`, record a result that was obtained elsewhere instead, and return its trial.
        """
        with self._lock:
            self._require_open()
            core = self._core
            given = core.experiment.as_point(dict(checked("config", mapping, config)))
            given = plain_config(given, core.experiment.objects)
            given = checked("config", functools.partial(checked_config, core), given)
            if metrics is None:
                accept(core, Requested(f"study-{len(core.state.interventions)}", add=given, time=core.clock()))
                return None
            trial = start_known(core, given, plain_result(metrics, core.experiment.objective.metrics))
            self._report(trial, metrics, None, done=True)
            return trial.view

    def analysis(self) -> Analysis:
        """Return the results so far."""
        with self._lock:
            core = self._core
            return analysis_of(Results.read(core.store, core.manifest, core.experiment.objects))

    def close(self) -> None:
        """Write everything to storage and release the folder. Garbage collection also releases it."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
            try:
                if not was_closed:
                    self._core.finish()
            finally:
                self._release()

    def __enter__(self) -> Study:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _report(self, trial: TrialState, metrics: Metrics, checkpoint: Any, done: bool) -> Action:
        core, now = self._core, time.perf_counter()
        plain = plain_result(metrics, core.experiment.objective.metrics)
        if done:
            plain["done"] = True
        iteration, key = trial.iteration + 1, None
        if checkpoint is not None:
            key = core.store.files.new_key(trial.number, trial.attempts, iteration)
            core.store.files.put(key, functools.partial(put_into, checkpoint=checkpoint))
        step_s = round(now - self._step_began.pop(trial.number, now), 6)
        try:
            core.report(trial, Report(iteration, plain, step_s, round(step_s + trial.total_s, 6), key))
        except BadResultError as error:
            core.end(trial, StopCause(StopReason.ERROR, str(error)), str(error))
            core.notice(f"Trial {trial} failed: {error}")
        if trial.status is not Status.RUNNING:
            return Action.PAUSE if trial.status is Status.PAUSED else Action.STOP
        self._step_began[trial.number] = time.perf_counter()
        return Action.CONTINUE

    def _own(self, trial: Trial | str) -> TrialState:
        """By its id, so that a trial asked for before a restart can still be told."""
        self._require_open()
        own = self._core.state.find(trial)
        if own is None:
            raise InputError(f"{brief(trial)} is not a trial of this study. Pass one that ask() returned.")
        return own

    def _running(self, trial: Trial | str) -> TrialState:
        own = self._own(trial)
        if own.status is not Status.RUNNING:
            fix = (
                "Leave its loop when report() says STOP."
                if own.view.is_finished()
                else "Wait until ask() returns it again."
            )
            raise InputError(f"Trial {own} is {own.status}, not running. {fix}")
        return own

    def _require_open(self) -> None:
        if self._is_closed:
            raise InputError("This study is closed. Open a new Study on the same path to go on.")


def _error_text(error: object) -> tuple[str, str]:
    """Its summary and its whole text, in a form that the journal can hold."""
    summary = details = str(error)
    if isinstance(error, BaseException):
        summary, details = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    summary, details = (text.encode(errors="replace").decode().strip() or "it failed" for text in (summary, details))
    finder = ExceptionFinder()
    for line in details.splitlines() if isinstance(error, str) else ():  # such as `traceback.format_exc()` gives
        finder.take(line)
        summary = finder.exception or summary
    return summary.partition("\n")[0], details
