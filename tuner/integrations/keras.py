"""Reports and checkpoints from Keras 3's `fit`, on any of its back ends."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tuner.errors import InputError, brief, did_you_mean, needs_package
from tuner.execution import session
from tuner.integrations.metric_names import Metrics, metric_names
from tuner.integrations.training_calls import calls_of_trial, chosen, locals_of
from tuner.model.checkpoint import Checkpoint

with needs_package("keras", " tensorflow; or set KERAS_BACKEND to torch or jax, if you have one of those"):
    import keras

    from tuner.integrations.keras_fit import MODEL_FILE, WEIGHTS_FILE, Fit, save_model

__all__ = ["TuneReportCheckpointCallback"]

_STAGES = ("epoch", "train", "test", "predict", "train_batch", "test_batch", "predict_batch")
_EVENTS = [f"{stage}_{edge}" for stage in _STAGES for edge in ("begin", "end")]


class TuneReportCheckpointCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports Keras's logs with a checkpoint, and makes a restarted trial continue from that checkpoint.

    `checkpoint_on` and `report_metrics_on` name Keras's hooks, without the `on_`. `metrics` picks the metrics to
    report, and as a dict renames them: `{"loss": "val_loss"}`. Outside a trial, the callback does nothing.
    """

    def __init__(
        self,
        checkpoint_on: str | Sequence[str] = "epoch_end",
        report_metrics_on: str | Sequence[str] = "epoch_end",
        metrics: Metrics = None,
    ) -> None:
        super().__init__()
        self._checkpoint_on = _events("checkpoint_on", checkpoint_on)
        self._report_on = self._checkpoint_on | _events("report_metrics_on", report_metrics_on)
        self._names = metric_names(metrics)
        self._fit: Fit | None = None
        # Keras waits for the device after each batch if a callback has a batch hook, so only those asked for are set.
        for event in self._report_on:
            if "batch" in event or event.startswith(("test", "predict")):
                setattr(self, f"on_{event}", partial(self._on_other, event))

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, **load_arguments: Any) -> Any:
        """Return the model in a checkpoint. Keywords such as `custom_objects` go to `keras.saving.load_model`."""
        with checkpoint.as_directory() as folder:
            if (weights := Path(folder, WEIGHTS_FILE)).exists():
                raise InputError(
                    "Keras could save only the weights of this model, which has no get_config(). "
                    f"Build it, and call model.load_weights({str(weights)!r})."
                )
            return keras.saving.load_model(Path(folder, MODEL_FILE), **load_arguments)

    def set_params(self, params: Any) -> None:
        super().set_params(params)
        self._fit = None
        if session.active():  # go last, to save what the others have done, and restore what they have reset
            owner, _ = locals_of("keras.src.callbacks.callback_list", "self", "params")
            owner.callbacks = [*(each for each in owner.callbacks if each is not self), self]

    def on_train_begin(self, logs: Any = None) -> None:
        if calls := calls_of_trial():
            owner, validation, data = locals_of("keras.src.backend", "callbacks", "validation_data", "epoch_iterator")
            if calls.has_restarted and keras.backend.backend() == "tensorflow":  # it builds only at the first batch
                self.model._symbolic_build(iterator=data)
                data.reset()
            self._fit = Fit(calls, self.model, owner.callbacks, self.params["epochs"], validation is not None)
            if not self._fit.has_resumed:
                self._report("train_begin", logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._fit:
            self._fit.begin_epoch()
            self._report("epoch_begin", logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._fit and self._fit.end_epoch(epoch, logs or {}):
            self._report("epoch_end", logs)

    def on_train_end(self, logs: Any = None) -> None:
        if self._fit and (final := self._fit.end()) is not None:
            self._report("train_end", final)
        self._fit = None

    def _on_other(self, event: str, *arguments: Any, logs: Any = None) -> None:
        given = arguments[1:] if "batch" in event else arguments
        if session.active():
            self._report(event, given[0] if given else logs)

    def _report(self, event: str, logs: Any) -> None:
        if event not in self._report_on or (self._fit and self._fit.is_repeating):
            return
        metrics = chosen(logs, self._names) if logs else {}
        is_due = event in self._checkpoint_on
        if self._fit:
            self._fit.report(metrics, is_due)
        elif is_due:  # in `evaluate` or `predict`
            with tempfile.TemporaryDirectory() as folder:
                save_model(self.model, Path(folder))
                session.report(metrics, Checkpoint(folder))
        else:
            session.report(metrics)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fit": None, "_model": None}


def _events(argument: str, given: str | Sequence[str]) -> set[str]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    for name in names:
        if name not in _EVENTS:
            raise InputError(f"{brief(name)} is not a hook of Keras. {did_you_mean(name, _EVENTS)}", (argument,))
    return set(map(str, names))
