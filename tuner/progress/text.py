"""Values, counts and durations as short plain text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tuner.model.objective import number_in, show_value
from tuner.model.state import ExperimentState
from tuner.model.trial import Status, Trial
from tuner.space.keys import flatten

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WORDS = {
    Status.TERMINATED: "finished",
    Status.ERROR: "failed",
    Status.RUNNING: "running",
    Status.PAUSED: "paused",
    Status.PENDING: "waiting",
}


def printable(text: str) -> str:
    """Users' text must not be able to steer the terminal, or fail to encode."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02d}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02d}m"


def counts(state: ExperimentState) -> str:
    parts = [f"{count} {word}" for status, word in _WORDS.items() if (count := state.count(status))]
    return ", ".join(parts) or "no trials yet"


def pairs(values: dict[str, Any], limit: int = 200) -> str:
    text = ", ".join(f"{name}={show_value(value)}" for name, value in flatten(values).items())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def standing(trial: Trial, metrics: Sequence[str]) -> str:
    """As in "loss=0.25"; without an objective, whatever it last reported."""
    if trial._scored:
        return ", ".join(f"{name}={show_value(number_in(trial._scored, name))}" for name in metrics)
    return pairs({k: v for k, v in trial._last.metrics.items() if k != "done"}, 100) if trial._last else "no result"
