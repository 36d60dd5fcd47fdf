"""Scalars and the HParams tab, for TensorBoard."""

from __future__ import annotations

import glob
import importlib
import os
import time
from typing import Any

from tuner.analysis.results import Results
from tuner.errors import needs_package
from tuner.integrations.loggers.async_logger import AsyncLogger, Entry, TrialSnapshot
from tuner.model.objective import show_value
from tuner.storage.locations import store_at

_FINISHED = "finished"  # an empty file beside the events
_FLOAT32_MAX = 3.4e38


class TensorBoardCallback(AsyncLogger):
    """Writes a TensorBoard run for each trial, with its metrics and its hyperparameters.

    The runs go to `log_dir/<experiment>`, or by default to `tensorboard` in the experiment's folder.
    """

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        with needs_package("tensorboard"):
            importlib.import_module("tensorboard.plugins.hparams.summary_v2")
        self._log_dir = None if log_dir is None else os.path.abspath(os.path.expanduser(log_dir))
        self._spec = {"type": "tensorboard", "log_dir": self._log_dir}

    def _connect(self, results: Results) -> set[str]:
        self._experiment = os.path.basename(results.location)
        given = self._log_dir and os.path.join(self._log_dir, self._experiment)
        self._root = given or store_at(results.location).logger_folder("tensorboard")
        self._files: dict[str, str] = {}
        os.makedirs(self._root, exist_ok=True)
        return {os.path.dirname(path) for path in glob.glob(f"*/{_FINISHED}", root_dir=self._root)}

    def _begin(self, trial: TrialSnapshot, entries: list[Entry]) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        folder = os.path.join(self._root, trial.trial_id)
        os.makedirs(folder, exist_ok=True)
        for name in os.listdir(folder):
            if name == _FINISHED or name.endswith(".tuner"):
                os.unlink(os.path.join(folder, name))
        # Under a later name, so that a TensorBoard that is running moves on to it.
        self._files[trial.trial_id] = os.path.join(folder, f"events.out.tfevents.{time.time():.6f}.tuner")
        group = f"{self._experiment}/{trial.trial_id}"  # the HParams tab merges the runs that share one
        values = {name: _hparam(value) for name, value in trial.config.items()}
        hparams = hparams_pb(values, trial_id=group, start_time_secs=trial.started)
        first = [
            {"wall_time": trial.started, **each} for each in ({"file_version": "brain.Event:2"}, {"summary": hparams})
        ]
        self._write(trial.trial_id, [*first, *map(_event_fields, entries)])

    def _append(self, trial_id: str, entry: Entry) -> None:
        self._write(trial_id, [_event_fields(entry)])

    def _finish(self, trial: TrialSnapshot) -> None:
        if trial.best:
            self._append(trial.trial_id, trial.best)
        open(os.path.join(os.path.dirname(self._files.pop(trial.trial_id)), _FINISHED), "w").close()

    def _write(self, trial_id: str, events: list[dict[str, Any]]) -> None:
        """The file is not kept open, since thousands of trials may be paused."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with open(self._files[trial_id], "ab") as file:
            for fields in events:
                RecordWriter(file).write(Event(**fields).SerializeToString())


def _event_fields(entry: Entry) -> dict[str, Any]:
    values = [{"tag": name, "simple_value": float(value)} for name, value in entry.values.items()]
    return {"wall_time": entry.time, "step": entry.iteration, "summary": {"value": values}}


def _hparam(value: Any) -> Any:
    is_plain = isinstance(value, bool | str) or (isinstance(value, int | float) and abs(value) < _FLOAT32_MAX)
    return value if is_plain else show_value(value)
