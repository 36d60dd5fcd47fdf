"""The class that every scheduler extends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from tuner.errors import BadResultError, InputError, brief
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialReported
from tuner.model.length import REACHED_MAX_T
from tuner.model.objective import number_in
from tuner.model.plugin import Plugin
from tuner.model.trial import Trial
from tuner.space.space import Space


@dataclass(frozen=True)
class PausedTrials:
    """The paused trials, longest paused first, and what else the experiment could be doing."""

    by_number: Mapping[int, Trial]
    can_create: bool  # whether a new trial would start if none of these is picked
    num_running: int

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.by_number.values())

    def __len__(self) -> int:
        return len(self.by_number)


class TrialScheduler(Plugin):
    """Change state only in `observe`. A resume then rebuilds that state by replaying the events."""

    CONTINUE, STOP, PAUSE = Action.CONTINUE, Action.STOP, Action.PAUSE

    is_population = False  # it changes trials' configs, so duplicate starting configs are allowed
    needs_checkpoints = False  # it pauses or clones trials
    _can_do_without_pausing = False  # whether it overrides `_decide_without_pausing`
    _ignores_rng = False  # in `decide`, which spares making one for each result; subclasses do not inherit this

    def extend_space(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config to search, given the user's. Called before `setup`."""
        return config

    def setup(self, space: Space, seed: int) -> None:
        """Called once, before any event. `space` is that of the first grid cell."""

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision | Action:
        """What to do after this result, which `observe` has not seen yet and `trial` does not yet include."""
        return CONTINUE

    def _decide_without_pausing(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision | Action:
        """Called in place of `decide` where a PAUSE would not take effect at this result, or would lose work."""
        return self.decide(trial, result, rng)

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision] | None:
        """A paused trial to resume, or one with a STOP or EXPLOIT for it; None to start a new trial.

        Trials that are still paused when nothing else is left to run are ended.
        """
        return None if paused.can_create else next(iter(paused))

    def _num_resumable(self, num_paused: int, can_create: bool) -> int:
        """About how many paused trials would go on if there were room. It is asked often, and must be quick."""
        return num_paused if self.is_population else 1

    def why_idle(self) -> str | None:
        """If the scheduler never acted, the reason. It is shown as a warning when the experiment ends."""
        return None


class TimedScheduler(TrialScheduler):
    """Compares trials that have come equally far, as measured by the result's `time_attr`."""

    needs_metric = True
    multi_objective = False

    def __init__(self, time_attr: str, metric: str | Sequence[str] | None, mode: str | Sequence[str] | None) -> None:
        super().__init__(metric, mode)
        if not isinstance(time_attr, str):
            raise InputError(f"must be the name of a metric, got {brief(time_attr)}.", ("time_attr",))
        self.time_attr = time_attr

    def _time_of(self, result: TrialReported) -> float | None:
        time = number_in(result, self.time_attr)
        if time is not None and not -1e308 < time < 1e308:
            raise BadResultError(f"the scheduler's time_attr {self.time_attr!r} must be finite, got {time}.")
        return time

    def _stop_at_max_t(self, max_t: float) -> Decision:
        return Decision(Action.STOP, f"{REACHED_MAX_T}, {self.time_attr} {max_t:g}")

    def _stop_as_diverged(self, result: TrialReported) -> Decision:
        return Decision(Action.STOP, f"{self.objective.describe(result)}; a value that is not finite ranks last")
