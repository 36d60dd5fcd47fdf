"""The one way that a study is put together, new or resumed.

`open_study` reads and `begin` writes, so that the caller can check the experiment before anything in the store changes.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tuner.analysis.results import Results
from tuner.diagnostics import runtime, storage
from tuner.diagnostics.warm_start import learning_from
from tuner.errors import InputError, warn
from tuner.model.events import Clock, Requested, RunStarted, SearchChanged, StopReason, TrialReported, TrialsExtended
from tuner.model.history import surviving_rows
from tuner.model.state import ExperimentState
from tuner.model.trial import UNFINISHED, Status
from tuner.settings.experiment import Experiment
from tuner.settings.fields import Settings
from tuner.settings.places import next_change
from tuner.settings.resume_diff import changed_settings, check_resume
from tuner.settings.stored import NOT_IN_AN_EXTENSION, manifest_of, stored_settings
from tuner.space.tree import restore
from tuner.storage.manifest import Change, Rerun
from tuner.storage.store import Store
from tuner.study.core import StudyCore
from tuner.study.extensions import ExtensionRequest, missing_code, plan_extensions
from tuner.study.requests import stop_trials
from tuner.study.stop_rules import StopCause
from tuner.study.warm_start import read_sources
from tuner.text import printable


def open_study(
    store: Store, given: Mapping[str, Any], *, resume: bool, launch_dir: str, clock: Clock, rerun: Rerun | None = None
) -> StudyCore:
    """Check the settings, and on a resume take the lock and replay the journal. The caller closes the store."""
    if resume:
        study = _reopened(store, given, launch_dir, clock)
    else:
        experiment = Experiment(Settings(**given))
        manifest = replace(manifest_of(experiment, store.location, launch_dir), rerun=rerun)
        store.refuse_if_taken()
        study = StudyCore(experiment, manifest, store, clock)
    study.proposer.given.check_points()
    study.new_sources = read_sources(study.experiment, study.state, store.location)
    return study


def open_for_extension(store: Store, given: Mapping[str, Any], request: ExtensionRequest, clock: Clock) -> StudyCore:
    """An extension needs none of the search's code, and its settings are not stored."""
    manifest, journal = store.reopen()
    without_search = {**NOT_IN_AN_EXTENSION, "config": restore(manifest.space, []), **given}
    experiment = Experiment(Settings(**stored_settings(manifest, store, without_search)))
    manifest.name_objects(experiment.objects)
    experiment.objects.supply(request.objects)
    study = StudyCore(experiment, manifest, store, clock)
    study.only = {}
    study.replay(journal, {})
    study.only = {extension.trial: extension for extension in plan_extensions(study, request)}
    return study


def _reopened(store: Store, given: Mapping[str, Any], launch_dir: str, clock: Clock) -> StudyCore:
    old, journal = store.reopen()
    requests = journal.requests()
    for request in requests[old.requests :]:  # a crash came between its line and the manifest
        old = replace(old, settings={**old.settings, **request.set})
    experiment = Experiment(Settings(**stored_settings(old, store, given)))
    new = manifest_of(experiment, store.location, launch_dir)
    if old.metric != new.metric and not Results.read(store, old, experiment.objects).state.has_scores:
        old = replace(old, metric=new.metric, mode=new.mode)  # a mistyped name has steered nothing
    changes = check_resume(old, new, store.location, experiment.settings.allow_changes)
    change = next_change(old, new, changes) if changes else old.change
    new = replace(new, change=change, requests=len(requests), rerun=old.rerun)
    new.name_objects(experiment.objects)
    study = StudyCore(experiment, new, store, clock)
    study.replay(journal, changed_settings(old, new))
    if changes:
        _check_population(study)
    return study


def _check_population(study: StudyCore) -> None:
    """A population's trials copy each other's configs, so those that still train must lie in today's space."""
    if not study.experiment.scheduler.is_population:
        return
    for trial in study.state.trials:
        is_unfinished = trial.status in UNFINISHED or trial.before_cut
        if is_unfinished and study.proposer.earlier.get(trial.number, trial.created) is None:
            raise InputError(
                f"Trial {trial} has not finished, and lies outside the changed space. Under a population "
                "scheduler others would copy its config. Let it finish first, or start a new experiment with "
                "this one as its warm_start."
            )


def begin(study: StudyCore) -> None:
    """From here on the study writes to its store."""
    was_complete, started = study.state.is_complete, RunStarted(study.changes, time=study.clock())
    study.store.begin(study.manifest, study.experiment.objects, started)
    study.store.inbox.clear()
    study.apply(started)
    study.drop_surplus_checkpoints()  # a resume may have lower limits
    if journal := study.replayed:
        cut = journal.file_size - journal.size
        if journal.damaged_from:
            study.notice(storage.damaged_tail(journal.damaged_from, cut, study.store.tail_kept_at or ""))
        elif cut:
            study.notice(storage.torn_line(cut))
        for warning in study.cleaner.settle_strays():
            study.notice(warning)
        _announce_change(study)
        if study.only is None:
            _retry_errored(study)
            study.reopen_cut_trials()
        else:
            study.extend(was_complete)
        _end_what_cannot_go_on(study)
    for source in study.new_sources:
        study.record(replace(source, time=study.clock()))
        if study.experiment.settings.verbose:
            print(printable(learning_from(source)), file=sys.stderr, flush=True)
    study.stop_rules.begin(
        study.running_s, study.store.location, not study.replayed, lambda: _results_that_stand(study)
    )


def final_results(study: StudyCore) -> Results:
    """The results of a run that has ended. They take over the study's state, which saves reading the journal again."""
    study.state.mark_abandoned()
    return Results(study.manifest, study.store.read_journal(), study.store.files, study.state)


def _announce_change(study: StudyCore) -> None:
    """The manifest has the change before the journal does, so a crash between the two is mended here."""
    change = study.manifest.change or Change(0, [])
    if change.version != study.state.search_version:
        study.record(SearchChanged(change.version, change.changes, time=study.clock()))
        if study.only is None:
            earlier = study.proposer.earlier.values()
            warn(runtime.search_changed(change.changes, len(earlier), sum(map(bool, earlier)), study.proposer.related))


def _end_what_cannot_go_on(study: StudyCore) -> None:
    state = study.state
    stops: set[int] = set()
    for _, event in state.interventions:
        if type(event) is Requested:
            stops.update(event.stop_trials)
        elif type(event) is TrialsExtended:
            stops.difference_update(extension.trial for extension in event.extensions)
    stop_trials(study, stops)  # a crash may have come between a request's line and those that end its trials
    for trial in [trial for status in UNFINISHED for trial in state.by_status[status].values()]:
        if study.only is None and (missing := missing_code(study, trial)):
            detail = f"it needs {missing}, which this run was not given"
            study.end(trial, StopCause(StopReason.USER, detail))
            study.notice(f"Trial {trial} keeps its results, but cannot go on: {detail}. tuner.extend() can take it.")


def _retry_errored(study: StudyCore) -> None:
    settings = study.experiment.settings
    for trial in list(study.state.by_status[Status.ERROR].values()):
        if settings.restart_errored:
            study.start_over(trial, "restart_errored")
        elif settings.resume_errored:
            study.rewind(trial, "resume_errored")


def _results_that_stand(study: StudyCore) -> Iterator[TrialReported]:
    """The results of earlier runs, without those that the orphans' rewinds are about to take back."""
    state = ExperimentState(study.state.objective, study.state.info)
    for row in surviving_rows(study.store.read_journal().events(state.info.objects), state):
        orphan = study.orphans.get(row.result.trial)
        if orphan is None or row.iteration <= (orphan.restart.iteration if orphan.restart else 0):
            yield row.result
