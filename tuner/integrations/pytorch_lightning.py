"""Reports and checkpoints from Lightning's `Trainer`, under either of its import names."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tuner.errors import InputError, needs_package
from tuner.integrations.fit import Fit, begin_fit, wrapped
from tuner.integrations.metric_names import Metrics, metric_names
from tuner.storage.checkpoints import link_file

with needs_package("lightning"):
    # Each name has classes of its own, and its Trainer takes only those.
    _NAMES = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.split(".")[0])]
    _LIBRARIES = [import_module(name) for name in _NAMES or ["lightning.pytorch"]]
    import torch

    from tuner.integrations.optimizer_settings import OptimizerSettings

_MODEL_CHECKPOINT = tuple(each.callbacks.ModelCheckpoint for each in _LIBRARIES)
_EARLY_STOPPING = tuple(each.callbacks.EarlyStopping for each in _LIBRARIES)
_ASYNC_WRITER = tuple(each.plugins.AsyncCheckpointIO for each in _LIBRARIES)
_HOOKS = [
    name.removeprefix("on_")
    for name in dir(_LIBRARIES[0].Callback)
    if name.startswith("on_") and not name.endswith(("_checkpoint", "_exception"))
]


def _handler(hook: str) -> Callable[..., None]:
    return lambda self, trainer, *_, **__: self._on_hook(hook, trainer)


_EveryHook: Any = type(
    "_EveryHook", tuple(each.Callback for each in _LIBRARIES), {f"on_{hook}": _handler(hook) for hook in _HOOKS}
)


class TuneReportCheckpointCallback(_EveryHook):  # type: ignore[misc]
    """Reports after each validation, with a checkpoint, and makes `fit` continue from the trial's checkpoint.

    `metrics` picks the logged values to report, and as a dict renames them: `{"loss": "val_loss"}`. `filename` is the
    file in the checkpoint's folder. `on` names the hooks that lead to a report, without the `on_`.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | Sequence[str] = "validation_end",
    ) -> None:
        self._names, self._filename, self._saves = metric_names(metrics), filename, save_checkpoints
        self._on = [on] if isinstance(on, str) else list(on)
        for hook in self._on:
            if hook not in _HOOKS:
                raise InputError(f"{hook!r} is no hook of Lightning's. Choose from: {', '.join(_HOOKS)}.", ("on",))
        self._fit: Fit | None = None
        self._run: _Run | None = None
        self._is_due = False

    def __getstate__(self) -> dict[str, Any]:
        """Its trial cannot go with a copy of the Trainer."""
        return {**vars(self), "_fit": None, "_run": None}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._is_due = False
        if stage == "fit":
            devices = os.environ.get("LOCAL_WORLD_SIZE", "1")
            nodes = "tuner.get_context().get_world_size()" + ("" if devices == "1" else f" // {devices}")
            advice = f'Give the Trainer strategy="ddp", devices={devices} and num_nodes={nodes}.'
            self._fit = fit = begin_fit(self._names, self._saves, trainer.global_rank, trainer.world_size, advice)
            self._run = _Run(trainer, fit, self._filename if self._saves else None) if fit else None

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        run, self._run = self._run, None
        if run:
            run.wrappers.close()
            run.report_if_due()
        # The fit's own evaluations stand: another would count as an epoch, and may be of other weights or data.
        elif self._is_due and (fit := self._fit) and fit.is_latest and stage not in fit.notes.get("stages", [stage]):
            stages = [*fit.notes["stages"], stage]
            fit.report(_logged(trainer), stage == "validate", **{**fit.notes, "stages": stages})

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        run, self._run = self._run, None
        if run:
            run.wrappers.close()

    def _on_hook(self, hook: str, trainer: Any) -> None:
        is_chosen = hook in self._on and not trainer.sanity_checking
        if not (run := self._run):
            self._is_due |= is_chosen
            return
        if hook == "fit_start":
            run.note_optimizers()
        elif hook == "train_start":
            run.go_on()
        elif hook == "fit_end":
            run.restore_metrics()
        run.has_validated |= hook == "validation_end" and not trainer.sanity_checking
        stands_in = hook == "train_epoch_end" and "validation_end" in self._on and not _validates(trainer)
        run.is_due |= is_chosen or stands_in


class _Run:
    """One `fit` inside a trial.

    A report waits until the batch or the epoch is over. No hook comes that late, and a checkpoint from a hook lacks
    what follows it: the count of `EarlyStopping`, the choice of `ModelCheckpoint`, the step of a plateau scheduler.
    """

    def __init__(self, trainer: Any, fit: Fit, filename: str | None) -> None:
        self._trainer, self._fit, self._filename = trainer, fit, filename
        self._saved = fit.notes
        self._optimizers: list[OptimizerSettings] = []
        self.is_due = self.has_validated = False
        self._has_loaded = False
        self._folder = os.path.join(fit.folder, "checkpoints")
        self._savers = [each for each in trainer.callbacks if isinstance(each, _MODEL_CHECKPOINT)]
        for saver in self._savers:  # the default is shared with other trials, and changes at each restart
            if not saver.dirpath or fit.is_in_earlier_folder(saver.dirpath):
                saver.dirpath = self._folder
        self.wrappers = ExitStack()
        self.wrappers.enter_context(wrapped(trainer._checkpoint_connector, "resume_start", self._load))
        self.wrappers.enter_context(wrapped(trainer.fit_loop.epoch_loop, "on_advance_end", self._end_batch))
        self.wrappers.enter_context(wrapped(trainer.fit_loop, "on_advance_end", self._end_epoch))

    def note_optimizers(self) -> None:
        schedulers = [each.scheduler for each in self._trainer.lr_scheduler_configs]
        saved = iter(self._saved.get("optimizers", ()))
        self._optimizers = [OptimizerSettings(each, schedulers, next(saved, None)) for each in self._trainer.optimizers]

    def go_on(self) -> None:
        """The checkpoint has been loaded, and the first batch is next."""
        if not self._saved:
            return
        trainer, loop = self._trainer, self._trainer.fit_loop
        self.restore_metrics()
        loop._restarting = False  # or it skips this epoch's step of a plateau scheduler
        if self._saved["is_between_epochs"]:
            loop.epoch_loop.restarting = False  # or, with max_steps, it counts an empty epoch
        (batches, steps), (old_batches, old_steps) = _epoch_length(trainer), self._saved["epoch_length"]
        if batches and old_batches:  # with another batch size, it is as far through the epoch as it was
            progress = loop.epoch_loop.batch_progress.current
            done = progress.completed * batches // old_batches
            progress.ready = progress.started = progress.processed = progress.completed = done
        by_step = [each.scheduler for each in trainer.lr_scheduler_configs if each.interval == "step"]
        if not (steps and old_steps and trainer.max_steps == -1):
            by_step = []
        for optimizer in self._optimizers:
            optimizer.apply(lambda scheduler, taken: taken * steps // old_steps if scheduler in by_step else taken)

    def restore_metrics(self) -> None:
        """Lightning does not save them, and code after a fit that had no epoch left would find none."""
        for name, value in self._saved.get("metrics", {}).items():
            self._trainer.callback_metrics.setdefault(name, torch.tensor(value))

    def report_if_due(self, is_between_epochs: bool = True) -> None:
        if not self.is_due:
            return
        trainer, has_validated = self._trainer, self.has_validated
        self.is_due = self.has_validated = False
        if self._filename:
            path = os.path.join(self._fit.empty_last(), self._filename)
            trainer.strategy.barrier()  # under some strategies every rank writes there
            trainer.save_checkpoint(path, weights_only=False)
            if isinstance(writer := trainer.strategy.checkpoint_io, _ASYNC_WRITER):
                writer.teardown()  # waits until it has written
            if self._fit.is_main and os.path.isfile(path):
                self._share(path)
        self._fit.report(
            logged := _logged(trainer),
            has_validated,
            trainer.global_step,
            metrics=logged,
            stages=["validate"] if _validates(trainer) else [],
            optimizers=[each.summary for each in self._optimizers],
            epoch_length=_epoch_length(trainer),
            is_between_epochs=is_between_epochs,
            has_stopped=bool(trainer.should_stop),
            limit=[trainer.max_epochs, trainer.max_steps],
        )

    def _end_batch(self, end: Callable[..., None], *arguments: Any) -> None:
        end(*arguments)
        if self.is_due and not self._is_epoch_over():
            self.report_if_due(is_between_epochs=False)

    def _is_epoch_over(self) -> bool:
        loop = self._trainer.fit_loop
        return bool(loop.epoch_loop._is_training_done or (self._trainer.should_stop and loop._can_stop_early))

    def _end_epoch(self, end: Callable[[], None]) -> None:
        end()
        self.report_if_due()

    def _share(self, path: str) -> None:
        """What a `ModelCheckpoint` has just saved becomes a link to our file, unless it may write there again."""
        trainer = self._trainer
        for saver in self._savers:
            name = saver.filename or "{step}"
            is_unique = "{step" in name or (
                "{epoch" in name and trainer.val_check_batch == trainer.num_training_batches
            )
            is_same = saver._last_global_step_saved == trainer.global_step and not saver.save_weights_only
            theirs = saver._last_checkpoint_saved
            if is_unique and is_same and saver.dirpath == self._folder and theirs == saver.best_model_path:
                with suppress(OSError):
                    os.link(path, f"{theirs}.new")
                    os.replace(f"{theirs}.new", theirs)

    def _load(self, load: Callable[..., None], path: Any = None, weights_only: bool | None = None) -> None:
        trainer, fit, is_first = self._trainer, self._fit, not self._has_loaded
        self._has_loaded = True  # Lightning's own finders load checkpoints later
        if not (is_first and fit.start and self._filename):
            load(None if fit.is_trials_checkpoint(path) else path, weights_only=weights_only)
            return
        load(path := os.path.join(fit.start, self._filename), weights_only=False)
        trainer.should_stop = fit.had_stopped([trainer.max_epochs, trainer.max_steps])
        states = trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        for callback in trainer.callbacks:
            if (state := states.get(callback.state_key)) and isinstance(callback, _EARLY_STOPPING):
                state["patience"] = callback.patience
            elif state and callback in self._savers:
                self._keep_best(callback, state, path)

    def _keep_best(self, saver: Any, state: dict[str, Any], start: str) -> None:
        """Where the best file is gone, or is another trial's, the best so far is the one that it goes on from."""
        best = state["best_model_path"]
        is_there = self._fit.is_own and ("://" in best or os.path.exists(best))
        if not best or self._trainer.strategy.broadcast(is_there):
            return
        best = os.path.join(self._folder, f"resumed-{self._savers.index(saver)}.ckpt")
        if self._fit.is_main and os.path.isfile(start):
            os.makedirs(self._folder, exist_ok=True)
            Path(best).unlink(missing_ok=True)
            link_file(start, best)
        worst = math.inf if saver.mode == "min" else -math.inf
        score = torch.tensor(self._saved["metrics"].get(saver.monitor, worst))
        state.update(dirpath=saver.dirpath, best_model_path=best, last_model_path="")
        if saver.monitor:
            state.update(best_model_score=score, kth_value=score, kth_best_model_path=best, best_k_models={best: score})


def _logged(trainer: Any) -> dict[str, Any]:
    return {name: torch.as_tensor(value).tolist() for name, value in trainer.callback_metrics.items()}


def _validates(trainer: Any) -> bool:
    return bool(trainer.enable_validation and (trainer.val_dataloaders is None or sum(trainer.num_val_batches)))


def _epoch_length(trainer: Any) -> tuple[int, int]:
    """In batches, and in steps of the optimizer. They are 0 if the data has no length."""
    batches = trainer.num_training_batches
    return (0, 0) if math.isinf(batches) else (batches, math.ceil(batches / trainer.accumulate_grad_batches))
