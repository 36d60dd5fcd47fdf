"""The lines of the journal. Searchers and schedulers observe the ones that are about a trial.

Fields named `scores` are never written: they are worked out from the metrics when an event is applied.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from tuner.model.decision import Action, Decision, StrEnum

Scores = tuple[float, ...]  # one for each objective; lower is better; infinity stands for NaN and inf


class StopReason(StrEnum):
    COMPLETED = "completed"
    STOP_CONDITION = "stop_condition"
    SCHEDULER = "scheduler"
    TIME_BUDGET = "time_budget"
    TIMEOUT = "timeout"
    ERROR = "error"
    USER = "user"
    PRUNED = "pruned"  # an Optuna objective raised TrialPruned of its own accord


def trial_id_of(number: int) -> str:
    return f"t{number:05d}"


Clock = Callable[[], float]  # seconds since the epoch


class Event(msgspec.Struct, tag_field="event", omit_defaults=True, kw_only=True, gc=False):
    time: float  # seconds since the epoch


class RunStarted(Event, tag="run"):
    """A driver has opened the experiment. `changes` has the old and new value of each changed setting."""

    changes: dict[str, Any] = {}
    fingerprint: dict[str, Any] = {}  # of the user's code and data


class RunFinished(Event, tag="finished"):
    """Nothing was left to do. A later run with a larger budget may add to it."""


class Notice(Event, tag="notice"):
    """A warning that the user was shown."""

    text: str
    suspended_s: float = 0.0  # for so long before it the driver was suspended, which no budget pays for


class CheckpointsDropped(Event, tag="dropped"):
    """These checkpoints, as (trial, path), are beyond the limits. Their files go once this is synced."""

    checkpoints: list[tuple[int, str]]


class SearchChanged(Event, tag="changed"):
    """The trials from here on are of this version of the space, searcher and scheduler."""

    version: int
    changes: list[str]  # in words


class SourceAdded(Event, tag="source"):
    """Another experiment's trials, copied in for the searcher to learn from. They are no trials of this one."""

    name: str  # the folder, as `warm_start` has it
    configs: list[Any]
    scores: list[list[float | None]]  # lower is better; None for a trial that failed or diverged
    details: dict[str, Any] = {}


class Requested(Event, tag="requested"):
    """A request to a running experiment was accepted. It has one of these fields."""

    request: str  # its id
    stop_trials: list[int] = []
    stop: bool = False
    add: Any = None  # a config to try next
    set: dict[str, Any] = {}


class Extension(msgspec.Struct):
    trial: int
    checkpoint: str
    iteration: int  # of that checkpoint
    config: Any
    stop: Any = None  # limits, or the name of a function


class TrialsExtended(Event, tag="extended"):
    """Finished trials train on. Plug-ins hear no more of them."""

    extensions: list[Extension]


class TrialEvent(Event):
    """An event about one trial."""

    trial: int  # the trial's number, from 0

    @property
    def trial_id(self) -> str:
        """The id of the trial, such as "t00007"."""
        return trial_id_of(self.trial)


class TrialCreated(TrialEvent, tag="created"):
    """A trial was created with `config`, which lies at `point` in the unit cube."""

    config: Any
    point: list[Any] = []  # derived from the config; NaN, written as null, where a dimension is switched off
    cell: int = 0  # of the grid
    repeat: int = 0  # repeats of one config have consecutive numbers
    given: int | None = None  # its index in points_to_evaluate
    note: Any = None  # from the searcher, to itself
    name: str | None = None  # from trial_name_creator
    added: int | None = None  # its index among the configs that were added by request; -1 if it came with its result
    offer: dict[str, float] = {}  # for a define-by-run objective: where in its range each known name is to lie


class TrialAsked(Event, tag="asked"):
    """A define-by-run trial has asked for a parameter, which joins its config. Plug-ins see only the space grow."""

    trial: int
    name: str
    value: Any
    distribution: Any


class TrialStarted(TrialEvent, tag="started"):
    """A trial began to run: for the first time, or again after a pause or a rewind."""


class TrialReported(TrialEvent, tag="result"):
    """A trial reported a result. The event also has its checkpoint and the decision, where None means continue."""

    iteration: int
    metrics: Any
    step_s: float = 0.0
    total_s: float = 0.0
    checkpoint: str | None = None
    temporary: bool = False  # the checkpoint was taken only so that the trial could be resumed or cloned
    decision: Decision | None = None
    reason: StopReason | None = None  # with a STOP; or with a CONTINUE, if the trial is only left to return
    donated: str | None = None  # with an EXPLOIT: the donor's checkpoint
    scores: Scores | None = None
    call_site: int | None = None  # of a trial that is left to return: where in its code it reported
    at_limit: bool = False  # likewise: it has reached a limit on its length, and no verdict

    @property
    def score(self) -> float | None:
        """The first objective as a score, where lower is better. It is None unless the result has every objective."""
        return self.scores[0] if self.scores else None

    @property
    def pauses(self) -> bool:
        """Whether this result pauses the trial. A `PAUSE` takes effect only on a result that has a checkpoint."""
        return bool(self.checkpoint and self.decision and self.decision.action is Action.PAUSE)

    @property
    def result(self) -> dict[str, Any]:
        """The reported metrics, with the fields that tuner adds, such as `training_iteration`."""
        result = dict(self.metrics)
        result.setdefault("time_this_iter_s", self.step_s)
        result.setdefault("time_total_s", self.total_s)
        result.setdefault("timestamp", self.time)
        result.update(training_iteration=self.iteration, trial_id=self.trial_id, done=self.reason is not None)
        return result


class TrialExploited(TrialEvent, tag="exploited"):
    """A trial took over a donor's checkpoint, with a new config. This also follows a result with that decision."""

    decision: Decision
    donated: str


class TrialRewound(TrialEvent, tag="rewound"):
    """A trial went back to a checkpoint, or to its start. Its results after `iteration` no longer count."""

    iteration: int
    why: str
    checkpoint: str | None = None
    error: str | None = None  # set when this is a retry that counts against max_failures


class TrialReopened(Event, tag="reopened"):
    """A trial that the time budget ended is again as it was before. Plug-ins see neither this nor that ending."""

    trial: int


class TrialEnded(TrialEvent, tag="ended"):
    """A trial finished, was stopped or failed. This also follows a result whose decision is `STOP`."""

    reason: StopReason
    detail: str
    error: str | None = None
    scores: Scores | None = None  # those that it counts by; None if it failed or never reported the metric
    iteration: int = 0  # of its last result; written so that the loss of that line is noticed
    overran: bool = False  # it was left to return, and trained on or failed instead

    @property
    def score(self) -> float | None:
        """The trial's score in the first objective, where lower is better. It is None if it failed or has none."""
        return self.scores[0] if self.scores else None

    @property
    def failed(self) -> bool:
        """Whether the trial ended with an error."""
        return self.error is not None


AnyEvent = (
    RunStarted
    | RunFinished
    | Notice
    | CheckpointsDropped
    | SearchChanged
    | SourceAdded
    | Requested
    | TrialsExtended
    | TrialCreated
    | TrialAsked
    | TrialStarted
    | TrialReported
    | TrialExploited
    | TrialRewound
    | TrialReopened
    | TrialEnded
)
