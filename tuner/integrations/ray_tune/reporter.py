"""Ray Tune's `CLIReporter`: a table of chosen columns, printed now and then."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tuner import text
from tuner.common.keys import flatten
from tuner.common.values import is_number
from tuner.errors import InputError
from tuner.model.trial import Status, Trial, state_of

Columns = Sequence[str] | Mapping[str, str]
_TIME_COLUMNS = {"training_iteration": "iter", "time_total_s": "total time (s)"}
_ORDER = [Status.RUNNING, Status.PAUSED, Status.PENDING, Status.TERMINATED, Status.ERROR]


class CLIReporter:
    """Prints a table of the trials in Ray Tune's format, when it is given as `progress_reporter`.

    Columns are a list of names, or a dict from names to headings. `metric` and `mode` default to the experiment's.
    `max_report_frequency` is the least number of seconds between two tables.
    """

    def __init__(
        self,
        *,
        metric_columns: Columns | None = None,
        parameter_columns: Columns | None = None,
        total_samples: int | None = None,
        max_progress_rows: int = 20,
        max_error_rows: int = 20,
        max_column_length: int = 20,
        max_report_frequency: float = 5,
        infer_limit: int = 3,
        print_intermediate_tables: bool | None = None,
        metric: str | None = None,
        mode: str | None = None,
        sort_by_metric: bool = False,
    ) -> None:
        if mode not in (None, "min", "max"):
            raise InputError(f'must be "min" or "max", got {mode!r}.', ("mode",))
        self._metrics = _headings(metric_columns or _TIME_COLUMNS)
        self._parameters = _headings(parameter_columns or ())
        self._infer_limit = 0 if metric_columns else infer_limit
        self._total, self._width = total_samples, max_column_length
        self._max_rows, self._max_errors = max_progress_rows, max_error_rows
        self._interval_s, self._always_has_table = max_report_frequency, print_intermediate_tables is not False
        self._metric, self._mode, self._sorts = metric, mode, sort_by_metric
        self._reported_at = -math.inf

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        """Add a column for this metric, with `representation` as its heading."""
        self._metrics[metric], self._infer_limit = representation or metric, 0

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        """Add a column for this key of the config, with `representation` as its heading."""
        self._parameters[parameter] = representation or parameter

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        """Return whether the next table is due. The last one, when `done` is true, always is."""
        return done or time.monotonic() - self._reported_at >= self._interval_s

    def report(self, trials: list[Trial], done: bool, *sys_info: Any) -> None:
        """Print the number of trials in each state, the best trial, the table and the errors."""
        self._reported_at = time.monotonic()
        counts = ", ".join(f"{n} {status}" for status, n in Counter(trial.status for trial in trials).items())
        total = f"/{self._total}" if self._total else ""
        lines = ["== Status ==", f"Number of trials: {len(trials)}{total} ({counts})"]
        ranked = sorted(trials, key=self._score)
        if ranked and self._score(ranked[0]) < math.inf:
            best = state_of(ranked[0])
            config = best.last_config if self._metric and self._mode else best.counted_config
            lines.append(f"Current best trial: {best}, with {text.pairs(config)}")
        if trials and (done or self._always_has_table):
            ordered = ranked if self._sorts else sorted(trials, key=lambda trial: _ORDER.index(trial.status))
            shown = ordered if done else ordered[: self._max_rows]
            lines += self._table(shown)
            if len(shown) < len(trials):
                lines.append(f"... and {len(trials) - len(shown)} more")
        failed = [trial for trial in trials if trial.status is Status.ERROR]
        lines += [f"{trial} failed: {trial.stop_detail}" for trial in failed[: self._max_errors]]
        print(text.printable("\n".join(lines)) + "\n", flush=True)

    def _score(self, trial: Trial) -> float:
        if self._metric and self._mode:
            value: Any = flatten(trial.last_result).get(self._metric)
            score = float(value if self._mode == "min" else -value) if is_number(value) else math.inf
        else:
            score = trial.scores[0] if trial.scores else math.inf
        return score if trial.status is not Status.ERROR and math.isfinite(score) else math.inf

    def _table(self, trials: list[Trial]) -> Iterable[str]:
        configs = [flatten(state_of(trial).last_config) for trial in trials]
        results = [flatten(trial.last_result) for trial in trials]
        lasts = (last for trial in trials if (last := state_of(trial).last))
        own = dict.fromkeys(name for last in lasts for name in flatten(last.metrics) if name != "done")
        metrics = {**self._metrics, **_headings(list(own)[: self._infer_limit])}
        parameters = self._parameters or _headings(list(dict.fromkeys(name for config in configs for name in config)))
        columns = [["Trial name", *map(str, trials)], ["status", *(str(trial.status) for trial in trials)]]
        for headings, rows in ((parameters, configs), (metrics, results)):
            for name, heading in headings.items():
                columns.append([heading, *(text.short(row.get(name, ""), self._width) for row in rows)])
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return ("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _headings(columns: Columns) -> dict[str, str]:
    return dict(columns) if isinstance(columns, Mapping) else {name: name for name in columns}
