"""Plots, as Plotly figures. They are built as plain dicts, which the report uses as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tuner.analysis.plots import search, timeline, training

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from tuner.analysis.results import Results
    from tuner.model.trial import Trial


class Plots:
    """The `plot_*` methods of `Analysis`."""

    _results: Results

    def plot_best_so_far(self, metric: str | None = None, mode: str | None = None) -> Figure:
        """Plot each trial's value against its number, with a line for the best value so far."""
        return _figure(search.best_so_far(self._results, self._results.parameter_data(metric, mode)))

    def plot_learning_curves(self, metric: str | None = None, mode: str | None = None) -> Figure:
        """Plot the metric at each iteration. A mark at the end of each curve shows what became of the trial."""
        return _figure(training.learning_curves(self._results, self._results.parameter_data(metric, mode)))

    def plot_parallel_coordinates(self, metric: str | None = None, mode: str | None = None) -> Figure:
        """Plot each trial as a line through the values of its parameters and its result."""
        return _figure(search.parallel_coordinates(self._results, self._results.parameter_data(metric, mode)))

    def plot_slices(self, metric: str | None = None, mode: str | None = None) -> Figure:
        """Plot the metric against each parameter."""
        return _figure(search.slices(self._results, self._results.parameter_data(metric, mode)))

    def plot_importance(self, metric: str | None = None) -> Figure:
        """Plot the shares that `importance()` gives. With too little evidence they are grey, and a title says so."""
        from tuner.analysis.importance import checked_importance

        found = checked_importance(self._results, metric)
        return _figure(search.importance_bars(found.shares, found.doubt))

    def plot_timeline(self) -> Figure:
        """Plot which trials each worker ran, and when."""
        return _figure(timeline.worker_timeline(self._results))

    def plot_pareto_front(self, x: str | None = None, y: str | None = None) -> Figure:
        """Plot two objectives against each other, by default the first two, and mark the Pareto front."""
        return _figure(search.pareto_front(self._results, x, y))

    def plot_lineage(self, trial: Trial | str | None = None) -> Figure:
        """Plot which trials copied which under PBT, and mark the `ancestry()` of a trial, by default the best."""
        return _figure(training.lineage(self._results, trial))

    def plot_schedule(self, trial: Trial | str | None = None) -> Figure:
        """Plot the hyperparameters that a trial's weights were trained with, by default the best trial's."""
        return _figure(training.schedule(self._results, trial))


def _figure(spec: dict[str, Any]) -> Figure:
    from plotly.graph_objects import Figure, layout

    is_old = "minorloglabels" not in layout.YAxis()  # an older Plotly goes without it
    return Figure({"data": spec["data"], "layout": {**spec["layout"], "template": "none"}}, skip_invalid=is_old)
