"""Reports and checkpoints from `xgboost.train`, `xgboost.cv` and the scikit-learn classes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tuner.common.seeds import derived_seed
from tuner.errors import needs_package
from tuner.integrations.boosting import BoostingCallback, Postprocess, Rounds, nothing_to_report
from tuner.integrations.metric_names import Metrics
from tuner.integrations.training_calls import calls_of_trial, locals_of
from tuner.model.checkpoint import Checkpoint

with needs_package("xgboost"):
    from xgboost import Booster
    from xgboost.callback import CallbackContainer, TrainingCallback

__all__ = ["TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback(BoostingCallback, TrainingCallback):  # type: ignore[misc]
    """Reports each round's metrics as `<set>-<metric>`, and makes a restarted trial continue from its checkpoint.

    `metrics` picks the metrics to report, and as a dict renames them: `{"loss": "eval-logloss"}`. `frequency` is the
    number of rounds between checkpoints. By default, checkpoints become rarer as the model grows. Outside a trial, the
    callback does nothing.
    """

    CHECKPOINT_NAME = "model.ubj"

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = CHECKPOINT_NAME,
        frequency: int | None = None,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocess | None = None,
    ) -> None:
        super().__init__(metrics, filename, frequency, checkpoint_at_end, results_postprocessing_fn)

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str = CHECKPOINT_NAME) -> Any:
        """Return the `Booster` in a checkpoint. After `cv`, return a list with a `Booster` for each fold."""
        with checkpoint.as_directory() as folder:
            if folds := len(list(Path(folder).glob("fold_*"))):
                return [Booster(model_file=Path(folder, f"fold_{fold}", filename)) for fold in range(folds)]
            return Booster(model_file=Path(folder, filename))

    def before_training(self, model: Any) -> Any:
        if calls := calls_of_trial():
            [container] = locals_of("xgboost.callback", "self")
            [asked] = locals_of("xgboost.training", "num_boost_round")
            kind = "xgboost.cv" if container.is_cv else "xgboost.train"
            _Loop(container, Rounds(self, calls, kind, model.num_boosted_rounds(), int(asked)), self._filename)
        return model


class _Loop:
    """Takes over the two steps of one call's `CallbackContainer`, so as to act after all of its callbacks."""

    def __init__(self, container: Any, rounds: Rounds, filename: str) -> None:
        self._container, self._rounds, self._filename = container, rounds, filename
        container.before_iteration, container.after_iteration = self._before_round, self._after_round

    def _before_round(self, model: Any, index: int, *data: Any) -> bool:
        rounds = self._rounds
        if index == 0 and rounds.folder:  # no sooner, or EarlyStopping would count the saved rounds twice
            for booster, path in self._files(model, rounds.folder):
                _load(booster, path, rounds.start + rounds.replayed)
        if index == rounds.length or CallbackContainer.before_iteration(self._container, model, index, *data):
            return True
        if index < rounds.replayed:
            model.update = lambda *_, **__: delattr(model, "update")
        return False

    def _after_round(self, model: Any, index: int, *data: Any) -> bool:
        container = self._container
        if index < self._rounds.replayed:
            container.aggregated_cv = self._rounds.recorded(index)
            container._update_history(container.aggregated_cv, index)
            return any(each.after_iteration(model, index, container.history) for each in container.callbacks)
        is_last = CallbackContainer.after_iteration(container, model, index, *data)
        scores = [
            [f"{name}-{metric}", *map(float, values[-1] if container.is_cv else values[-1:])]
            for name, metrics in container.history.items()
            for metric, values in metrics.items()
        ]
        if not scores:
            raise nothing_to_report('evals=[(dvalid, "eval")] for train, or eval_set=[(X_valid, y_valid)] for fit')
        self._rounds.report(index, scores, _metrics_of(scores), lambda folder: self._save(model, folder), is_last)
        return is_last

    def _save(self, model: Any, folder: Path) -> None:
        for booster, path in self._files(model, folder):
            path.parent.mkdir(exist_ok=True)
            # With these, the scikit-learn classes would predict by an earlier round than the one that is reported.
            best = {name: booster.attr(name) for name in ("best_iteration", "best_score")}
            booster.set_attr(**dict.fromkeys(best))
            booster.save_model(path)
            booster.set_attr(**best)

    def _files(self, model: Any, folder: Path) -> list[tuple[Any, Path]]:
        if self._container.is_cv:
            return [(fold.bst, folder / f"fold_{number}" / self._filename) for number, fold in enumerate(model.cvfolds)]
        return [(model, folder / self._filename)]


def _load(booster: Any, path: Path, rounds: int) -> None:
    """The saved trees, under the parameters that the booster has now."""
    config, saved = booster.save_config(), Booster(model_file=path)
    booster.load_model((saved[:rounds] if saved.num_boosted_rounds() > rounds else saved).save_raw())
    booster.load_config(config)
    # Under the same seed, the next rounds would sample the rows and columns that the first ones did.
    seed = int(json.loads(config)["learner"]["generic_param"]["seed"])
    booster.set_param("seed", derived_seed(seed, rounds))


def _metrics_of(scores: list[Any]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, value, *deviation in scores:
        metrics[name] = _Mean(value, *deviation) if deviation else value
        if deviation:
            metrics[f"{name}-mean"], metrics[f"{name}-std"] = value, deviation[0]
    return metrics


class _Mean(float):
    """A mean over folds. Ray Tune gives `results_postprocessing_fn` a pair here, so it can also be read as one."""

    _deviation: float

    def __new__(cls, mean: float, deviation: float = 0.0) -> _Mean:
        self = super().__new__(cls, mean)
        self._deviation = deviation
        return self

    def __getitem__(self, index: int) -> float:
        return (float(self), self._deviation)[index]
