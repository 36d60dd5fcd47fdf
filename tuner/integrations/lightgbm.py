"""Reports and checkpoints from `lightgbm.train`, `lightgbm.cv` and the scikit-learn classes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tuner.diagnostics.trainers import trained_again
from tuner.errors import needs_package, warn
from tuner.integrations.boosting import BoostingCallback, Postprocess, Rounds, nothing_to_report
from tuner.integrations.metric_names import Metrics
from tuner.integrations.training_calls import calls_of_trial, locals_of
from tuner.model.checkpoint import Checkpoint

with needs_package("lightgbm"):
    from lightgbm import Booster, CVBooster
    from lightgbm.basic import EvalResult
    from lightgbm.callback import EarlyStopException

    from tuner.integrations.lightgbm_restore import CannotRestoreError, release_raw_data, restore

__all__ = ["TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback(BoostingCallback):
    """Reports each round's metrics as `<set>-<metric>`, and makes a restarted trial continue from its checkpoint.

    `metrics` picks the metrics to report, and as a dict renames them: `{"loss": "valid_0-l2"}`. `frequency` is the
    number of rounds between checkpoints. By default, checkpoints become rarer as the model grows. Outside a trial, the
    callback does nothing.
    """

    CHECKPOINT_NAME = "model.txt"
    before_iteration = True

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
        """Return the `Booster` in a checkpoint. After `cv`, return the `CVBooster`."""
        with checkpoint.as_directory() as folder:
            return _read(Path(folder, filename))

    def __call__(self, env: Any) -> None:
        if env.iteration != env.begin_iteration or (calls := calls_of_trial()) is None:
            return
        [callbacks] = locals_of("lightgbm.engine", "callbacks_after_iter")
        kind = "lightgbm.cv" if isinstance(env.model, CVBooster) else "lightgbm.train"
        start = _boosters(env.model)[0].current_iteration()
        rounds = Rounds(self, calls, kind, start, int(env.end_iteration - env.begin_iteration))
        loop = _Loop(rounds, list(callbacks), self._filename)
        callbacks[:] = [loop.after_round]
        loop.begin(env.model)
        if not calls.has_restarted:
            release_raw_data()


class _Loop:
    """Runs one call's other callbacks, so as to report after them, also when one of them ends the training."""

    def __init__(self, rounds: Rounds, callbacks: list[Any], filename: str) -> None:
        self._rounds, self._callbacks, self._filename = rounds, callbacks, filename

    def begin(self, model: Any) -> None:
        rounds = self._rounds
        if rounds.folder:
            saved = _boosters(_read(rounds.folder / self._filename))
            try:
                restore(_boosters(model), saved, rounds.start, rounds.replayed)
            except CannotRestoreError as error:
                warn(trained_again(rounds.replayed, str(error)))
                rounds.replayed = 0
        self._prepare(model, 0)

    def _prepare(self, model: Any, index: int) -> None:
        """If that round is a saved one, have it train nothing and give the recorded scores."""
        if index >= self._rounds.replayed:
            return
        results = [EvalResult(*score) for score in self._rounds.recorded(index)]
        if isinstance(model, CVBooster):  # two folds that have the recorded mean and deviation
            results = [
                [each._replace(metric_value=each.metric_value + sign * each.metric_std_dev) for each in results]
                for sign in (-1, 1)
            ]
        vars(model).update(update=lambda **_: False, eval_train=lambda _: [], eval_valid=lambda _: results)

    def after_round(self, env: Any) -> None:
        rounds, model, index = self._rounds, env.model, env.iteration - env.begin_iteration
        if index < rounds.replayed:
            del model.update, model.eval_train, model.eval_valid
            env.evaluation_result_list[:] = [EvalResult(*score) for score in rounds.recorded(index)]
        results = env.evaluation_result_list
        if not results:
            raise nothing_to_report("valid_sets=[dvalid] for train, or eval_set=[(X_valid, y_valid)] for fit")
        is_cut = index + 1 == rounds.length < env.end_iteration - env.begin_iteration
        env.end_iteration = env.begin_iteration + rounds.length
        stop = None
        try:
            for callback in self._callbacks:
                callback(env)
        except EarlyStopException as error:
            stop = error
        scores = [_plain(each) for each in results]
        rounds.report(index, scores, _metrics_of(scores), lambda folder: self._save(model, folder), stop is not None)
        if stop or is_cut:
            raise stop or EarlyStopException(env.iteration, results)
        self._prepare(model, index + 1)

    def _save(self, model: Any, folder: Path) -> None:
        model.save_model(folder / self._filename, num_iteration=-1)


def _read(path: Path) -> Any:
    text = path.read_text(encoding="utf-8")
    return CVBooster().model_from_string(text) if text.startswith("{") else Booster(model_str=text)


def _boosters(model: Any) -> list[Any]:
    return model.boosters if isinstance(model, CVBooster) else [model]


def _plain(result: Any) -> list[Any]:
    deviation = [] if result.metric_std_dev is None else [float(result.metric_std_dev)]
    return [result.dataset_name, result.metric_name, float(result.metric_value), bool(result.maximize), *deviation]


def _metrics_of(scores: list[Any]) -> dict[str, float]:
    metrics = {}
    for name, metric, value, _, *deviation in scores:
        if deviation:
            metrics[f"{name}-{metric}-mean"], metrics[f"{name}-{metric}-stdv"] = value, deviation[0]
        else:
            metrics[f"{name}-{metric}"] = value
    return metrics
