"""Values, counts and durations as short plain text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.common.keys import flatten
from tuner.model.events import StopReason, TrialReported
from tuner.model.length import is_verdict
from tuner.model.objective import number_in, show_value
from tuner.model.state import ExperimentState
from tuner.model.trial import Status, TrialState

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WORDS = {
    Status.TERMINATED: "finished",
    Status.ERROR: "failed",
    Status.RUNNING: "running",
    Status.PAUSED: "paused",
    Status.PENDING: "waiting",
}
_ENDINGS = {
    StopReason.COMPLETED: "completed",
    StopReason.STOP_CONDITION: "met a stop condition",
    StopReason.SCHEDULER: "stopped by the scheduler",
    StopReason.TIME_BUDGET: "cut short",
    StopReason.TIMEOUT: "timed out",
    StopReason.ERROR: "failed",
    StopReason.USER: "stopped by you",
    StopReason.PRUNED: "pruned by the objective",
}


def printable(text: str) -> str:
    """Users' text must not be able to steer the terminal, or fail to encode."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def planned_trials(total: int | None) -> str:
    return "trials without a set number" if total is None else counted(total, "trial")


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02d}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02d}m"


def counts(state: ExperimentState, of_the_finished: Mapping[str, int]) -> str:
    """As in "5 finished (2 stopped early), 1 running"."""
    notes = ", ".join(f"{count} {words}" for words, count in of_the_finished.items() if count)
    words = {**_WORDS, Status.TERMINATED: f"finished ({notes})"} if notes else _WORDS
    parts = [f"{count} {word}" for status, word in words.items() if (count := state.count(status))]
    return ", ".join(parts) or "no trials yet"


def pairs(values: dict[str, Any], limit: int = 200) -> str:
    text = ", ".join(f"{name}={show_value(value)}" for name, value in flatten(values).items())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def values_in(result: TrialReported, metrics: Sequence[str], show: Callable[[Any], str] = show_value) -> str:
    return ", ".join(f"{name}={show(number_in(result, name))}" for name in metrics)


def latest_values(trial: TrialState, metrics: Sequence[str], show: Callable[[Any], str] = show_value) -> str:
    """Those that it counts by, as in "loss=0.25"; without an objective, whatever it last reported."""
    if trial.scored:
        earlier = earlier_best(trial)
        return values_in(trial.scored, metrics, show) + (f" (its best, at iteration {earlier})" if earlier else "")
    return pairs({k: v for k, v in trial.last.metrics.items() if k != "done"}, 100) if trial.last else "no result"


def earlier_best(trial: TrialState) -> int | None:
    """The iteration of the value that it counts by, unless that is its latest."""
    return trial.scored.iteration if trial.scored and trial.scored.iteration < trial.last_scored_at else None


def short(value: object, limit: int = 20) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(show_value(value).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def told_apart(values: Sequence[object], digits: int) -> list[str]:
    """Each in short, but with more digits or characters where different values would read the same."""
    by_repr = {repr(value): value for value in values}
    texts, unclear = dict[str, str](), list(by_repr)
    for more in range(16 - digits):
        for key in unclear:
            value, limit = by_repr[key], 20 + 6 * more
            texts[key] = f"{value:.{digits + more}g}" if isinstance(value, float) else short(value, limit)
        uses = Counter(texts.values())
        if not (unclear := [key for key in unclear if uses[texts[key]] > 1]):
            break
    texts.update((key, short(key, 100)) for key in unclear)  # 1, 1.0 and "1", or floats that differ in their last bit
    return [texts[repr(value)] for value in values]


def ending_of(trial: TrialState) -> str:
    """Why it stopped, or what it is doing."""
    if trial.stop_reason is None:
        return f"{_WORDS[trial.status]}, at iteration {trial.iteration}"
    is_at_limit = trial.stop_reason is StopReason.SCHEDULER and not is_verdict(trial.stop_reason, trial.stop_detail)
    ending = _ENDINGS[StopReason.COMPLETED if is_at_limit else trial.stop_reason]
    if trial.has_diverged and trial.status is Status.TERMINATED:
        ending = "diverged" if ending == "completed" else f"diverged, and {ending}"
    return f"{ending}: {trial.stop_detail}"
