"""What an experiment found."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tuner.analysis import leaders, tables
from tuner.analysis.lineage import Stint
from tuner.analysis.notebook import summary_html
from tuner.analysis.plots import Plots
from tuner.analysis.ranking import OWN_SCOPE, Best, scores_of
from tuner.analysis.results import Results
from tuner.common.validators import checked, whole
from tuner.model.checkpoint import Checkpoint
from tuner.model.objective import WORST
from tuner.model.trial import Status, Trial

if TYPE_CHECKING:
    import pandas as pd


class Analysis(Plots):
    """The results of an experiment, as they stood when this object was made.

    `run()` and `load()` return one. Where a method takes `metric`, `mode` or `scope`, the default is the experiment's
    own. Where it takes `trial`, give a `Trial` or its id.

    The `plot_*` methods return Plotly figures, which show themselves in a notebook and have `show()` and
    `write_html()`. With several objectives they plot the first by default, and for any metric that is not an objective
    the default `mode` is "min".
    """

    def __init__(self, experiment_path: str | os.PathLike[str]) -> None:
        self._results = Results.load(experiment_path)

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials, in the order in which they were created. You may sort or change the list."""
        return [trial.view for trial in self._results.state.trials]

    @property
    def experiment_path(self) -> str:
        """The experiment's folder, or its URI in a bucket."""
        return self._results.location

    @property
    def metric(self) -> str | list[str] | None:
        """The name of the metric that is optimised. It is a list for several, and None if there is none."""
        return one_or_all(self._results.manifest.metric)

    @property
    def mode(self) -> str | list[str] | None:
        """The direction of the metric, "min" or "max". It is a list for several, and None if there is none."""
        return one_or_all(self._results.manifest.mode)

    @property
    def best_trial(self) -> Trial:
        """The best trial by the experiment's `scope`. Failed trials and values that are not finite are left out."""
        return self.best().trial

    @property
    def best_config(self) -> dict[str, Any]:
        """The config that produced `best_result`."""
        return self.best().config

    @property
    def best_result(self) -> dict[str, Any]:
        """The result by which the best trial is ranked."""
        return self.best().metrics

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint of `best_result`, or else the latest before it. It is None if there is neither."""
        return self.best().checkpoint

    @property
    def best_dataframe(self) -> pd.DataFrame:
        """The rows of `history()` that belong to the best trial."""
        return self.trial_dataframes[self.best_trial.trial_id]

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """The last result of each trial, by trial id."""
        return {trial.trial_id: trial.view.last_result for trial in self._results.state.trials}

    def get_all_configs(self) -> dict[str, dict[str, Any]]:
        """Return each trial's config, by trial id. It is the config that produced the value that ranks the trial."""
        return {trial.trial_id: trial.info.user_config(trial.counted_config) for trial in self._results.state.trials}

    def get_last_checkpoint(self, trial: Trial | str | None = None) -> Checkpoint | None:
        """Return the latest checkpoint of a trial, by default of the best one, or None if it has none."""
        if trial is None:
            trials = self._results.state.trials
            trial = trials[0].view if len(trials) == 1 else self.best_trial
        return self._results.find(trial).view.checkpoint

    def best(self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE) -> Best:
        """Return the best trial as a named tuple of `trial`, `config`, `metrics` and `checkpoint`.

        All four belong to one result: with `scope="all"`, that is the best result of any iteration. It raises
        `TunerError` if no trial qualifies.
        """
        return self._results.best(metric, mode, scope)

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE
    ) -> Trial | None:
        """Return the best trial, or warn and return None if no trial qualifies.

        `scope` says what ranks a trial: its "last" value, the best of "all", or a mean, which is "avg", "last-5-avg" or
        "last-10-avg". Left out, it is the experiment's own.
        """
        best = self._results.best_or_none(metric, mode, scope)
        return best.trial if best else None

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE
    ) -> dict[str, Any] | None:
        """Return the config of the best trial, or warn and return None if no trial qualifies."""
        best = self._results.best_or_none(metric, mode, scope)
        return best.config if best else None

    def get_best_checkpoint(
        self, trial: Trial | str | None = None, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """Return the checkpoint with the best result among those of one trial, by default the best trial.

        It returns None if none of that trial's checkpoints came with a finite value of the metric.
        """
        objective = self._results.objective_for(metric, mode)
        trial = self.get_best_trial(*objective.metrics, *objective.modes) if trial is None else trial
        if trial is None:
            return None
        scored = [
            (scores, -point.iteration, point.key)
            for point in self._results.find(trial).checkpoints.values()
            if point.last and (scores := scores_of(point.last, objective)) and WORST not in scores
        ]
        return self._results.files.get(min(scored)[2]) if scored else None

    def top(self, k: int = 5) -> pd.DataFrame:
        """Return a table of the `k` best configs, best first, with the `mean` and `sem` of each over its `n` trials.

        `tied` is true where the difference from the first is within the noise. Judging that takes two trials of each
        config, from `repeats` or a rerun. With one trial, `sem` is NaN and `tied` is true.
        """
        found = leaders.leaders_of(self._results, checked("k", whole(1), k), self._results.objective_for(None, None))
        return tables.frame_of([each.row() for each in found], leaders.COLUMNS)

    def pareto_front(self) -> list[Trial]:
        """Return the trials that no other trial dominates, best first by the first objective."""
        return [trial.view for trial in self._results.pareto_front()]

    def ancestry(self, trial: Trial | str | None = None) -> list[Stint]:
        """Return the stretches of training that led to a trial's weights, by default the best trial's, oldest first.

        Each is a named tuple of `trial_id`, `start`, `end` and `config`. Under PBT they may be of several trials.
        """
        return self._results.ancestry(trial)

    def schedule(self, trial: Trial | str | None = None) -> list[tuple[int, dict[str, Any]]]:
        """Return the configs that a trial's weights were trained with, by default the best trial's.

        Each item is a pair: the number of iterations done when a config took over, and that config.
        """
        return [(stint.start, stint.config) for stint in self.ancestry(trial)]

    def importance(self, metric: str | None = None) -> dict[str, float]:
        """Return each parameter's share of the variation in the metric after full training, largest first.

        It warns if there is little evidence for the shares, and raises `TunerError` if there are too few trials.
        """
        from tuner.analysis.importance import checked_importance

        return checked_importance(self._results, metric).shares

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> pd.DataFrame:
        """Return a table with a row for each trial, which has its config and the last value of each metric.

        If `metric` or `mode` is given, or the experiment's scope is "all", the row has the trial's best result instead.
        """
        best_by = self._results.objective_for(metric, mode) if metric or mode else None
        return tables.frame_of(tables.trial_rows(self._results, best_by), tables.TRIAL_COLUMNS)

    @property
    def results_df(self) -> pd.DataFrame:
        """The table of `dataframe()`, indexed by trial id."""
        return self.dataframe().set_index("trial_id", drop=False).rename_axis(None)

    def history(self) -> pd.DataFrame:
        """Return a table with a row for each result, in order of arrival, with the config that produced it."""
        return tables.frame_of(
            tables.result_rows(self._results.rows, self._results.state.trials), tables.RESULT_COLUMNS
        )

    @cached_property
    def trial_dataframes(self) -> dict[str, pd.DataFrame]:
        """The rows of `history()` for each trial, by trial id."""
        history = self.history()
        groups = {key: rows.reset_index(drop=True) for key, rows in history.groupby("trial_id")}
        return {trial.trial_id: groups.get(trial.trial_id, history.iloc[:0]) for trial in self._results.state.trials}

    def _repr_html_(self) -> str:
        return summary_html(self._results)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status in Status if (n := self._results.state.count(status)))
        return f"Analysis({self.experiment_path!r}: {counts or 'no trials'})"


def load(path: str | os.PathLike[str]) -> Analysis:
    """Read the experiment in a folder or a bucket, which may still be running.

    This does not import or unpickle anything that the experiment names.
    """
    return Analysis(path)


def analysis_of(results: Results) -> Analysis:
    analysis = Analysis.__new__(Analysis)
    analysis._results = results
    return analysis


def results_of(analysis: Analysis) -> Results:
    return analysis._results


def one_or_all(items: list[str]) -> str | list[str] | None:
    return items[0] if len(items) == 1 else list(items) or None
