"""What the loggers wrote, as TensorBoard's and MLflow's own readers see it."""

import shutil
import signal

import pytest
from mlflow import MlflowClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tuner
from tuner.analysis.analysis import results_of
from tuner.integrations import MLflowCallback, TensorBoardCallback

CONFIG = {"x": tuner.grid_search([1, 2, 3]), "net": {"act": "relu", "layers": [4, 4]}}
HPARAMS = [{"x": x, "net/act": "relu", "net/layers": "[4, 4]"} for x in (1, 2, 3)]
CURVES = [[(step, x * step) for step in range(1, 5)] for x in (1, 2, 3)]
accidents = []


def train(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, 5):
        if (config["x"], step) == (2, 4) and accidents:
            accidents.pop()()
        metrics = {"eval": {"loss": config["x"] * step}, "note": "text", "top@1 (%)": 1}
        tuner.report(metrics, checkpoint=step if step == 2 else None)


class TensorBoard:
    def __init__(self, folder):
        self.folder, self.callback = folder, TensorBoardCallback()

    def read(self):
        runs = [EventAccumulator(str(path)).Reload() for path in sorted(self.folder.glob("exp/tensorboard/*"))]
        starts = [run.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG] for run in runs]
        hparams = [metadata.parse_session_start_info_plugin_data(start).hparams for start in starts]
        return (
            [{name: value.string_value or value.number_value for name, value in each.items()} for each in hparams],
            [[(event.step, event.value) for event in run.Scalars("eval/loss")] for run in runs],
        )


class MLflow:
    def __init__(self, uri):
        self.client, self.callback = MlflowClient(uri), MLflowCallback(uri, tags={"team": "a"})

    def read(self):
        runs = self.client.search_runs([self.client.get_experiment_by_name("exp").experiment_id])
        parent, *children = sorted(runs, key=lambda run: run.data.tags.get("tuner.trial_id", ""))
        assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
        assert {(run.info.status, run.data.tags["team"]) for run in runs} == {("FINISHED", "a")}
        assert parent.data.metrics == {"best_eval/loss": 4}
        histories = [self.client.get_metric_history(run.info.run_id, "eval/loss") for run in children]
        return (
            [{**run.data.params, "x": int(run.data.params["x"])} for run in children],
            [sorted((metric.step, metric.value) for metric in history) for history in histories],
        )


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "empty.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()  # it takes seconds to make its tables
    return path


@pytest.fixture(params=["tensorboard", "mlflow"])
def logger(request, tmp_path, monkeypatch, empty_database):
    monkeypatch.chdir(tmp_path)
    if request.param == "tensorboard":
        return TensorBoard(tmp_path)
    return MLflow(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")


@pytest.fixture
def run(run_inline):
    return lambda **more: run_inline(train, config=CONFIG, metric="eval/loss", mode="min", **more)


def test_a_retry_doubles_nothing(run, logger):
    accidents.append(lambda: 1 / 0)
    assert run(callbacks=[logger.callback], max_failures=1).trials[1].num_failures == 1
    assert logger.read() == (HPARAMS, CURVES)


def test_a_resume_from_the_folder_alone_doubles_nothing(run, logger, tmp_path):
    accidents.append(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        run(callbacks=[logger.callback])
    for _ in range(2):
        tuner.run(storage_path=tmp_path, name="exp", resume=True)
        assert logger.read() == (HPARAMS, CURVES)


def test_a_logger_added_afterwards_catches_up(run, logger):
    run()
    run(resume=True, callbacks=[logger.callback])
    assert logger.read() == (HPARAMS, CURVES)


@pytest.mark.parametrize(
    "spec", [{"type": "tensorboard", "log_dir": "file"}, {"type": "mlflow", "tracking_uri": "no://"}]
)
def test_a_failing_logger_warns_once_and_the_experiment_goes_on(run, tmp_path, monkeypatch, spec):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    analysis = run(callbacks=[spec])
    [warning] = results_of(analysis).state.notices
    assert "failed, and the experiment goes on" in warning and "a resume of the experiment fills it in" in warning
    assert [trial.iteration for trial in analysis.trials] == [4] * 3


def test_a_run_gets_its_best_value_under_scope_all(run, logger, tmp_path):
    run(callbacks=[logger.callback], scope="all")
    if isinstance(logger, TensorBoard):
        runs = [EventAccumulator(str(path)).Reload() for path in tmp_path.glob("exp/tensorboard/*")]
        logged = [{tag: each.Scalars(tag)[-1].value for tag in each.Tags()["scalars"]} for each in runs]
    else:
        runs = logger.client.search_runs([logger.client.get_experiment_by_name("exp").experiment_id])
        [parent] = [each.data for each in runs if "tuner.best_trial" in each.data.tags]
        assert (parent.metrics, parent.tags["tuner.best_iteration"]) == ({"best_eval/loss": 1}, "1")
        logged = [each.data.metrics for each in runs if "tuner.trial_id" in each.data.tags]
    found = sorted((each["best_eval/loss"], each["best_iteration"], each["eval/loss"]) for each in logged)
    assert found == [(1, 1, 4), (2, 1, 8), (3, 1, 12)]


def test_under_pbt_the_parameters_are_those_that_gave_the_last_value(run_inline, logger):
    def train(config):
        saved = tuner.get_checkpoint()
        for step in range(saved.load() if saved else 0, 4):
            tuner.report({"eval": {"loss": 4 * config["x"]}}, checkpoint=step + 1)

    scheduler = {"type": "pbt", "perturbation_interval": 2, "synch": True, "quantile_fraction": 0.5}
    settings = {"metric": "eval/loss", "mode": "min", "num_samples": 4, "seed": 0, "callbacks": [logger.callback]}
    points = [{"x": x} for x in (1, 50, 70, 90)]
    run_inline(train, config={"x": tuner.randint(1, 100)}, scheduler=scheduler, points_to_evaluate=points, **settings)
    parameters, curves = logger.read()
    assert [4 * each["x"] for each in parameters] == [curve[-1][1] for curve in curves]
    assert any(curve[0][1] != curve[-1][1] for curve in curves) and {len(curve) for curve in curves} == {4}
