"""Several experiments side by side."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tuner import text
from tuner.analysis import interventions, summary, tables
from tuner.analysis.analysis import Analysis, one_or_all, results_of
from tuner.analysis.compute import Compute
from tuner.analysis.ranking import order_of
from tuner.analysis.results import Results
from tuner.common.keys import flatten
from tuner.common.values import Objects, same
from tuner.errors import InputError, brief
from tuner.model.objective import Objective
from tuner.model.trial import Status
from tuner.space.tree import restore

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    "experiment", "path", "state", "metric", "mode", "best", "best_trial", "best_iteration", "trials", "failed",
    "compute_s", "elapsed_s",
)  # fmt: skip
_DISPLAY_ONLY = ("verbose", "trial_output")


def compare(paths: Iterable[str | os.PathLike[str] | Analysis]) -> pd.DataFrame:
    """Return a table with a row for each experiment in `paths`, which may be folders or `Analysis` objects.

    A row has the experiment's best value, its number of trials, its compute time and the settings that differ.
    """
    return tables.frame_of(Comparison(paths).rows(), COLUMNS)


class Comparison:
    def __init__(self, paths: Iterable[str | os.PathLike[str] | Analysis]) -> None:
        given = [] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        if not given or not all(isinstance(each, str | os.PathLike | Analysis) for each in given):
            raise InputError(f"must be a list of experiments' folders, got {brief(paths)}.", ("paths",))
        self.experiments = [results_of(each) if isinstance(each, Analysis) else Results.load(each) for each in given]
        self.names = _short_names([each.location for each in self.experiments])
        self.compute = [each.replay(Compute()) for each in self.experiments]
        self.differences = _differences([_settings_of(each) for each in self.experiments])

    def rows(self) -> list[tables.Flat]:
        return [{**self._outcome(index), **own} for index, own in enumerate(self.differences)]

    def goals(self) -> list[Objective]:
        """Each metric that any of them optimises. Values are comparable only within one of these."""
        manifests = [each.manifest for each in self.experiments]
        pairs = (pair for each in manifests for pair in zip(each.metric, each.mode, strict=True))
        return [Objective((metric,), (mode,)) for metric, mode in dict.fromkeys(pairs)]

    def records(self, index: int, goal: Objective) -> list[tuple[float, float, str]]:
        """The compute spent, the value and the trial, each time that the experiment's best improved."""
        results, compute = self.experiments[index], self.compute[index]
        if (goal.metrics[0], goal.modes[0]) not in zip(results.manifest.metric, results.manifest.mode, strict=True):
            return []
        known_at: dict[int, float] = {}  # a mean is known only once its last repeat is
        for entry in filter(None, results.entries(goal)):
            config = entry.trial.number // results.repeats
            spent_s = compute.moment_of(entry.trial.number, entry.row.iteration).compute_s
            known_at[config] = max(known_at.get(config, 0), spent_s)
        records, best = [], math.inf
        ranking = results.ranked(goal)
        ranking = [each for each in ranking if order_of(each)[0] == order_of(ranking[0])[0]]  # as for the winner
        for entry in sorted(ranking, key=lambda each: known_at[each.trial.number // results.repeats]):
            if entry.scores[0] < best:
                best = entry.scores[0]
                records.append((known_at[entry.trial.number // results.repeats], goal.value(best), str(entry.trial)))
        return records

    def notes(self) -> Iterator[str]:
        objectives = [each.state.objective for each in self.experiments if each.state.objective]
        if len(set(objectives)) > 1:
            yield "They do not all optimise the same thing. Compare best values only where metric and mode agree."
        if len({each.scope for each in objectives}) > 1:
            yield "They differ in scope: some count a trial by its best value, and others by its last."
        for name, results in zip(self.names, self.experiments, strict=True):
            objective = results.state.objective
            if objective and not results.ranking:
                yield f"{name}: {results.why_no_best(objective)}"
            elif len(objective) > 1:
                yield f"{name} has several objectives, so no one trial is best."
            if changes := interventions.changes_in(results.state):
                yield f"{name}: the search changed after {text.counted(changes[-1][0], 'trial')}; shown is the latest."
            yield from (f"{name}: {line}" for line in interventions.unequal_lengths(results.state))

    def _outcome(self, index: int) -> tables.Flat:
        results = self.experiments[index]
        state = results.state
        best = results.ranking[0] if len(state.objective) == 1 and results.ranking else None
        return {
            "experiment": self.names[index],
            "path": results.location,
            "state": summary.phase(results),
            "metric": one_or_all(results.manifest.metric),
            "mode": one_or_all(results.manifest.mode),
            "best": state.objective.value(best.scores[0]) if best else None,
            "best_trial": best.trial.trial_id if best else None,
            "best_iteration": best.row.iteration if best else None,
            "trials": len(state.trials),
            "failed": state.count(Status.ERROR),
            "compute_s": round(self.compute[index].total_s, 6),
            "elapsed_s": round(state.elapsed_s(), 6),
        }


def _short_names(locations: list[str]) -> list[str]:
    """The last parts of each path: as few as tell them apart."""
    parts = [location.split(os.sep) for location in locations]
    length = 1
    while len({tuple(each[-length:]) for each in parts}) < len(set(locations)):
        length += 1
    return [os.sep.join(each[-length:]) for each in parts]


def _settings_of(results: Results) -> dict[str, Any]:
    """As stored, so that an object is compared by its label. What is unset, or newer than the folder, is left out."""
    manifest = results.manifest
    settings = {"scope": "last", **manifest.settings, "seed": manifest.seed, "repeats": results.repeats}
    flat: dict[str, Any] = {}
    for name, data in settings.items():
        value = restore(data, [])
        if name in ("search_alg", "scheduler") and isinstance(value, dict):
            flat[name] = str(value.pop("type", None)).rpartition(":")[2]
            flat.update({} if results.design else flatten(value, f"{name}/"))
        elif value not in (None, []) and name not in _DISPLAY_ONLY:
            flat[name] = value
    return {**flat, **flatten(restore(manifest.space, []), "config/", Objects())}


def _differences(settings: list[dict[str, Any]]) -> list[tables.Flat]:
    rows: list[tables.Flat] = [{} for _ in settings]
    for name in sorted({name: None for each in settings for name in each}, key=lambda name: name.startswith("config/")):
        plugin = name.partition("/")[0]
        is_argument = plugin != name and plugin in ("search_alg", "scheduler")
        # Different kinds of plug-in have different arguments, so arguments are compared only within one kind.
        values = [(each.get(plugin) if is_argument else None, _plain(each.get(name))) for each in settings]
        is_gap = not is_argument and not all(name in each for each in settings)
        if is_gap or any(a[0] == b[0] and not same(a[1], b[1]) for a in values for b in values):
            for row, each in zip(rows, settings, strict=True):
                row.update({name: _plain(each[name])} if name in each else {})
    return rows


def _plain(value: Any) -> Any:
    return value if isinstance(value, int | float | str | None) else repr(value)
