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
    """An experiment as it stood when this was made. It remembers the metric, mode and scope."""

    def __init__(self, experiment_path: str | os.PathLike[str]) -> None:
        self._results = Results.load(experiment_path)

    @cached_property
    def trials(self) -> list[Trial]:
        """In the order they were created. The list is the caller's, to sort or change."""
        return [trial.view for trial in self._results.state.trials]

    @property
    def experiment_path(self) -> str:
        return self._results.location

    @property
    def metric(self) -> str | list[str] | None:
        return one_or_all(self._results.manifest.metric)

    @property
    def mode(self) -> str | list[str] | None:
        return one_or_all(self._results.manifest.mode)

    @property
    def best_trial(self) -> Trial:
        """Ranked by the experiment's `scope`, leaving out failed trials and those whose value is not finite."""
        return self.best().trial

    @property
    def best_config(self) -> dict[str, Any]:
        return self.best().config

    @property
    def best_result(self) -> dict[str, Any]:
        return self.best().metrics

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """That of `best_result`, or else the latest before it."""
        return self.best().checkpoint

    @property
    def best_dataframe(self) -> pd.DataFrame:
        return self.trial_dataframes[self.best_trial.trial_id]

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each trial's last result, by its id."""
        return {trial.trial_id: trial.view.last_result for trial in self._results.state.trials}

    def get_all_configs(self) -> dict[str, dict[str, Any]]:
        """By trial id, the config that produced the value that the trial counts by."""
        return {trial.trial_id: trial.info.user_config(trial.counted_config) for trial in self._results.state.trials}

    def get_last_checkpoint(self, trial: Trial | str | None = None) -> Checkpoint | None:
        if trial is None:
            trials = self._results.state.trials
            trial = trials[0].view if len(trials) == 1 else self.best_trial
        return self._results.find(trial).view.checkpoint

    def best(self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE) -> Best:
        """Trial, config, metrics and checkpoint together. With `scope="all"`, of the single best step.

        A `scope` that is left out is the experiment's own, here and in the `get_best_*` methods.
        """
        return self._results.best(metric, mode, scope)

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE
    ) -> Trial | None:
        """Scope is "last", "all", "avg", "last-5-avg" or "last-10-avg". None if no trial qualifies."""
        best = self._results.best_or_none(metric, mode, scope)
        return best.trial if best else None

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = OWN_SCOPE
    ) -> dict[str, Any] | None:
        best = self._results.best_or_none(metric, mode, scope)
        return best.config if best else None

    def get_best_checkpoint(
        self, trial: Trial | str | None = None, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """The checkpoint of that trial, or of the best one, whose own result is best."""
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
        """The leading configs, best first. `tied` is true where noise cannot tell one from the first.

        That takes two trials of each to judge, from `repeats` or a rerun. With one, `sem` is NaN and `tied` is true.
        """
        found = leaders.leaders_of(self._results, checked("k", whole(1), k), self._results.objective_for(None, None))
        return tables.frame_of([each.row() for each in found], leaders.COLUMNS)

    def pareto_front(self) -> list[Trial]:
        """The trials whose last values no other trial beats in every objective, in order of the first."""
        return [trial.view for trial in self._results.pareto_front()]

    def ancestry(self, trial: Trial | str | None = None) -> list[Stint]:
        """The trials that trained the weights that this trial counts by, or the best trial, oldest first."""
        return self._results.ancestry(trial)

    def schedule(self, trial: Trial | str | None = None) -> list[tuple[int, dict[str, Any]]]:
        """The configs that those weights were trained with, each with the iterations done when it took over."""
        return [(stint.start, stint.config) for stint in self.ancestry(trial)]

    def importance(self, metric: str | None = None) -> dict[str, float]:
        """Each parameter's share of the variation in the metric at full length, largest first.

        It warns if there is too little evidence for the shares.
        """
        from tuner.analysis.importance import checked_importance

        return checked_importance(self._results, metric).shares

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> pd.DataFrame:
        """A row for each trial: the last value of each metric; or its best result, if a metric is given or the
        experiment's scope is "all"."""
        best_by = self._results.objective_for(metric, mode) if metric or mode else None
        return tables.frame_of(tables.trial_rows(self._results, best_by), tables.TRIAL_COLUMNS)

    @property
    def results_df(self) -> pd.DataFrame:
        """`dataframe()`, indexed by trial id."""
        return self.dataframe().set_index("trial_id", drop=False).rename_axis(None)

    def history(self) -> pd.DataFrame:
        """A row for each result, in the order they came, with the config that it was trained with."""
        return tables.frame_of(
            tables.result_rows(self._results.rows, self._results.state.trials), tables.RESULT_COLUMNS
        )

    @cached_property
    def trial_dataframes(self) -> dict[str, pd.DataFrame]:
        """`history()` for each trial id."""
        history = self.history()
        groups = {key: rows.reset_index(drop=True) for key, rows in history.groupby("trial_id")}
        return {trial.trial_id: groups.get(trial.trial_id, history.iloc[:0]) for trial in self._results.state.trials}

    def _repr_html_(self) -> str:
        return summary_html(self._results)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status in Status if (n := self._results.state.count(status)))
        return f"Analysis({self.experiment_path!r}: {counts or 'no trials'})"


def load(path: str | os.PathLike[str]) -> Analysis:
    """Read an experiment's folder, also while it runs. This imports and unpickles nothing that it names."""
    return Analysis(path)


def analysis_of(results: Results) -> Analysis:
    analysis = Analysis.__new__(Analysis)
    analysis._results = results
    return analysis


def results_of(analysis: Analysis) -> Results:
    return analysis._results


def one_or_all(items: list[str]) -> str | list[str] | None:
    return items[0] if len(items) == 1 else list(items) or None
