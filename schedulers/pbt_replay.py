"""Replays the hyperparameter schedule that PBT found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.random import Generator

from tuner.errors import InputError, brief
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialEvent, TrialExploited, TrialReported
from tuner.model.history import History
from tuner.model.trial import Trial, state_of
from tuner.schedulers.base import PausedTrials, TrialScheduler


class _Change(NamedTuple):
    iteration: int  # of the checkpoint from which the trial went on with a new config


class PopulationBasedTrainingReplay(TrialScheduler):
    """Trains a trial with the schedule of hyperparameters that Population Based Training found.

    `schedule` is what `Analysis.schedule()` returns: pairs of the iterations done and the config from then on. Each
    change restarts the trial from its own checkpoint. The schedule's keys replace those of `config`.
    """

    is_population = needs_checkpoints = True

    def __init__(self, schedule: Sequence[tuple[int, Mapping[str, Any]]]) -> None:
        super().__init__()
        try:
            self._steps = sorted(((int(start), dict(config)) for start, config in schedule), key=lambda step: step[0])
        except (TypeError, ValueError):
            self._steps = []
        if not self._steps or self._steps[0][0] != 0:
            raise InputError(
                f"must be pairs of (iteration, config) that start at 0, got {brief(schedule)}. "
                "Use tuner.load(path).schedule().",
                ("schedule",),
            )
        self._changes = History[_Change]()

    def extend_space(self, config: dict[str, Any]) -> dict[str, Any]:
        return {**config, **self._steps[0][1]}

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision:
        is_due = self._due_config(trial.number, result.iteration) is not None
        return Decision(Action.PAUSE, "its schedule changes the config here") if is_due else CONTINUE

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision]:
        trial = next(iter(paused))
        if (config := self._due_config(trial.number, trial.iteration)) is None:
            return trial
        return trial, Decision(
            Action.EXPLOIT,
            "its schedule changes the config",
            trial.number,
            {**state_of(trial).current_config, **config},
        )

    def observe(self, event: TrialEvent) -> None:
        self._changes.observe(event)
        if type(event) is TrialExploited:
            iteration = int(event.donated.rpartition("_")[2])  # a checkpoint's key ends with its iteration
            self._changes[event.trial].append(_Change(iteration))

    def _due_config(self, trial: int, iteration: int) -> dict[str, Any] | None:
        start, config = next(step for step in reversed(self._steps) if step[0] <= iteration)
        changes = self._changes.get(trial)
        return config if start > (changes[-1].iteration if changes else 0) else None
