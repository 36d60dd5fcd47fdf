"""Reads the experiments that `warm_start` names, as data: none of their code is run."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tuner.analysis.ranking import RankedTrial
from tuner.analysis.results import Results
from tuner.common.keys import flatten
from tuner.common.values import Objects, Placeholder
from tuner.errors import BadResultError, InputError, StorageError
from tuner.model.events import SourceAdded, StopReason
from tuner.model.history import Row
from tuner.model.length import is_verdict
from tuner.model.objective import WORST, Objective
from tuner.model.repeats import config_scores
from tuner.model.state import ExperimentState
from tuner.model.trial import FINISHED, Status, TrialState
from tuner.search.surrogates.observations import pessimise_stopped
from tuner.settings.experiment import Experiment
from tuner.space import projection
from tuner.space.space import Space
from tuner.space.tree import children, rebuilt
from tuner.storage.locations import is_uri, store_at

MAX_SOURCE_SIZE = 1_000  # trials; half are the best, and the rest are spread evenly over the ranking
_CELLS_CHECKED = 50
_NAMES_LISTED = 10


def read_sources(experiment: Experiment, state: ExperimentState, location: str) -> list[SourceAdded]:
    """The sources that the journal does not have yet."""
    known = {_identity(source.name) for source in state.sources if source.name}
    sources = []
    for name in map(str, experiment.settings.warm_start or ()):  # type: ignore[arg-type]  # validated into a list
        if _identity(name) in known:
            continue
        known.add(_identity(name))
        try:
            if _identity(name) == _identity(location):
                raise InputError(f"{name} is this experiment itself. Remove it: a resume learns from its own trials.")
            sources.append(_read(experiment, name))
        except InputError as error:
            raise InputError(str(error), ("warm_start",)) from None
        except StorageError as error:
            raise InputError(f"{name} cannot be read. Repair it, or leave it out. {error}", ("warm_start",)) from None
    return sources


def usable_count(experiment: Experiment, configs: Iterable[Any]) -> int:
    """How many of these configs, of any space, can teach the experiment's searcher."""
    return projection.usable_count(_spaces(experiment), configs)


def source_of_own(experiment: Experiment, trials: Sequence[TrialState]) -> SourceAdded:
    """For this experiment's own trials, which a changed space does not hold."""
    entries = [RankedTrial(t.scores, t, Row(t.scored, t.scored_config)) for t in trials if t.scores and t.scored]
    return _source_of("", trials, entries, experiment.objective, experiment.settings.repeats)


def _source_of(
    name: str, trials: Sequence[TrialState], ranked: Sequence[RankedTrial | None], objective: Objective, repeats: int
) -> SourceAdded:
    """These trials, with scores that can be compared. A config's repeats count once, and one with no result not yet."""
    entries = {entry.trial.number: entry for entry in ranked if entry}
    groups: dict[int, list[TrialState]] = {}
    for trial in trials:
        groups.setdefault(trial.number // repeats, []).append(trial)
    configs, rows, lengths = [], [], []
    for group in groups.values():
        scored = [entries[t.number] for t in group if t.number in entries and t.status is not Status.ERROR]
        if scored:
            shortest = min(scored, key=lambda entry: entry.row.iteration)
            configs.append(shortest.row.config)  # under PBT, the one that gave the score
            rows.append(config_scores(entry.scores for entry in scored))
            lengths.append((shortest.row.iteration, _was_cut_short(shortest.trial)))
        elif any(trial.status is Status.ERROR or not _was_cut_short(trial) for trial in group):
            configs.append(group[0].current_config)
            rows.append((WORST,) * len(objective))
            lengths.append((0, False))
    scores = np.array(rows, dtype=float).reshape(len(rows), len(objective))
    if objective.scope == "last" and rows:
        scores = pessimise_stopped(scores, *np.array(lengths, dtype=float).T)
    plain = [[score if math.isfinite(score) else None for score in row] for row in scores.tolist()]
    details = {
        "metric": list(objective.metrics),
        "mode": list(objective.modes),
        "repeats": repeats,
        "total": len(groups),
        "unscored": len(groups) - len(configs),
    }
    return SourceAdded(name, configs, plain, details, time=0)


def _read(experiment: Experiment, name: str) -> SourceAdded:
    results = Results.load(name)
    objective = _objective_in(results, experiment.objective)
    whole = _source_of(name, results.state.trials, results.entries(objective), objective, results.manifest.repeats)
    spaces = _spaces(experiment)
    if not any(len(space) for space in spaces) and not experiment.is_define_by_run:
        raise InputError(
            "this config has nothing for a searcher to choose, since every cell of a grid runs anyway. "
            "Turn some grid_search into choice, or leave warm_start out."
        )
    configs = [_as_data(config, results.state.info.objects) for config in whole.configs]
    related = [row for row, config in enumerate(configs) if projection.usable_count(spaces, [config])]
    if experiment.is_define_by_run:  # its names are not known yet
        related = list(range(len(configs)))
    if configs and not related:
        ours = _listed(dimension.name for space in spaces for dimension in space.dimensions)
        theirs = _listed(key.replace("/", ".") for key in flatten(configs[0]))
        raise InputError(
            f"{name} has nothing in common with this space. Its configs have {theirs}, and none has a value that "
            f"fits what is searched here: {ours}. Give the parameters the same names, or leave it out."
        )
    if all(whole.scores[row][0] is None for row in related):
        raise InputError(f"{name} has no trial to learn from: each has failed, or its value is not finite. Remove it.")
    kept = _thinned(related, [WORST if row[0] is None else row[0] for row in whole.scores])
    counts = {"used": len(kept), "unrelated": len(configs) - len(related), "beyond_limit": len(related) - len(kept)}
    scores = [whole.scores[row] for row in kept]
    return SourceAdded(name, [configs[row] for row in kept], scores, {**whole.details, **counts}, time=whole.time)


def _objective_in(results: Results, wanted: Objective) -> Objective:
    """This experiment's metrics if the source reported them, and else its own. Its own metrics keep their modes."""
    own, name = results.state.objective, results.location
    if not results.state.has_results:
        raise InputError(f"{name} has no results yet. Let some of its trials report, or leave it out.")
    modes = dict(zip((*wanted.metrics, *own.metrics), (*wanted.modes, *own.modes), strict=True))
    for objective in filter(
        None, (Objective(wanted.metrics, tuple(map(modes.__getitem__, wanted.metrics)), own.scope), own)
    ):
        try:
            if any(results.entries(objective)):
                return objective
        except BadResultError:  # the name is ambiguous there
            continue
    if not own and not wanted:
        raise InputError(f"{name} has no metric to rank its trials by, and nor has this one. Give metric and mode.")
    raise InputError(f"{name} has no scores to learn from. {results.why_no_best(own or wanted)}")


def _was_cut_short(trial: TrialState) -> bool:
    is_halted = trial.stop_reason in (StopReason.TIME_BUDGET, StopReason.USER)
    return trial.status not in FINISHED or is_halted or is_verdict(trial.stop_reason, trial.stop_detail)


def _as_data(value: Any, objects: Objects) -> Any:
    """Objects and large constants are kept by their labels alone."""
    if isinstance(value, Placeholder):
        return Placeholder(projection.FOREIGN + value.place, value.label)
    if tag := objects.tag(value):
        return Placeholder(projection.FOREIGN + tag["$object"], tag["label"])
    if type(value) in (dict, list, tuple):
        return rebuilt(value, [_as_data(item, objects) for _, item in children(value)])
    return value


def _thinned(rows: list[int], scores: list[float]) -> list[int]:
    if len(rows) <= MAX_SOURCE_SIZE:
        return rows
    ranking, half = sorted(rows, key=scores.__getitem__), MAX_SOURCE_SIZE // 2
    return sorted(ranking[:half] + [ranking[half + step * (len(rows) - half) // half] for step in range(half)])


def _spaces(experiment: Experiment) -> list[Space]:
    """Of a large grid, cells from all over it."""
    size = experiment.grid.size
    count = min(size, _CELLS_CHECKED)
    return [experiment.space_of(step * (size - 1) // max(count - 1, 1)) for step in range(count)]


def _identity(folder: str) -> str:
    location = store_at(folder).location
    return location if is_uri(location) else os.path.realpath(location)


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMES_LISTED]) + (" and more" if len(distinct) > _NAMES_LISTED else "") or "no keys"
