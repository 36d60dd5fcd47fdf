"""Trials and results as flat rows, with a column for every name that any of them has."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tuner.analysis.ranking import best_from
from tuner.analysis.results import Results
from tuner.common.keys import flatten
from tuner.model.history import Row
from tuner.model.objective import Objective
from tuner.model.outcome import outcome_of
from tuner.model.trial import Status, TrialState

if TYPE_CHECKING:
    import pandas as pd

Flat = dict[str, Any]
TRIAL_COLUMNS = ("trial_id", "status", "stop_reason", "outcome")
RESULT_COLUMNS = ("trial_id", "training_iteration")


def trial_rows(results: Results, best_by: Objective | None = None) -> list[Flat]:
    """With each trial's best result by that objective, or else with the one that it counts by.

    A metric that this result lacks has its last value before it.
    """
    trials, objective = results.state.trials, results.state.objective
    curves = results.curves
    entries = results.entries(best_by or objective, "all") if best_by or objective.scope == "all" else ()
    best = {entry.trial: best_from(entry) for entry in entries if entry}
    # A metric called "outcome" had its column before this one existed, and keeps it.
    is_taken = any("outcome" in metrics for metrics in curves.by_trial.values())
    table = []
    for trial in trials:
        result, config = ({} if best_by else trial.view.last_result), trial.counted_config
        if trial in best:
            result, config = best[trial].metrics, best[trial].config
        result, iteration = flatten(result), result.get("training_iteration")
        earlier = curves.values_at(trial.number, iteration or 0)
        result.update(item for item in earlier.items() if result.get(item[0]) is None)
        more: Flat = {"trial_outcome" if is_taken else "outcome": str(outcome_of(trial, results.standings.longest))}
        if objective.scope == "all":
            more["best_iteration"] = iteration if trial in best else None
        table.append(_trial_row(trial, result, config, more))
    return table


def _trial_row(trial: TrialState, result: Flat, config: dict[str, Any], more: Flat) -> Flat:
    reason = trial.stop_reason and str(trial.stop_reason)
    own = {"trial_id": trial.trial_id, "status": str(trial.status), "stop_reason": reason, **more}
    own.update({"trial_name": trial.created.name} if trial.created.name else {})
    # A metric may be called "status" too.
    kept = {f"result/{k}" if k in own else k: v for k, v in result.items() if k != "trial_id"}
    return {**own, **kept, **flatten(config, "config/", trial.info.objects)}


def result_rows(rows: Iterable[Row], trials: Sequence[TrialState]) -> list[Flat]:
    configs: dict[int, Flat] = {}
    table = []
    for result, config in rows:
        trial = trials[result.trial]
        if id(config) not in configs:
            configs[id(config)] = flatten(config, "config/", trial.info.objects)
        done = trial.status is Status.TERMINATED and result.iteration == trial.iteration
        table.append({"trial_id": trial.trial_id, **flatten(result.result), "done": done, **configs[id(config)]})
    return table


def columns_of(rows: Iterable[Flat], first: Sequence[str]) -> list[str]:
    names = dict.fromkeys(first)
    for row in rows:
        if not row.keys() <= names.keys():
            names.update(dict.fromkeys(row))
    return sorted(names, key=lambda name: name.startswith("config/"))


def _fit_one_type(numbers: Sequence[Any]) -> bool:
    integers = [number for number in numbers if type(number) is int]
    return max(map(abs, integers)) < (2**63 if len(integers) == len(numbers) else 2**53)


def frame_of(rows: Sequence[Flat], first: Sequence[str]) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    def column(name: str) -> pd.Series[Any]:
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        # In a config None is a value, which NaN must not stand for: that marks a parameter that is switched off.
        is_config = name.startswith("config/")
        has_none = is_config and any(row.get(name, True) is None for row in rows)
        # pandas would otherwise unpack arrays, read True as 1, or round a long seed to a float.
        is_numeric = kinds <= {int, float} and (int not in kinds or _fit_one_type(values))
        if is_config:
            values = [row.get(name, math.nan) for row in rows]
        if values and not has_none and (is_numeric or kinds in ({bool}, {str})):
            return pd.Series(values)
        return pd.Series(np.fromiter(values, dtype=object, count=len(values)), dtype=object)

    return pd.DataFrame({name: column(name) for name in columns_of(rows, first)})
