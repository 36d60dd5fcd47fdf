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
    """`next_trial` gets the paused trials in this form. Iterating gives them with the longest paused first."""

    by_number: Mapping[int, Trial]  #: This maps the number of each paused trial to the trial.
    can_create: bool  #: This is true if a new trial would start when none of these is picked.
    num_running: int  #: This many trials are running or about to start.

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.by_number.values())

    def __len__(self) -> int:
        return len(self.by_number)


class TrialScheduler(Plugin):
    """A scheduler decides whether trials continue, stop or pause. To write one, extend this class and define `decide`.

    Create its state in `setup`, and change that state only in `observe`. A resume then rebuilds the state by replaying
    the events.
    """

    CONTINUE, STOP, PAUSE = Action.CONTINUE, Action.STOP, Action.PAUSE

    is_population = False  #: Set this if the scheduler changes trials' configs. Trials may then start alike.
    needs_checkpoints = False  #: Set this if the scheduler pauses or copies trials.
    _can_do_without_pausing = False  # whether it overrides `_decide_without_pausing`
    _ignores_rng = False  # in `decide`, which spares making one for each result; subclasses do not inherit this

    def extend_space(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the config to search, given the user's config. This is called before `setup`."""
        return config

    def setup(self, space: Space, seed: int) -> None:
        """Prepare for an experiment. This is called once, before any event, with the space of the first grid cell."""

    def decide(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision | Action:
        """Return what the trial should do after this result.

        `observe` has not seen the result yet, and `trial` does not include it. Draw random numbers only from `rng`.
        """
        return CONTINUE

    def _decide_without_pausing(self, trial: Trial, result: TrialReported, rng: Generator) -> Decision | Action:
        """Called in place of `decide` where a PAUSE would not take effect at this result, or would lose work."""
        return self.decide(trial, result, rng)

    def next_trial(self, paused: PausedTrials, rng: Generator) -> Trial | tuple[Trial, Decision] | None:
        """Return a paused trial to resume, or None to start a new trial.

        To end a paused trial or have it copy another, return the trial together with a STOP or EXPLOIT decision. Trials
        that are still paused when nothing else is left to run are ended.
        """
        return None if paused.can_create else next(iter(paused))

    def _num_resumable(self, num_paused: int, can_create: bool) -> int:
        """About how many paused trials would go on if there were room. It is asked often, and must be quick."""
        return num_paused if self.is_population else 1

    def why_idle(self) -> str | None:
        """Return the reason if the scheduler never acted. It is shown as a warning when the experiment ends."""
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
