"""`run()`: from keywords to an `Analysis`."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple, ParamSpec

from tuner.analysis import Analysis, summary
from tuner.analysis.analysis import analysis_of
from tuner.analysis.rerun_design import repeats_in
from tuner.analysis.results import Results
from tuner.diagnostics.code_changes import files_left_out, values_left_out
from tuner.diagnostics.commands import Commands
from tuner.diagnostics.ray_job import about_location
from tuner.diagnostics.settings import about_unused_gpus, resume_warnings, settings_warnings
from tuner.errors import InputError, StorageError, TunerError, warn
from tuner.execution.command.command import Command
from tuner.execution.command.project_copy import ProjectCopy
from tuner.execution.config import ExecutorConfig
from tuner.execution.inline import InlineExecutor
from tuner.execution.machine_limits import TooLittleMemoryError
from tuner.execution.script.code_shipping import Sources
from tuner.model.events import Clock, StopReason, trial_id_of
from tuner.model.executor import Executor
from tuner.model.resources import Resources
from tuner.model.trial import FINISHED, Status
from tuner.progress.display import PlainDisplay
from tuner.progress.notebook import NotebookDisplay, is_notebook
from tuner.progress.stats import ProgressStats
from tuner.runner.signals import Abandoned, Interrupts
from tuner.runner.trial_runner import TrialRunner
from tuner.settings.experiment import trainable_of
from tuner.settings.fields import Settings, given_settings
from tuner.storage.files import ERROR_LOG
from tuner.storage.locations import location_of, store_at
from tuner.storage.manifest import Rerun
from tuner.storage.memory import MemoryStore
from tuner.study.core import StudyCore
from tuner.study.extensions import ExtensionRequest
from tuner.study.lifecycle import begin, final_results, open_for_extension, open_study
from tuner.text import planned_trials, printable

P = ParamSpec("P")
_FAILURES = (StopReason.ERROR, StopReason.TIMEOUT)


class Outcome(NamedTuple):
    results: Results
    settings: Settings
    halted: str | None  # why it stopped with work left
    signal: int | None
    resume_hint: str
    extended: Sequence[int] = ()

    def summary(self) -> str:
        headline = "Stopped" if self.halted else "Done"
        lines = [f"{headline}: {summary.tally(self.results)}", *summary.best_lines(self.results)]
        return printable("\n".join([*lines, f"Results: {self.results.location}"]))

    def interruption(self) -> str:
        """What to say after a signal, which may have come when only the cleaning up was left."""
        return f"Interrupted. To go on: {self.resume_hint}" if self.halted else "Interrupted, but no work was left."

    def failure(self) -> str | None:
        """What went wrong, if it is bad enough to raise."""
        state, policy = self.results.state, self.settings.raise_on_failed_trial
        if self.extended:
            lost = [t for t in map(state.trials.__getitem__, self.extended) if t.stop_reason in _FAILURES]
            if not lost or policy is False or (policy is None and len(lost) < len(self.extended)):
                return None
            return f"Trial {lost[0]} failed as it was extended: {lost[0].stop_detail}. Fix the cause, and extend again."
        failed = state.by_status[Status.ERROR]
        if policy is False or not (failed or self.halted) or (policy is None and state.count(Status.TERMINATED)):
            return None
        problem = (
            f"Stopped because {self.halted}." if self.halted else f"{len(failed)} of {len(state.trials)} trials failed."
        )
        first = failed[min(failed)] if failed else None
        log = first and self.results.files.log_path(first.number, ERROR_LOG)
        cause = f" The first was {first}: {first.stop_detail} (see {log})." if first else ""
        return f"{problem}{cause} Fix the cause, then retry: {self.resume_hint}"


def _with_keywords_of(
    settings: Callable[P, Settings],
) -> Callable[[Callable[..., Analysis]], Callable[P, Analysis]]:
    """Shows editors, mypy and `help` the settings as the function's own parameters."""

    def decorate(function: Callable[..., Analysis]) -> Callable[P, Analysis]:
        function.__signature__ = inspect.signature(settings).replace(return_annotation="Analysis")  # type: ignore[attr-defined]
        return function

    return decorate


@_with_keywords_of(Settings)
def run(trainable: Any = None, **keywords: Any) -> Analysis:
    """Run a search, and return its results as an `Analysis`.

    If no trial succeeds, it raises a `TunerError` whose `analysis` has the results. After Ctrl-C or SIGTERM it stops
    cleanly and raises `KeyboardInterrupt` or `SystemExit(143)`. Call it again with the same `name` and `resume=True` to
    continue.
    """
    return conclude(launch({"trainable": trainable, **keywords}, os.getcwd()))


def conclude(outcome: Outcome) -> Analysis:
    """Say how a run has ended, and raise if that was badly."""
    if outcome.settings.verbose:
        print(outcome.summary(), file=sys.stderr)
    elif (state := outcome.results.state).objective and state.has_results and not state.has_scores:
        print(f"Warning: {outcome.results.why_no_best(state.objective)}", file=sys.stderr)
    if outcome.signal:
        print(outcome.interruption(), file=sys.stderr)
        raise KeyboardInterrupt if outcome.signal == signal.SIGINT else SystemExit(128 + outcome.signal)
    if message := outcome.failure():
        error = TunerError(message)
        error.analysis = analysis_of(outcome.results)
        raise error
    if outcome.halted:
        print(f"Stopped because {outcome.halted}. To go on: {outcome.resume_hint}", file=sys.stderr)
    return analysis_of(outcome.results)


def launch(
    keywords: Mapping[str, Any],
    launch_dir: str,
    clock: Clock = time.time,
    rerun: Rerun | None = None,
    extension: ExtensionRequest | None = None,
) -> Outcome:
    with ExitStack() as stack:
        study = stack.enter_context(_opened(keywords, launch_dir, clock, rerun, extension))
        settings = study.experiment.settings
        make_executor = _checked_executor(study, launch_dir, stack)
        interrupts = stack.enter_context(Interrupts())
        study.store.is_interrupted = lambda: interrupts.signal is not None
        try:
            begin(study)
            if settings.verbose:
                print(printable(_greeting(study)), file=sys.stderr, flush=True)
            with interrupts.starting():
                executor = make_executor()
            with closing(executor), _display_for(study, executor) as display:
                runner = TrialRunner(study, executor, display, interrupts)
                runner.run([*_warnings_at_start(study), *about_unused_gpus(study.experiment, executor.gpus)])
            halted = None if interrupts.signal and study.finished else runner.halted
        except (Exception, Abandoned) as error:
            if interrupts.signal is None or isinstance(error, StorageError):
                if not study.state.trials:  # an experiment that failed before its first trial should not take its name
                    study.store.discard_if_new()
                raise
            if not isinstance(error, Abandoned):  # a shutdown may take Ray down too, so it is not raised
                warn(f"While stopping: {''.join(traceback.format_exception(error)).rstrip()}")
            halted = "interrupted"
        finally:
            interrupts.on_first = lambda: None
        results = final_results(study)
    return Outcome(results, settings, halted, interrupts.signal, _resume_hint(study), list(study.only or ()))


def dry_run(keywords: Mapping[str, Any], count: int) -> tuple[int | None, list[dict[str, Any]], list[str]]:
    """Check an experiment without writing or starting anything. Gives its size, first configs and warnings."""
    study = open_study(MemoryStore(), given_settings(keywords), resume=False, launch_dir=os.getcwd(), clock=time.time)
    with ExitStack() as stack:
        _checked_executor(study, os.getcwd(), stack)
    begin(study)
    configs = [trial.current_config for _ in range(count) if (trial := study.start_next())]
    return study.experiment.max_trials, configs, list(_warnings_at_start(study))


def check(keywords: Mapping[str, Any], launch_dir: str) -> None:
    """Refuse what `launch` would refuse before it starts."""
    with _opened(keywords, launch_dir, time.time) as study, ExitStack() as stack:
        _checked_executor(study, launch_dir, stack)


@contextmanager
def _opened(
    keywords: Mapping[str, Any],
    launch_dir: str,
    clock: Clock,
    rerun: Rerun | None = None,
    extension: ExtensionRequest | None = None,
) -> Iterator[StudyCore]:
    given = given_settings(keywords)
    settings = Settings(**given)
    wants_resume = settings.resume or (settings.retries_errored and "resume" not in given)
    if wants_resume and not settings.name:
        raise InputError("needs the name of the experiment to go on with. Give name too.", ("resume",))
    storage = location_of(settings.storage_path or settings.local_dir or "tuner_results")
    location = os.path.join(storage, settings.name or _default_name(settings))
    with closing(store_at(location, is_exact=True)) as store:
        resume = wants_resume is True or bool(wants_resume and store.exists())
        if extension:
            yield open_for_extension(store, given, extension, clock)
        else:
            yield open_study(store, given, resume=resume, launch_dir=launch_dir, clock=clock, rerun=rerun)


def _default_name(settings: Settings) -> str:
    trainable = trainable_of(settings)
    stem = "".join(c for c in trainable.name if c.isalnum() or c == "_") if trainable else ""
    return f"{stem or 'run'}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}"


def _checked_executor(study: StudyCore, launch_dir: str, stack: ExitStack) -> Callable[[], Executor]:
    """Refuse all that can be refused before Ray starts, and give the function that starts the executor."""
    experiment, settings = study.experiment, study.experiment.settings
    trainable = experiment.trainable
    if trainable is None:
        raise InputError(
            "is missing. Give the function or class to tune, or a command. (tuner.Study resumes a Study's folder.)",
            ("trainable",),
        )
    executor_config = ExecutorConfig(
        name=os.path.basename(study.store.location),
        files=study.store.files,
        launch_dir=launch_dir,
        metrics=experiment.objective.metrics,
        modes=experiment.objective.modes,
        checkpoint_freq=settings.checkpoint_freq,
        reuse_actors=settings.reuse_actors,
        shows_output=settings.trial_output,
    )
    if study.only is None and (sample := study.proposer.check_first_config()) is not None:
        try:
            experiment.resources_for(sample)
        except TooLittleMemoryError:
            if not settings.address:  # this machine's memory says nothing of a cluster's
                raise
    has_work = study.only or not study.finished or settings.retries_errored or study.cut_trials()
    if settings.executor == "inline" or not has_work:
        return lambda: InlineExecutor(trainable, executor_config)

    from tuner.execution.ray import connection, executor, payload

    packed = stack.enter_context(closing(payload.PackedPayload(trainable, experiment.objects)))
    resources = experiment.resources
    connection.check_before_start(settings.address, resources if isinstance(resources, Resources) else None)
    code = Sources.of(trainable.target)
    if isinstance(trainable.target, Command) and connection.may_have_other_nodes(settings.address):
        code = code._replace(project=ProjectCopy.take(trainable.target.args, os.path.abspath(launch_dir)))

    def start() -> Executor:
        for warning in (*values_left_out(code.values.left_out), *files_left_out(code.project)):
            study.notice(warning)
        return executor.RayExecutor(packed, code, experiment.objects, executor_config, settings.address)

    return start


def _display_for(study: StudyCore, executor: Executor) -> PlainDisplay:
    settings = study.experiment.settings
    budget = settings.time_budget_s if isinstance(settings.time_budget_s, float) else None
    total = len(study.state.trials) if study.only else study.proposer.max_trials
    is_rerun = study.manifest.rerun is not None
    stats = ProgressStats(study.state, total, budget, study.clock, repeats_in(study.manifest), is_rerun)
    if settings.verbose and not settings.progress_reporter and is_notebook():
        return NotebookDisplay(study.state, stats, settings.verbose)
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    # The inline executor leaves the terminal to the debugger.
    if is_terminal and settings.verbose and executor.is_concurrent and not settings.progress_reporter:
        from tuner.progress.live import LiveDisplay

        return LiveDisplay(study.state, stats, settings.verbose)
    return PlainDisplay(study.state, stats, settings.verbose, settings.progress_reporter)


def _warnings_at_start(study: StudyCore) -> Iterator[str]:
    yield from about_location(study.store.location)
    if study.only:
        return
    if not study.replayed:
        yield from settings_warnings(study.experiment)
        return
    yield from resume_warnings(study.experiment, study.state, study.changes)
    has_just_changed = study.state.interventions and study.state.interventions[-1][0] == len(study.state.trials)
    if not (study.manifest.change and has_just_changed):
        return
    yield from settings_warnings(study.experiment)
    if not study.proposer.has_more:
        # It holds for this run alone, so it is not journaled for `status` to repeat.
        warn("No new trial will run: num_samples is the total, and earlier trials have used it. Raise it.")


def _greeting(study: StudyCore) -> str:
    if study.only:
        starts = (f"{trial_id_of(each.trial)} from iteration {each.iteration}" for each in study.only.values())
        return f"Extending {', '.join(starts)} in {study.store.location}"
    trials = planned_trials(study.proposer.max_trials)
    if study.replayed:
        return f"Resuming {study.store.location}: {study.state.count(*FINISHED)} done of {trials}"
    return f"Starting {trials} in {study.store.location}"


def _resume_hint(study: StudyCore) -> str:
    return str(Commands(study.manifest, study.store.location).resume(errored=bool(study.state.count(Status.ERROR))))
