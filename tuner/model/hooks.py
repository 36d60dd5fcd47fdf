"""The classes that users extend to watch an experiment, or to end it."""

from __future__ import annotations

from typing import Any

from tuner.model.checkpoint import Checkpoint
from tuner.model.events import Clock
from tuner.model.trial import Trial


class Stopper:
    """The base class of rules that end trials, or the whole experiment. Pass an instance as `stop`.

    On a resume, a stopper is first called with the stored results.
    """

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Return whether to end the trial that reported this result."""
        return False

    def stop_all(self) -> bool:
        """Return whether to end every trial and start no more."""
        return False

    def _on_run(self, clock: Clock) -> None:
        """A run begins, on this clock."""


class Callback:
    """The base class of objects that follow an experiment. Pass instances in `callbacks`.

    Its methods are called in the driver, once the event is in the journal. Their `iteration` counts the turns of the
    event loop, and not a trial's results. An exception in one is a warning, and does not end the run.
    """

    def setup(self, **info: Any) -> None:
        """This is called before any trial starts, also on a resume."""

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """This is called each time that a trial starts or restarts."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """This is called for each result that a trial reports."""

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Checkpoint, **info: Any
    ) -> None:
        """This is called for each checkpoint, after `on_trial_result` for its result."""

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """This is called when a trial ends without an error."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """This is called when a trial fails and has no retry left."""

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """This is called when the run ends, also if it was interrupted."""
