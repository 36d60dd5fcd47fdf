"""Ranked configs as text. With `repeats` a config is shown by its mean, and never by its best repeat's value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from tuner import text
from tuner.analysis.noise import standard_error
from tuner.analysis.ranking import RankedTrial, own_entry, ranked
from tuner.common.keys import flatten
from tuner.model.objective import Objective, number_in
from tuner.model.outcome import Outcome, outcome_of
from tuner.model.repeats import repeats_of
from tuner.model.state import ExperimentState
from tuner.model.trial import TrialState

Column = tuple[str, list[str]]  # a heading and its cells


class Standings:
    """Describes trials and their configs. It never scans all the trials, so the progress display can use it.

    `longest` is the most iterations of any trial.
    """

    def __init__(self, state: ExperimentState, repeats: int, longest: int) -> None:
        self._state, self.repeats, self.longest = state, repeats, longest

    def repeats_of(self, trial: TrialState) -> Sequence[TrialState]:
        return repeats_of(trial, self._state.trials, self.repeats)

    def outcome(self, trial: TrialState) -> str:
        """Of its config: one word, or where its repeats differ, as in "2 completed, 1 failed"."""
        counts = Counter(outcome_of(each, self.longest) for each in self.repeats_of(trial))
        if not self._state.is_complete:
            counts += Counter({Outcome.WAITING: self.repeats - counts.total()})  # not yet created
        if len(counts) == 1:
            return str(*counts)
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])

    def values(self, entry: RankedTrial, objective: Objective) -> str:
        """As in "loss=0.25", or "mean loss=0.25 ± 0.02 over 3 repeats"."""
        if self.repeats == 1:
            return text.latest_values(entry.trial, objective.metrics)
        means = [f"{name}={objective.value(entry.scores[i], i):.6g}" for i, name in enumerate(objective.metrics)]
        means[0] += error_of(entry)
        count = len(entry.samples)
        share = f"{count} of {self.repeats}" if count < self.repeats else count
        return f"mean {', '.join(means)} over {share} repeats"

    def columns(self, trials: Sequence[TrialState]) -> tuple[list[Column], list[Column]]:
        """A row for each trial's config: the columns of its results, and those of the parameters that differ."""
        own = [
            ("trial", [trial.name for trial in trials]),
            ("outcome", [self.outcome(trial) for trial in trials]),
            ("iter", [str(trial.iteration) for trial in trials]),
            ("time", [text.duration(trial.last.total_s) if trial.last else "" for trial in trials]),
            *(self._value_columns(trials) if self.repeats == 1 else self._mean_columns(trials)),
        ]
        return own, config_columns([flatten(each.counted_config, objects=each.info.objects) for each in trials])

    def _value_columns(self, trials: Sequence[TrialState]) -> list[Column]:
        is_best, columns = any(map(text.earlier_best, trials)), []
        for name in self._state.objective.metrics:
            cells = text.told_apart([number_in(each.scored, name) if each.scored else "" for each in trials], 6)
            places = [f" at iter {each.scored.iteration}" if is_best and each.scored else "" for each in trials]
            columns.append((f"best {name}" if is_best else name, list(map(str.__add__, cells, places))))
        return columns

    def _mean_columns(self, trials: Sequence[TrialState]) -> list[Column]:
        objective, columns = self._state.objective, []
        entries = [next(iter(ranked(map(own_entry, self.repeats_of(each)), self.repeats)), None) for each in trials]
        for index, name in enumerate(objective.metrics):
            means = text.told_apart([objective.value(each.scores[index], index) if each else "" for each in entries], 6)
            errors = [error_of(each) if each and not index else "" for each in entries]
            columns.append((f"mean {name}", list(map(str.__add__, means, errors))))
        return [*columns, ("n", [str(len(each.samples)) if each else "" for each in entries])] if columns else []

    def one_for_each_config(self, trials: Iterable[TrialState]) -> list[TrialState]:
        firsts: dict[int, TrialState] = {}
        for trial in trials:
            firsts.setdefault(trial.number // self.repeats, trial)
        return list(firsts.values())


def error_of(entry: RankedTrial) -> str:
    """The standard error of its mean, if it has one."""
    return f" ± {standard_error(entry.samples):.2g}" if len(entry.samples) > 1 else ""


def config_columns(configs: Sequence[dict[str, object]]) -> list[Column]:
    """Of flat configs. Where there are several, only the parameters that differ."""
    names = dict.fromkeys(name for config in configs for name in config)
    columns = [(name, text.told_apart([config.get(name, "") for config in configs], 4)) for name in names]
    return [(name, cells) for name, cells in columns if len(set(cells)) > 1 or len(configs) == 1]
