"""What the XGBoost and LightGBM callbacks share: their arguments, and what becomes of each round.

A call goes on from a checkpoint by replay. The library's loop runs from round 0 on the saved model, but for the saved
rounds it trains nothing and is given the recorded scores. So its early stopping, its schedules and the history that it
returns are those of a call that was never interrupted.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.errors import InputError, brief
from tuner.integrations.metric_names import Metrics, metric_names
from tuner.integrations.training_calls import Call, Save, TrainingCalls, chosen

Postprocess = Callable[[dict[str, Any]], dict[str, Any]]


class BoostingCallback:
    """Holds only its arguments, so that it can be cloned, pickled and used for many calls."""

    def __init__(
        self,
        metrics: Metrics,
        filename: str,
        frequency: int | None,
        checkpoint_at_end: bool,
        results_postprocessing_fn: Postprocess | None,
    ) -> None:
        if frequency is not None and (not hasattr(frequency, "__index__") or frequency < 0):
            raise InputError(f"must be a number of rounds, 0 or more, got {brief(frequency)}.", ("frequency",))
        if not isinstance(filename, str) or not filename or os.path.basename(filename) != filename:
            raise InputError(f"must be a file's name, with no folder, got {brief(filename)}.", ("filename",))
        self._names, self._filename, self._frequency = metric_names(metrics), filename, frequency
        self._checkpoint_at_end, self._postprocess = checkpoint_at_end, results_postprocessing_fn

    def _is_due(self, rounds: int, is_last: bool) -> bool:
        """By default after rounds 1 to 10, 15, 20 ... 100, 150, 200 ..., which add up to 12 times the last model."""
        every = max(10 ** (len(str(rounds)) - 1) // 2, 1) if self._frequency is None else self._frequency
        return bool(every and rounds % every == 0) or (is_last and self._checkpoint_at_end)


class Rounds:
    """One call of `train` or `cv`. An `index` counts its rounds from 0."""

    def __init__(self, callback: BoostingCallback, calls: TrainingCalls, kind: str, start: int, asked: int) -> None:
        """The call's model has `start` rounds, and the user has `asked` for so many more."""
        self._callback, self._calls = callback, calls
        self.length = asked
        if (was := calls.interrupted) and start == was.start + len(was.history):  # the user has loaded the checkpoint
            calls.forget_from(0)
            if asked == was.state["asked"] and start < was.state["end"]:  # and has not taken off what is done
                self.length = was.state["end"] - start
        before = calls.current
        continues = bool(start and before and (before.kind, before.start + len(before.history)) == (kind, start))
        self._call = calls.begin(Call(kind, start, continues))
        self._call.state = {"asked": asked, "end": start + self.length}
        self.folder: Path | None = calls.saved_model() if self._call.saved else None
        self.replayed = min(self._call.saved, self.length) if self.folder else 0
        self.start = start

    def recorded(self, index: int) -> list[Any]:
        return self._call.history[index]

    def report(self, index: int, scores: list[Any], metrics: dict[str, Any], save: Save, is_last: bool) -> None:
        """A round that an earlier attempt has reported is left out."""
        if index < len(self._call.history):
            self._call.history[index] = scores
            return
        self._call.history.append(scores)
        callback = self._callback
        metrics = chosen(metrics, callback._names)
        if callback._postprocess:
            metrics = callback._postprocess(metrics)
        is_due = callback._is_due(self.start + index + 1, is_last or index + 1 == self.length)
        self._calls.report(metrics, save, is_due, offers=callback._checkpoint_at_end or callback._frequency != 0)


def nothing_to_report(evaluation_sets: str) -> InputError:
    return InputError(
        f"TuneReportCheckpointCallback has no metric to report. Give an evaluation set: {evaluation_sets}."
    )
