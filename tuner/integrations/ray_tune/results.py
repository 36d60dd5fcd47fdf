"""An `Analysis` in the shape of Ray Tune's `ResultGrid`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, overload

from tuner.analysis import Analysis
from tuner.analysis.analysis import results_of
from tuner.analysis.ranking import OWN_SCOPE
from tuner.errors import InputError, TunerError
from tuner.model.checkpoint import Checkpoint
from tuner.model.trial import Status, Trial, state_of

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """Holds the outcome of one trial: its `config`, last `metrics`, `checkpoint`, `path` and `error`."""

    def __init__(self, analysis: Analysis, trial: Trial) -> None:
        self._analysis, self._trial = analysis, trial
        state = state_of(trial)
        config = state.last_config if state.last else state.current_config  # the one that produced `metrics`
        self.config = state.info.user_config(config)
        self.checkpoint, self.path = trial.checkpoint, trial.path
        self.metrics = {**trial.last_result, "trial_id": trial.trial_id, "config": self.config}
        # The traceback is its text: the exception itself lived in another process.
        self.error = None if trial.error is None else TunerError(trial.error)

    @property
    def metrics_dataframe(self) -> pd.DataFrame:
        """This table has a row for each result that the trial reported."""
        return self._analysis.trial_dataframes[self._trial.trial_id]

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """This lists the trial's checkpoints that were kept, oldest first, each with its result."""
        trial = state_of(self._trial)
        return [
            (trial.info.files.get(key), point.last.result) for key, point in trial.checkpoints.items() if point.last
        ]

    def get_best_checkpoint(self, metric: str, mode: str) -> Checkpoint | None:
        """Return the trial's checkpoint with the best value of `metric`, or None if it has none."""
        return self._analysis.get_best_checkpoint(self._trial, metric, mode)

    def __repr__(self) -> str:
        error = f"error={self._trial.stop_detail!r}, " if self.error else ""
        return f"Result({error}metrics={self.metrics!r}, path={self.path!r}, checkpoint={self.checkpoint!r})"


class ResultGrid:
    """Holds a `Result` for each trial, in the order in which the trials were created.

    Its attribute `analysis` is the experiment's `Analysis`, which has the plots and further tables.
    """

    def __init__(self, experiment_analysis: Analysis) -> None:
        self.analysis = experiment_analysis
        self._trials = [trial.view for trial in results_of(experiment_analysis).state.trials]

    @property
    def experiment_path(self) -> str:
        """This is the path of the experiment's folder."""
        return self.analysis.experiment_path

    @property
    def errors(self) -> list[TunerError]:
        """This lists an exception for each trial that failed, with the traceback as its text."""
        return [TunerError(trial.error) for trial in self._trials if trial.error is not None]

    @property
    def num_errors(self) -> int:
        """This is the number of trials that failed."""
        return results_of(self.analysis).state.count(Status.ERROR)

    @property
    def num_terminated(self) -> int:
        """This is the number of trials that ended without an error."""
        return results_of(self.analysis).state.count(Status.TERMINATED)

    def get_best_result(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = OWN_SCOPE,
        filter_nan_and_inf: bool = True,
    ) -> Result:
        """Return the result of the best trial. `metric`, `mode` and `scope` default to the experiment's."""
        if not filter_nan_and_inf:
            raise InputError("must be true. To see such trials, use get_dataframe().", ("filter_nan_and_inf",))
        if len(self) == 1 and not (metric or self.analysis.metric):
            return self[0]
        best = self.analysis.best(metric, mode, scope)
        result = Result(self.analysis, best.trial)
        # In Ray Tune the argument only picks the trial. The experiment's own scope picks the step too.
        results = results_of(self.analysis)
        if results.scope_for(scope) == results.state.objective.scope == "all":
            result.config, result.checkpoint = best.config, best.checkpoint
            result.metrics = {**best.metrics, "config": best.config}
        return result

    def get_dataframe(self, filter_metric: str | None = None, filter_mode: str | None = None) -> pd.DataFrame:
        """Return the table of `Analysis.dataframe`, with each trial's folder in the column `logdir`."""
        return self.analysis.dataframe(filter_metric, filter_mode).assign(logdir=[each.path for each in self._trials])

    def __len__(self) -> int:
        return len(self._trials)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return [Result(self.analysis, trial) for trial in self._trials[index]]
        return Result(self.analysis, self._trials[index])

    def __iter__(self) -> Iterator[Result]:
        return (Result(self.analysis, trial) for trial in self._trials)

    def __repr__(self) -> str:
        return f"ResultGrid({self.analysis!r})"

    def _repr_html_(self) -> str:
        return self.analysis._repr_html_()
