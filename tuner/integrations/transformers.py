"""Reports and checkpoints from the `Trainer` of Transformers."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tuner.errors import TunerError, needs_package
from tuner.execution import session
from tuner.integrations.fit import Fit, begin_fit, wrapped
from tuner.integrations.metric_names import Metrics, metric_names
from tuner.storage.checkpoints import link_tree

with needs_package("transformers"):
    from transformers import Trainer, TrainerCallback, TrainerState
    from transformers.trainer import TRAINER_STATE_NAME

    from tuner.integrations.optimizer_settings import OptimizerSettings


class TuneReportCheckpointCallback(TrainerCallback):  # type: ignore[misc]
    """Reports after each evaluation, with a checkpoint, and makes `train` continue from the trial's checkpoint.

    `metrics` picks the logged values to report, and as a dict renames them: `{"loss": "eval_loss"}`.
    """

    def __init__(self, metrics: Metrics = None, save_checkpoints: bool = True) -> None:
        self._names, self._saves = metric_names(metrics), save_checkpoints
        self._fit: Fit | None = None
        self._run: _Run | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Its trial cannot go with a copy of the Trainer."""
        return {**vars(self), "_fit": None, "_run": None}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run:
            self._run.note_optimizer()
        elif session.active():
            raise TunerError("TuneReportCheckpointCallback needs Trainer.train(). Call it from your own train().")

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run:
            self._run.has_evaluated = False  # that of eval_on_start is not a step of the training

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run and args.eval_strategy == "no":
            self._run.is_due = control.should_log = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run and args.eval_strategy == "no" and control.should_save:
            self._run.is_due = control.should_log = True

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        if self._run:
            self._run.has_evaluated = True
            return
        # The training's own evaluations stand: another would count as an epoch, and may be of other weights or data.
        fit = self._fit
        earlier = fit.notes.get("evaluated_after") if fit and fit.is_latest else None
        if fit and earlier is not None and metrics.keys() - earlier.keys():
            logged = {**_logged(state), **earlier}
            fit.report(logged, False, **{**fit.notes, "evaluated_after": logged})

    def _train(self, train: Callable[..., Any], trainer: Any, given: Any, *arguments: Any, **keywords: Any) -> Any:
        advice = "On CPUs, give the TrainingArguments use_cpu=True."
        rank, world_size = trainer.args.process_index, trainer.args.world_size
        self._fit = fit = begin_fit(self._names, self._saves, rank, world_size, advice)
        if not fit:
            return train(trainer, given, *arguments, **keywords)
        self._run = run = _Run(trainer, fit, self._saves)
        try:
            with ExitStack() as wrappers:
                wrappers.enter_context(wrapped(trainer, "_get_output_dir", lambda *_, **__: fit.folder))
                wrappers.enter_context(wrapped(trainer, "_init_training_state", run.load_state))
                wrappers.enter_context(wrapped(trainer, "_load_optimizer_and_scheduler", run.load_optimizer))
                wrappers.enter_context(wrapped(trainer, "_save_checkpoint", run.save))
                wrappers.enter_context(wrapped(trainer, "_maybe_log_save_evaluate", run.end_step))
                start = fit.start or (None if fit.is_trials_checkpoint(given) else given)
                return train(trainer, start, *arguments, **keywords)
        finally:
            self._run = None


class _Run:
    """One `train` inside a trial. The Trainer saves into a folder of the trial's, and the store takes the files over.

    A report waits until the step is over, since no event follows the last of several evaluation sets.
    """

    def __init__(self, trainer: Any, fit: Fit, saves: bool) -> None:
        self._trainer, self._fit, self._saves = trainer, fit, saves
        self._saved = fit.notes
        self._optimizer: OptimizerSettings | None = None
        self._reported_step = self._epoch_steps = 0
        self._best: str | None = None  # the one reported checkpoint that the Trainer keeps too
        self.is_due = self.has_evaluated = self._has_saved = self._is_rescaled = False

    def load_state(
        self, load: Callable[..., tuple[int, int]], max_steps: int, epoch_steps: int, epochs: int, path: Any, trial: Any
    ) -> tuple[int, int]:
        """Gives the epochs and the batches to skip. The saved state is first brought in line with the arguments."""
        trainer, self._epoch_steps = self._trainer, epoch_steps
        if not self._saved:
            return load(max_steps, epoch_steps, epochs, path, trial)
        state = TrainerState.load_from_json(os.path.join(path, TRAINER_STATE_NAME))
        self._is_rescaled = trainer.args.max_steps <= 0 and epoch_steps != self._saved["epoch_steps"]
        if self._is_rescaled:  # with another batch size, it is as far through the data as it was
            state.global_step = state.global_step * epoch_steps // self._saved["epoch_steps"]
        state.compute_steps(trainer.args, max_steps)
        state.train_batch_size = trainer._train_batch_size
        self._reported_step = state.global_step
        self._keep_best(state, path)
        for callback in trainer.callback_handler.callbacks:  # such as the count of EarlyStoppingCallback
            if isinstance(saved := state.stateful_callbacks.get(type(callback).__name__), dict):
                vars(callback).update(saved.get("attributes", {}))
        with tempfile.TemporaryDirectory() as folder:
            state.save_to_json(os.path.join(folder, TRAINER_STATE_NAME))
            skipped = load(max_steps, epoch_steps, epochs, folder, trial)
        # The Trainer looks at its limit only after a step.
        return (epochs, 0) if state.global_step >= max_steps or self._fit.had_stopped(max_steps) else skipped

    def note_optimizer(self) -> OptimizerSettings:
        trainer, saved = self._trainer, self._saved.get("optimizer")
        self._optimizer = self._optimizer or OptimizerSettings(trainer.optimizer, [trainer.lr_scheduler], saved)
        return self._optimizer

    def load_optimizer(self, load: Callable[[str], None], path: str) -> None:
        settings, step = self.note_optimizer(), self._trainer.state.global_step
        load(path)
        settings.apply(lambda _, taken: step if self._is_rescaled or not taken else taken)  # 0 if only a model is saved

    def save(self, save: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """Not for a step that has been reported: it would write into files that are the store's by then."""
        if self._trainer.state.global_step != self._reported_step:
            self._has_saved = True
            save(*arguments, **keywords)

    def end_step(self, end: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        self._has_saved = False
        end(*arguments, **keywords)
        trainer, state = self._trainer, self._trainer.state
        is_due, self.is_due = self.is_due or self.has_evaluated, False
        if not is_due or state.global_step == self._reported_step:
            return
        earlier_best = self._best
        if self._saves:
            self._hand_over()
        self._reported_step = state.global_step
        try:
            self._fit.report(
                _logged(state),
                self.has_evaluated,
                state.global_step,
                evaluated_after={} if trainer.args.eval_strategy == "no" and not self.has_evaluated else None,
                optimizer=self.note_optimizer().summary,
                epoch_steps=self._epoch_steps,
                has_stopped=trainer.control.should_training_stop,
                limit=state.max_steps,
            )
        finally:  # not sooner: after a crash, the checkpoint before this one would lack its best
            if self._fit.is_main and earlier_best and earlier_best != self._best:
                shutil.rmtree(earlier_best, ignore_errors=True)

    def _hand_over(self) -> None:
        trainer = self._trainer
        if not self._has_saved:
            trainer._save_checkpoint(trainer.model_wrapped, None)
        trainer.accelerator.wait_for_everyone()
        folder, self._best = self._folder_of(trainer.state.global_step), trainer.state.best_model_checkpoint
        if self._fit.is_main:
            link_tree(folder, self._fit.empty_last())
            if folder != self._best:
                shutil.rmtree(folder)

    def _keep_best(self, state: Any, start: str) -> None:
        """Where the best folder is gone, or is another trial's, the best so far is the one that it goes on from."""
        trainer, best = self._trainer, state.best_model_checkpoint
        is_there = best and self._fit.is_own and not self._is_rescaled and os.path.isdir(best)
        trainer.accelerator.wait_for_everyone()
        if self._fit.is_main:
            for folder in map(str, Path(self._fit.folder).glob("checkpoint-*")):  # their steps may be saved again
                if not (is_there and folder == best):
                    shutil.rmtree(folder)
        if best and not is_there:
            name = (trainer.args.metric_for_best_model or "").removeprefix("eval_")
            state.best_metric = _logged(state).get(f"eval_{name}", state.best_metric)
            state.best_global_step, state.best_model_checkpoint = state.global_step, self._folder_of(state.global_step)
            if self._fit.is_main:
                link_tree(start, state.best_model_checkpoint)
        self._best = state.best_model_checkpoint
        trainer.accelerator.wait_for_everyone()

    def _folder_of(self, step: int) -> str:
        return os.path.join(self._fit.folder, f"checkpoint-{step}")


def _logged(state: Any) -> dict[str, Any]:
    """The latest value of each name."""
    latest = {name: value for entry in state.log_history for name, value in entry.items()}
    return {**latest, "epoch": state.epoch, "step": state.global_step}


def _with_callback(train: Callable[..., Any]) -> Callable[..., Any]:
    """A callback is never given the Trainer, and its first event comes after the choice of a checkpoint."""

    @functools.wraps(train)
    def wrapper(self: Any, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        for callback in self.callback_handler.callbacks:
            if isinstance(callback, TuneReportCheckpointCallback):
                return callback._train(train, self, resume_from_checkpoint, *arguments, **keywords)
        return train(self, resume_from_checkpoint, *arguments, **keywords)

    return wrapper


Trainer.train = _with_callback(Trainer.train)
