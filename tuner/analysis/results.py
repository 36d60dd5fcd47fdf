"""An experiment's results, as tuner's own readers use them. `Analysis` is their public face."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from tuner.analysis.curves import Curves
from tuner.analysis.lineage import Stint, ancestries
from tuner.analysis.parameters import Parameter, ParameterData, parameters_of
from tuner.analysis.ranking import OWN_SCOPE, SCOPES, Best, RankedTrial, best_from, own_entry, rank_entry, ranked
from tuner.analysis.rerun_design import design_of, repeats_in
from tuner.analysis.standings import Standings
from tuner.common.keys import flatten
from tuner.common.pareto import non_dominated
from tuner.common.values import Objects, copy_config, only_number
from tuner.errors import InputError, TunerError, brief, closest, did_you_mean, warn
from tuner.model.events import Event
from tuner.model.history import Row, surviving_rows
from tuner.model.objective import WORST, Objective, is_finite
from tuner.model.state import ExperimentState
from tuner.model.trial import ExperimentInfo, Status, Trial, TrialState
from tuner.storage.files import TrialFiles
from tuner.storage.journal import JournalReader
from tuner.storage.locations import store_at
from tuner.storage.manifest import Manifest
from tuner.storage.store import Store


class Observer(Protocol):
    def observe(self, event: Event, state: ExperimentState) -> None:
        """Called after the event has been applied to the state."""


AnyObserver = TypeVar("AnyObserver", bound=Observer)


def new_state(store: Store, manifest: Manifest, objects: Objects) -> ExperimentState:
    info = ExperimentInfo(store.files, manifest.seed, objects, "", manifest.trial_seeds)
    return ExperimentState(manifest.objective, info)


class Results:
    """Owns the state that a journal led to at one moment, and answers questions about it."""

    def __init__(self, manifest: Manifest, journal: JournalReader, files: TrialFiles, state: ExperimentState) -> None:
        self.manifest, self._journal, self.files, self.state = manifest, journal, files, state
        self.location = files.root
        self.design = design_of(manifest)  # if it is a rerun
        self.repeats = repeats_in(manifest)
        self.writer: str | None = None  # the driver that is running it

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Results:
        store = store_at(path)
        manifest, writer = store.read_manifest(), store.writer()
        results = cls.read(store, manifest, manifest.stored_constants())
        results.writer = writer
        if writer is None:
            results.state.mark_abandoned()
        return results

    @classmethod
    def read(cls, store: Store, manifest: Manifest, objects: Objects) -> Results:
        journal = store.read_journal()
        state = new_state(store, manifest, objects)
        journal.replay(objects, state.apply_all)
        return cls(manifest, journal, store.files, state)

    @property
    def scheduler(self) -> dict[str, Any]:
        """Its `type` and its arguments, as the manifest has them."""
        spec = self.manifest.settings.get("scheduler")
        return spec if isinstance(spec, dict) else {}

    def events(self) -> Iterator[Event]:
        return self._journal.events(self.state.info.objects)

    def empty_state(self) -> ExperimentState:
        """For those who apply the events again, to see what happened on the way."""
        return ExperimentState(self.state.objective, self.state.info)

    def replay(self, observer: AnyObserver) -> AnyObserver:
        state = self.empty_state()
        for event in self.events():
            state.apply_all(event)
            observer.observe(event, state)
        return observer

    def best(self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE) -> Best:
        return best_from(self.winner(self.objective_for(metric, mode), scope))

    @cached_property
    def ranking(self) -> list[RankedTrial]:
        """By the experiment's own objective, best first. Empty if it has none."""
        return self.ranked(self.state.objective) if self.state.objective else []

    @cached_property
    def standings(self) -> Standings:
        return Standings(self.state, self.repeats, self.state.longest)

    def pareto_front(self) -> list[TrialState]:
        ranking = self.ranked(self.state.objective or self.objective_for(None, None))
        front = non_dominated(np.array([each.scores for each in ranking])) if ranking else ()
        return [ranking[index].trial for index in front]

    def ancestry(self, trial: Trial | str | None) -> list[Stint]:
        stints = self._ancestries[self.find(self.best().trial if trial is None else trial).number]
        return [stint._replace(config=copy_config(stint.config, self.state.info.objects)) for stint in stints]

    @cached_property
    def _ancestries(self) -> dict[int, list[Stint]]:
        return ancestries(self.events(), self.empty_state())

    @cached_property
    def rows(self) -> list[Row]:
        return surviving_rows(self.events(), self.empty_state())

    def rows_by_trial(self) -> dict[int, list[Row]]:
        """For the trials that have any."""
        rows: dict[int, list[Row]] = {}
        for row in self.rows:
            rows.setdefault(row.result.trial, []).append(row)
        return rows

    @cached_property
    def curves(self) -> Curves:
        """A reader that follows a live run may set its own, which saves reading the journal again."""
        return self.replay(Curves())

    def score_curve(self, trial: TrialState) -> list[float]:
        """The scores of the first objective, in order of iteration."""
        objective = self.state.objective
        curve = self.curves.by_trial[trial.number].get(objective.metrics[0])
        values = (value for value in map(only_number, curve.values if curve else ()) if isinstance(value, int | float))
        return [objective.value(value) if is_finite(value) else WORST for value in values]

    @cached_property
    def configs(self) -> list[dict[str, Any]]:
        """For each trial, the config that produced the value that it counts by. PBT may have changed it since."""
        return self._configs_of(self.entries(self.state.objective))

    def _configs_of(self, entries: Iterable[RankedTrial | None]) -> list[dict[str, Any]]:
        scored = {entry.trial: entry.row.config for entry in entries if entry}
        return [scored.get(trial, trial.counted_config) for trial in self.state.trials]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters_of(self.manifest, self.state.trials, self.configs)

    def parameter_data(self, metric: str | None = None, mode: str | None = None) -> ParameterData:
        """Plots and importance take the first of several objectives, and lower as better where there is no mode."""
        metric = metric or next(iter(self.manifest.metric), None)
        objective = self.objective_for(metric, mode or (None if metric in self.manifest.metric else "min"))
        ranking = self.ranked(objective)
        if not ranking:
            raise TunerError(self.why_no_best(objective))
        if objective != self.state.objective:
            configs = self._configs_of(self.entries(objective))
            return ParameterData(objective, ranking, parameters_of(self.manifest, self.state.trials, configs))
        return ParameterData(objective, ranking, self.parameters)

    def winner(self, objective: Objective, scope: str) -> RankedTrial:
        if ranking := self.ranking if self.is_own(objective, scope) else self.ranked(objective, scope):
            return ranking[0]
        raise TunerError(self.why_no_best(objective))

    def scope_for(self, scope: str) -> str:
        return self.state.objective.scope if scope is OWN_SCOPE else scope

    def is_own(self, objective: Objective, scope: str) -> bool:
        return objective == self.state.objective and self.scope_for(scope) == self.state.objective.scope

    def best_or_none(self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE) -> Best | None:
        try:
            return self.best(metric, mode, scope)
        except InputError:
            raise
        except TunerError as error:
            warn(str(error))
            return None

    def find(self, trial: Trial | str) -> TrialState:
        if own := self.state.find(trial):
            return own
        raise InputError(f"{brief(trial)} is not a trial of this experiment. Pass one of `trials`, or its id.")

    def trial_named(self, wanted: str) -> TrialState:
        """By its id, its number or its name."""
        trials = self.state.trials
        if trial := self.state.named(wanted):
            return trial
        known = f"Its trials are {trials[0]} to {trials[-1]}." if trials else "It has no trials yet."
        raise InputError(f"{self.location} has no trial {wanted!r}. {known}")

    def objective_for(self, metric: str | None, mode: str | None) -> Objective:
        if not isinstance(metric, str | None):
            raise InputError(f"must be the name of one metric, got {brief(metric)}.", ("metric",))
        own = dict(zip(self.manifest.metric, self.manifest.mode, strict=True))
        if metric is None and len(own) > 1:
            raise InputError("With several objectives no one trial is best. Use pareto_front(), or give one metric.")
        metric = metric or next(iter(own), None)
        if metric is None:
            raise InputError(
                "This experiment has no metric to rank by. Give one, as in best(metric='loss', mode='min')."
            )
        mode = mode or own.get(metric)
        if not mode and len(own) == 1:  # as in Ray Tune
            [(own_metric, mode)] = own.items()
            best = "lowest" if mode == "min" else "highest"
            warn(f"{metric!r} takes the mode of {own_metric!r}, so its {best} value wins. Give a mode to choose.")
        if str(mode).lower() not in ("min", "max"):
            raise InputError(f'must be "min" or "max" for {metric!r}, got {mode!r}.', ("mode",))
        return Objective((metric,), (str(mode).lower(),), self.state.objective.scope)

    def ranked(self, objective: Objective, scope: str = OWN_SCOPE) -> list[RankedTrial]:
        return ranked(self.entries(objective, scope), self.repeats)

    def entries(self, objective: Objective, scope: str = OWN_SCOPE) -> list[RankedTrial | None]:
        scope = self.scope_for(scope)
        if scope not in SCOPES:
            raise InputError(f"{scope!r} is not known. {did_you_mean(scope, SCOPES)}", ("scope",))
        if self.is_own(objective, scope):  # no need to read the history
            return [own_entry(trial) for trial in self.state.trials if trial.scored]
        rows = self.rows_by_trial()
        return [rank_entry(self.state.trials[number], rows[number], objective, scope) for number in sorted(rows)]

    def why_no_best(self, objective: Objective) -> str:
        name = " and ".join(map(repr, objective.metrics))
        if not self.state.has_results:
            was_read = self.manifest.settings.get("metric_patterns") and self.state.count(Status.TERMINATED)
            hint = " No line of their output.log matches metric_patterns." if was_read else ""
            return f"There is no best trial: none of the {len(self.state.trials)} trials has reported a result.{hint}"
        if any(self.entries(objective, "last")):
            return f"There is no best trial: each one that reported {name} has failed, or its value is not finite."
        seen = list({name: None for row in self.rows for name in flatten(row.result.metrics) if name != "done"})
        guess = closest(objective.metrics[0], [each for each in seen if each not in objective.metrics])
        return f"No trial reported a number for the metric {name}. The names seen are: {', '.join(seen)}." + (
            f" Did you mean {guess!r}?" if guess else ""
        )
