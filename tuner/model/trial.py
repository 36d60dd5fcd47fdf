"""One config, and what has become of it: `TrialState` for tuner, and `Trial` for its users."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tuner.common.seeds import derived_seed
from tuner.common.values import Objects, copy_config
from tuner.model.checkpoint import Checkpoint
from tuner.model.decision import Decision, StrEnum
from tuner.model.events import Extension, Scores, StopReason, TrialCreated, TrialReported, trial_id_of
from tuner.space.asked import Distribution
from tuner.space.forms import typed


class Status(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


UNFINISHED = (Status.PENDING, Status.RUNNING, Status.PAUSED)
FINISHED = (Status.TERMINATED, Status.ERROR)
_NOTHING: Mapping[str, Any] = {}


class FileLocator(Protocol):
    """The part of a store that says where a trial's files are."""

    def get(self, key: str) -> Checkpoint: ...

    def trial_dir(self, trial: int) -> str: ...


class ExperimentInfo(NamedTuple):
    """What the trials of one experiment share."""

    files: FileLocator
    seed: int
    objects: Objects
    trainable_name: str = ""
    trial_seeds: Sequence[int] = ()  # of a rerun, which does not derive them

    def user_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """A copy for the user, with its objects, such as dataclasses, made from their fields."""
        return typed(copy_config(config, self.objects), self.objects)


class RestartPoint(NamedTuple):
    """A checkpoint, and the trial as it stood when it took or was given that checkpoint."""

    key: str
    last: TrialReported | None
    scored: TrialReported | None
    config: dict[str, Any]
    scored_config: dict[str, Any]
    last_scored_at: int
    last_config: dict[str, Any]
    has_diverged: bool

    @property
    def iteration(self) -> int:
        return self.last.iteration if self.last else 0


class TrialState:
    """All that is known of a trial. Only `ExperimentState` changes it, by applying an event."""

    __slots__ = (
        "asked",
        "attempts",
        "before_cut",
        "checkpoints",
        "created",
        "current_config",
        "error",
        "extension",
        "has_diverged",
        "info",
        "last",
        "last_config",
        "last_scored_at",
        "num_failures",
        "number",
        "restart",
        "scored",
        "scored_config",
        "status",
        "stop_detail",
        "stop_reason",
        "view",
        "wanted_pause",
    )  # fmt: skip

    def __init__(self, created: TrialCreated, info: ExperimentInfo, view: Trial) -> None:
        self.number, self.created, self.info, self.view = created.trial, created, info, view
        self.status = Status.PENDING
        self.error: str | None = None
        self.stop_reason: StopReason | None = None
        self.stop_detail: str | None = None
        self.num_failures = self.attempts = 0
        self.current_config: dict[str, Any] = created.config
        self.asked: Mapping[str, Distribution] = _NOTHING  # by a define-by-run objective
        self.last: TrialReported | None = None
        self.last_config: dict[str, Any] = created.config  # the one that produced that result
        self.scored: TrialReported | None = None  # the result that it counts by: its last with the metric, or its best
        self.scored_config: dict[str, Any] = created.config  # the one that produced that result
        self.last_scored_at = 0  # the last iteration that had the metric
        self.has_diverged = False  # whether the value at that iteration was not finite
        self.before_cut: tuple[Status, RestartPoint | None] | None = None  # if the time budget has ended it
        self.extension: Extension | None = None  # its latest
        self.restart: RestartPoint | None = None
        self.checkpoints: dict[str, RestartPoint] = {}  # its own that are kept, by key, oldest first
        self.wanted_pause: Decision | None = None  # waits for a report with a checkpoint

    @property
    def trial_id(self) -> str:
        return trial_id_of(self.number)

    @property
    def name(self) -> str:
        return self.created.name or self.trial_id

    @property
    def iteration(self) -> int:
        return self.last.iteration if self.last else 0

    @property
    def total_s(self) -> float:
        return self.last.total_s if self.last else 0.0

    @property
    def scores(self) -> Scores | None:
        return self.scored.scores if self.scored else None

    @property
    def counted_config(self) -> dict[str, Any]:
        """The one that produced the result that it counts by, or else its last result."""
        return self.scored_config if self.scored else self.last_config if self.last else self.current_config

    def point_before(self, iteration: int) -> RestartPoint | None:
        """Its own checkpoint of that iteration, or else its latest before."""
        return next((p for p in reversed(self.checkpoints.values()) if p.iteration <= iteration), None)

    def point_for(self, result: TrialReported) -> RestartPoint | None:
        """The checkpoint that goes with a result: its own, a closing one with no metric, or the latest before."""
        point = self.point_before(result.iteration)
        is_final = self.status is Status.TERMINATED and result.iteration >= self.last_scored_at
        if is_final and (point is None or point.iteration < result.iteration):
            return self.point_before(self.iteration)
        return point

    @property
    def resume_point(self) -> RestartPoint | None:
        """The checkpoint that a resume may yet go on from."""
        if self.before_cut:
            return self.before_cut[1]
        return None if self.status is Status.TERMINATED else self.restart

    def point_here(self, key: str) -> RestartPoint:
        return RestartPoint(
            key,
            self.last,
            self.scored,
            self.current_config,
            self.scored_config,
            self.last_scored_at,
            self.last_config,
            self.has_diverged,
        )

    def __str__(self) -> str:
        return self.name


class Trial:
    """One config and what has become of it. It is read-only, and stays up to date while the trial runs."""

    __slots__ = ("_state",)

    def __init__(self, created: TrialCreated, home: ExperimentInfo) -> None:
        self._state = TrialState(created, home, self)

    @property
    def number(self) -> int:
        """The trial's place in the order of creation, from 0."""
        return self._state.number

    @property
    def trial_id(self) -> str:
        """The id of the trial, such as "t00007"."""
        return self._state.trial_id

    @property
    def trial_name(self) -> str:
        """The name that `trial_name_creator` gave it, or else its id."""
        return self._state.name

    @property
    def trainable_name(self) -> str:
        """The name of its function or class, for `trial_name_creator` and callbacks. It is empty after `load()`."""
        return self._state.info.trainable_name

    @property
    def status(self) -> Status:
        """Its state: "PENDING", "RUNNING", "PAUSED", "TERMINATED" or "ERROR"."""
        return self._state.status

    @property
    def iteration(self) -> int:
        """How many results it has reported, without any that a restart has taken back."""
        return self._state.iteration

    @property
    def scores(self) -> Scores | None:
        """The values that rank it, one for each objective, turned so that lower is better. None until it has any."""
        return self._state.scores

    @property
    def error(self) -> str | None:
        """The traceback or message of the error that ended it, or None."""
        return self._state.error

    @property
    def num_failures(self) -> int:
        """How many of its attempts have failed."""
        return self._state.num_failures

    @property
    def stop_reason(self) -> StopReason | None:
        """Why it ended, as one word such as "completed" or "scheduler". It is None until then."""
        return self._state.stop_reason

    @property
    def stop_detail(self) -> str | None:
        """Why it ended, in a sentence. It is None until then."""
        return self._state.stop_detail

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the config that it trains with.

        Once it is TERMINATED, this is the config that produced the value that ranks it. The two differ if PBT or an
        extension gave it another config after that value.
        """
        state = self._state
        config = state.counted_config if state.status is Status.TERMINATED else state.current_config
        return state.info.user_config(config)

    @property
    def seed(self) -> int:
        """The seed for its training, which `get_context().get_seed()` gives inside the trial."""
        info, number = self._state.info, self.number
        return info.trial_seeds[number] if number < len(info.trial_seeds) else derived_seed(info.seed, number)

    @property
    def last_result(self) -> dict[str, Any]:
        """Its latest metrics, with the fields that tuner adds. The dict is empty before its first result."""
        last = self._state.last
        return {**last.result, "done": self.status is Status.TERMINATED} if last else {}

    @property
    def checkpoint(self) -> Checkpoint | None:
        """Its latest checkpoint, from which it would restart, or None."""
        restart = self._state.restart
        return self._state.info.files.get(restart.key) if restart else None

    @property
    def path(self) -> str:
        """Its folder, which exists only once something has been put there."""
        return self._state.info.files.trial_dir(self.number)

    def is_finished(self) -> bool:
        """Return whether it has ended, with or without an error."""
        return self.status in FINISHED

    def __repr__(self) -> str:
        return f"Trial({self.trial_id}, {self.status}, config={self._state.current_config!r})"

    def __str__(self) -> str:
        return self.trial_name


def state_of(trial: Trial) -> TrialState:
    """For tuner's own code, where a user hands a trial back to it."""
    return trial._state
