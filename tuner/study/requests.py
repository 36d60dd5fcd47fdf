"""Steering a running experiment: how a request is sent, and how its writer checks it and carries it out."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from tuner.common.values import Objects, from_json, label_of, to_json
from tuner.diagnostics.commands import Commands
from tuner.errors import InputError, did_you_mean
from tuner.model.events import Requested, StopReason, TrialReported, TrialStarted
from tuner.model.trial import FINISHED, TrialState
from tuner.storage.store import Store
from tuner.study.core import StudyCore
from tuner.study.placing import place
from tuner.study.stop_rules import StopCause

LIMITS = ("num_samples", "time_budget_s", "trial_timeout_s", "max_concurrent_trials")
_PATIENCE_S = 120.0


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    stop: list[str] | None = None  # the trials' ids, or none of them for the experiment
    add: dict[str, Any] | None = None
    set: dict[str, Any] | None = None


def send(store: Store, **request: Any) -> None:
    """Returns once the request is in the journal. If this raises, it never will be, or the error says otherwise."""
    manifest = store.read_manifest()
    if store.writer() is None:
        advice = Commands(manifest, store.location).resume()
        raise InputError(f"No driver is running {store.location}, so nothing was changed. To go on: {advice}")
    if not any(map(manifest.settings.get, ("trainable", "command"))):
        raise InputError(f"{store.location} is a Study's, which its own loop steers. Use Study.add or Study.tell.")
    name = store.inbox.send(to_json(request))
    why = _wait(store, name)
    if not any(event.request == name for event in store.read_journal().requests()):
        if store.inbox.is_in_doubt(name):
            raise InputError(
                "The driver took the request, and then fell silent. Its machine may have recorded it. "
                "After a resume, see `tuner status` before you send it again."
            )
        raise InputError(store.inbox.refusal(name) or f"The request was not applied: {why}.")


def _wait(store: Store, name: str) -> str:
    """Until the request can no longer be applied. Gives the reason, in case it was not."""
    deadline = time.monotonic() + _PATIENCE_S
    try:
        while store.inbox.is_open(name) and store.writer():
            if time.monotonic() > deadline and store.inbox.withdraw(name):
                return f"the driver did not take it in {_PATIENCE_S:.0f} s. An inline one looks only between steps"
            time.sleep(store.inbox.poll_s)
    except KeyboardInterrupt:
        return "it was interrupted" if store.inbox.withdraw(name) else _wait(store, name)
    store.inbox.withdraw(name)
    return "the driver ended first"


def checked_request(study: StudyCore, name: str, data: Any) -> Requested:
    """The event for a request. Refuses one that cannot work."""
    try:
        request = msgspec.convert(from_json(data), _Request)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"The driver cannot read the request ({error}). Use the same version of tuner.") from None
    event = Requested(name, time=study.clock())
    if request.stop is not None:
        event.stop = not request.stop
        event.stop_trials = sorted({_unfinished_trial(study, trial_id) for trial_id in request.stop})
    elif request.add is not None:
        event.add = checked_config(study, request.add)
    else:
        event.set = _checked_limits(study, request.set or {})
    return event


def checked_config(study: StudyCore, config: dict[str, Any]) -> dict[str, Any]:
    """An option that is a class or a function may be given by its name."""
    try:
        study.proposer.given.check_config(config)
    except InputError:
        if not study.experiment.objects.by_place:
            raise
        study.proposer.given.check_config(config := _with_objects(config, study.experiment.objects))
    return config


def _with_objects(value: Any, objects: Objects) -> Any:
    if type(value) is dict:
        return {key: _with_objects(item, objects) for key, item in value.items()}
    named = (each for each in objects.by_place.values() if type(value) is str and label_of(each) == value)
    return next(named, value)


def _unfinished_trial(study: StudyCore, trial_id: str) -> int:
    trial = study.state.named(trial_id)
    if trial is None:
        raise InputError(f"There is no trial {trial_id!r}. Give an id as `tuner status` shows it, such as t00003.")
    if trial.status in FINISHED:
        raise InputError(f"Trial {trial_id} has ended already: {trial.stop_detail}. Nothing was stopped.")
    return trial.number


def _checked_limits(study: StudyCore, limits: dict[str, Any]) -> dict[str, Any]:
    for name in limits:
        if name not in LIMITS:
            hint = f"{did_you_mean(name, LIMITS)} For others, stop the experiment and use `tuner resume --set`."
            raise InputError(f"cannot change while the experiment runs. {hint}", (name,))
    if limits.get("num_samples", 1) is None:
        raise InputError("must be a number; -1 has no limit.", ("num_samples",))
    settings = study.experiment.with_limits(limits)
    budget, spent = settings.time_budget_s, study.running_s()
    if "time_budget_s" in limits and isinstance(budget, float) and budget <= spent:
        raise InputError(
            f"is the total, and {spent:.0f} s are spent. Give more; or to stop now, use `tuner stop`.",
            ("time_budget_s",),
        )
    return {name: getattr(settings, name) for name in limits}


def accept(study: StudyCore, request: Requested) -> None:
    """Journal a request that has been checked, and carry it out."""
    study.record(request)
    stop_trials(study, request.stop_trials)
    if request.set:
        study.experiment.settings = study.experiment.with_limits(request.set)
        study.experiment.scheduler.budget = study.experiment.max_trials
        if "num_samples" in request.set:
            study.proposer.on_new_budget()
    if request.set and study.only is None:
        study.manifest = study.store.update_manifest(
            settings={**study.manifest.settings, **request.set},
            max_trials=study.experiment.max_trials,
            requests=sum(type(event) is Requested for _, event in study.state.interventions),
        )


def stop_trials(study: StudyCore, numbers: Iterable[int]) -> None:
    for trial in (study.state.trials[number] for number in numbers):
        if not trial.view.is_finished():
            study.end(trial, StopCause(StopReason.USER, f"it was stopped by request at iteration {trial.iteration}"))


def start_known(study: StudyCore, config: dict[str, Any], metrics: dict[str, Any]) -> TrialState:
    """A trial for a result that was obtained elsewhere."""
    created = study.proposer.given.check_config(config)
    if study.experiment.settings.repeats > 1:
        raise InputError("With repeats a config needs a result for each. Add it without metrics, and tell each.")
    if place(study.experiment, replace(created, config=config)).created is None:
        raise InputError("must give every searched value, since the result is of that config.", ("config",))
    if study.state.objective and study.state.objective.scores(TrialReported(0, 1, metrics, time=0)) is None:
        raise InputError(f"must hold {' and '.join(map(repr, study.state.objective.metrics))}.", ("metrics",))
    study.record(replace(created, added=-1, time=study.clock()))
    study.record(TrialStarted(created.trial, time=study.clock()))
    return study.state.trials[-1]
